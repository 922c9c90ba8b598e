//! What arrives, and in which shape.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use partrep_tests::{Mode, Pair, Variant, each_mode, each_variant, major_among};

use super::{LEAVES, ROOT, ROWS, assert_copied, call, meter, prepare, prepared};

each_variant!(missing_leaves_are_made_copied_and_followed_under_writes);
fn missing_leaves_are_made_copied_and_followed_under_writes(variant: Variant) {
    let pair = meter(variant, ROOT);
    let (writer, done) = (pair.publisher.new_session(), AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (1..4000).take_while(|_| !done.load(Ordering::Relaxed)) {
                writer.run(&format!(
                    "UPDATE meter SET total = total + 1 WHERE id IN (5000, 14000, 30001);
                     UPDATE meter SET id = 40000 + {n} WHERE id = {n};
                     DELETE FROM meter WHERE id = 20000 + {n};
                     INSERT INTO meter VALUES (35000 + {n})"
                ));
            }
        });
        let outcome = pair.subscriber.try_query(&call(&pair));
        done.store(true, Ordering::Relaxed);
        outcome
    });
    outcome.unwrap();
    pair.wait_for_source(variant.source);
    pair.assert_in_step("meter");
    assert_eq!(pair.apply_errors(), 0);

    pair.publisher.run("CREATE TABLE meter_5 PARTITION OF meter FOR VALUES FROM (50000) TO (60000)");
    pair.publisher.run("INSERT INTO meter VALUES (50000); ALTER TABLE meter DETACH PARTITION meter_0");
    pair.assert_in_step("meter");
}

each_mode!(leaves_from_a_schema_dump_keep_their_indexes_names_and_grants);
fn leaves_from_a_schema_dump_keep_their_indexes_names_and_grants(mode: Mode) {
    let extras = "CREATE INDEX own_index ON meter_0 (lower(reading)) WITH (fillfactor = 50) WHERE total > 5;
                  CREATE INDEX own_hash ON meter_1 USING hash (reading);
                  GRANT SELECT ON meter_0 TO PUBLIC; CREATE EXTENSION amcheck;";
    let pair = meter(Variant::catalog(mode), &[ROOT, LEAVES, extras].concat());
    let schema = "SELECT oid, relname, relacl, reloptions, pg_get_indexdef(oid), relispartition FROM pg_class
                  WHERE relnamespace = 'public'::regnamespace ORDER BY 1";
    let before = pair.subscriber.rows(schema);
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    assert_eq!(pair.subscriber.rows(schema), before);
    let checked = pair.subscriber.rows(
        "SELECT bt_index_parent_check(oid, heapallindexed => true) FROM pg_class
         WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace AND relname <> 'own_hash'",
    );
    assert_eq!(checked.len(), 11);
    pair.subscriber.expect_error("23505", "INSERT INTO meter VALUES (1)");
    pair.assert_in_step("meter");
}

#[test]
fn filters_column_lists_other_types_and_plain_tables() {
    let both = "CREATE TYPE mood AS ENUM ('low', 'high');
                CREATE TABLE \"Plain\" (id int PRIMARY KEY, moods mood[], twice int GENERATED ALWAYS AS (id * 2) STORED);
                CREATE TABLE heir () INHERITS (\"Plain\"); ALTER TABLE heir ADD PRIMARY KEY (id);";
    let rows = "INSERT INTO \"Plain\" VALUES (1, '{low,high}'); INSERT INTO heir VALUES (2, NULL);";
    let own =
        "CREATE TABLE meter (total bigint, note text DEFAULT 'here', id int PRIMARY KEY) PARTITION BY RANGE (id);";
    let target = "TABLE meter (id, total) WHERE (id % 2 = 0), \"Plain\"";
    let pair = prepared(
        Variant::catalog(Mode::Root),
        &[ROOT, LEAVES, ROWS, both, rows].concat(),
        &[own, both].concat(),
        target,
    );
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "\"Plain\"");
    assert_eq!(
        pair.subscriber.rows("SELECT id, total, note FROM meter ORDER BY 1"),
        pair.publisher.rows("SELECT id, total, 'here' FROM meter WHERE id % 2 = 0 ORDER BY 1")
    );
    pair.publisher.run("UPDATE \"Plain\" SET moods = '{}'");
    pair.assert_rows_equal("\"Plain\"");
}

#[test]
fn a_role_that_can_only_read_the_root_is_enough() {
    let pair = meter(Variant::catalog(Mode::Root), ROOT);
    pair.publisher.run("CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON meter TO reader");
    pair.subscriber.run(&call(&pair).replace("user=postgres", "user=reader"));
    assert_copied(&pair, "meter");
    pair.assert_in_step("meter");
}

#[test]
fn a_default_is_routed_where_the_subscriber_has_more_leaves() {
    let default = "CREATE TABLE meter_rest PARTITION OF meter DEFAULT;";
    let pair = prepared(
        Variant::catalog(Mode::Root),
        &[ROOT, default, ROWS].concat(),
        &[ROOT, LEAVES, default].concat(),
        "TABLE meter",
    );
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    assert_eq!(pair.subscriber.count("meter_1"), 5000);
}

#[test]
fn with_no_free_worker_slot_and_another_encoding_the_caller_copies() {
    let few =
        |subscriber: partrep_tests::ClusterBuilder| subscriber.encoding("LATIN1").set("max_worker_processes", "1");
    let pair = Pair::configured(Variant::catalog(Mode::Root), |publisher| publisher, few);
    let pair = prepare(pair, &[ROOT, LEAVES, ROWS].concat(), ROOT, "TABLE meter");
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    assert!(pair.subscriber.take_notices().iter().any(|notice| notice.mentions("only 0 of 2 background workers")));
}

#[test]
fn the_oldest_publisher_will_do() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |publisher| publisher.major(13), |subscriber| subscriber);
    let pair = prepare(pair, &[ROOT, LEAVES, ROWS].concat(), ROOT, "TABLE meter");
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    pair.publisher.run("DELETE FROM meter WHERE total = 7");
    pair.assert_in_step("meter");
}

#[test]
fn stored_generated_columns_come_along_and_virtual_ones_do_not() {
    let pair = prepare(
        Pair::on_major(Variant::catalog(Mode::Leaf), major_among(18..)),
        "CREATE TABLE t (id int PRIMARY KEY, s int GENERATED ALWAYS AS (id * 2) STORED, v int GENERATED ALWAYS AS (-id));
         INSERT INTO t VALUES (4)",
        "CREATE TABLE t (id int PRIMARY KEY, s int)",
        "TABLE t",
    );
    pair.publisher.run("ALTER PUBLICATION pub SET (publish_generated_columns = stored)");
    pair.subscriber.run(&call(&pair));
    assert_eq!(pair.subscriber.value("TABLE t"), "4|8");
}

#[test]
fn a_role_that_may_create_subscriptions_needs_a_password_that_is_asked_for() {
    let pair = Pair::on_major(Variant::catalog(Mode::Root), major_among(16..));
    let pair = prepare(pair, &[ROOT, LEAVES, ROWS].concat(), ROOT, "TABLE meter");
    pair.publisher.run("CREATE ROLE reader LOGIN REPLICATION PASSWORD 'sesame' IN ROLE pg_read_all_data");
    pair.subscriber.run(
        "CREATE ROLE keeper LOGIN IN ROLE pg_create_subscription; ALTER TABLE meter OWNER TO keeper;
         GRANT CREATE ON DATABASE postgres TO keeper; GRANT CREATE ON SCHEMA public TO keeper",
    );
    let keeper = pair.subscriber.new_session_as("keeper", "postgres");
    let sql = call(&pair).replace("user=postgres", "user=reader password=sesame");
    keeper.expect_error("2F003", &sql);

    let rules = "host all reader 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n";
    std::fs::write(pair.publisher.data_dir().join("pg_hba.conf"), rules).unwrap();
    pair.publisher.restart();
    keeper.run(&sql);
    assert_copied(&pair, "meter");
    assert_eq!(pair.subscriber.value("SELECT subowner::regrole, subpasswordrequired FROM pg_subscription"), "keeper|t");
    pair.assert_in_step("meter");
}

#[test]
fn a_replica_trigger_fires_and_may_roll_back_a_subtransaction() {
    let trigger = "CREATE TABLE seen (id int PRIMARY KEY);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO public.seen VALUES (NEW.id / 10000); RETURN NEW;
             EXCEPTION WHEN unique_violation THEN RETURN NEW; END';
        CREATE TRIGGER note BEFORE INSERT ON meter FOR EACH ROW WHEN (NEW.total < 3) EXECUTE FUNCTION note();
        ALTER TABLE meter ENABLE REPLICA TRIGGER note;";
    let pair = meter(Variant::catalog(Mode::Root), &[ROOT, trigger].concat());
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    assert_eq!(pair.subscriber.rows("SELECT id FROM seen ORDER BY 1"), ["0", "1", "2", "3"]);
}
