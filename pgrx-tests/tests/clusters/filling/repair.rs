//! `verify` and `resync`, on subscriptions that nothing follows unless it is said.

use std::thread;

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant, each_mode};

use super::{assert_nothing_left_behind, attach_filled, verify};
use crate::fixtures::{METER, create_leaf, insert_rows};

const DRIFT: &str = "
    DELETE FROM meter WHERE id IN (1, 2, 3);
    UPDATE meter SET reading = 'wrong' WHERE id IN (4, 5);
    INSERT INTO meter VALUES (50, 'own')";

fn subscribed(mode: Mode, schema: &str, rows: &str, target: &str) -> Pair {
    let pair = Pair::subscribed(Variant::catalog(mode), schema, target);
    pair.install();
    pair.publisher.run(rows);
    pair.wait_caught_up();
    pair
}

fn two_leaves(mode: Mode) -> Pair {
    subscribed(mode, &format!("{METER} {}", create_leaf(1)), &(insert_rows(0) + &insert_rows(1)), "TABLE meter")
}

/// `relation|missing|different|extra|inserted|deleted|updated`
#[track_caller]
fn resync(pair: &Pair, arguments: &str) -> Vec<String> {
    let columns = "relation::text, missing, different, extra, inserted, deleted, updated";
    pair.subscriber.rows(&format!("SELECT {columns} FROM partrep.resync('sub', {arguments}) ORDER BY 1"))
}

each_mode!(drift_is_counted_and_repaired_and_extra_rows_go_only_if_asked);
fn drift_is_counted_and_repaired_and_extra_rows_go_only_if_asked(mode: Mode) {
    let pair = two_leaves(mode);
    pair.subscriber.run(DRIFT);
    let drifted = ["meter_0|f|3|2|1", "meter_1|t|0|0|0"];
    assert_eq!(verify(&pair), drifted);
    assert_eq!(resync(&pair, "'meter_0', delete_extra => true, dry_run => true"), ["meter_0|3|2|1|3|1|2"]);
    pair.subscriber.run("BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY");
    assert_eq!(verify(&pair), drifted);
    pair.subscriber.run("COMMIT");

    let versions = "SELECT string_agg(xmin || ctid::text, ',') FROM meter_1";
    let untouched = pair.subscriber.value(versions);
    assert_eq!(resync(&pair, "'meter'"), ["meter_0|3|2|1|3|0|2", "meter_1|0|0|0|0|0|0"]);
    assert_eq!(pair.subscriber.value(versions), untouched);
    assert_eq!(resync(&pair, "'meter_0', true"), ["meter_0|0|0|1|0|1|0"]);
    assert_eq!(pair.oracle().same_rows("meter"), Ok(()));
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'resync'"), 2);
    assert_eq!(pair.apply_errors(), 0);
    assert_nothing_left_behind(&pair);
}

#[test]
fn a_row_that_differs_is_updated_in_place_whatever_its_types() {
    let pair = subscribed(
        Mode::Leaf,
        r#"CREATE DOMAIN code AS char(3) NOT NULL; CREATE TYPE pair AS (a int, b text);
           CREATE TABLE "T t" (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "a""b" text, c code, n numeric(5, 2), bits bit(3),
                               tags text[], p pair, doc json, twice numeric GENERATED ALWAYS AS (n * 2) STORED)"#,
        r#"INSERT INTO "T t" ("a""b", c, n, bits, tags, p, doc)
           VALUES (E'it''s\t\\N é', 'a', 1.5, '101', '{"x y",NULL}', (1, ''), '{ }'), (NULL, '', NULL, NULL, NULL, NULL, NULL)"#,
        r#"TABLE "T t""#,
    );
    pair.subscriber.run(
        r#"ALTER TABLE "T t" ADD own text;
           UPDATE "T t" SET "a""b" = '', c = 'z', n = 9, bits = '000', tags = '{}', p = (2, 'z'), doc = '1', own = 'mine'"#,
    );
    assert_eq!(resync(&pair, r#"'"T t"'"#), [r#""T t"|0|2|0|0|0|2"#]);
    assert_eq!(pair.oracle().same_result(r#"SELECT id, "a""b", c, n, bits, tags, p, doc, twice FROM "T t""#), Ok(()));
    assert_eq!(pair.subscriber.rows(r#"SELECT own FROM "T t""#), ["mine", "mine"]);
}

#[test]
fn rows_that_have_swapped_a_unique_value_are_repaired() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE)";
    let pair = subscribed(Mode::Leaf, schema, "INSERT INTO t VALUES (1, 1), (2, 2)", "TABLE t");
    pair.subscriber
        .run("ALTER TABLE t ADD own text; DELETE FROM t; INSERT INTO t VALUES (1, 2, 'first'), (2, 1, 'second')");
    assert_eq!(resync(&pair, "'t'"), ["t|0|2|0|0|0|2"]);
    assert_eq!(pair.subscriber.rows("TABLE t ORDER BY id"), ["1|1|first", "2|2|second"]);

    // A row that only the subscriber has is in the way, and nothing is lost over it.
    pair.subscriber.run("UPDATE t SET code = 7 WHERE id = 1; INSERT INTO t VALUES (3, 1)");
    assert!(pair.subscriber.expect_error("23505", "SELECT partrep.resync('sub', 't')").hint.contains("delete_extra"));
    assert_eq!(pair.subscriber.count("t"), 3);
    assert_eq!(resync(&pair, "'t', true"), ["t|0|1|1|0|1|1"]);
}

#[test]
fn an_identity_column_outside_the_key_is_repaired() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY (START 7))";
    let pair = subscribed(Mode::Leaf, schema, "INSERT INTO t VALUES (1), (2)", "TABLE t");
    pair.subscriber.run("ALTER TABLE t ADD own text; ALTER TABLE t ALTER number RESTART 70; UPDATE t SET number = DEFAULT, own = 'mine'");
    assert_eq!(resync(&pair, "'t'"), ["t|0|2|0|0|0|2"]);
    assert_eq!(pair.subscriber.rows("TABLE t ORDER BY id"), ["1|7|mine", "2|8|mine"]);
}

#[test]
fn history_has_the_first_deleted_keys_for_the_owner_alone() {
    let pair = subscribed(Mode::Leaf, "CREATE TABLE t (id int PRIMARY KEY, note text)", "SELECT", "TABLE t");
    pair.subscriber.run("INSERT INTO t SELECT generate_series(1, 150); CREATE ROLE watcher IN ROLE pg_monitor");
    assert_eq!(resync(&pair, "'t', true"), ["t|0|0|150|0|150|0"]);
    let keys = Vec::from_iter((1..=100).map(|id| format!("('{id}')"))).join(", ");
    let read = "SELECT statement FROM partrep.history WHERE action = 'delete'";
    assert_eq!(pair.subscriber.rows(read), [format!("-- (id) IN ({keys})")]);
    pair.subscriber.run("SET ROLE watcher");
    assert_eq!(pair.subscriber.rows("SELECT action FROM partrep.history"), ["resync"]);
}

#[test]
fn a_wrong_row_that_never_rests_is_updated_in_place() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL";
    let pair = subscribed(Mode::Leaf, schema, "INSERT INTO t VALUES (1, 0, repeat('x', 9000))", "TABLE t");
    pair.subscriber.run("ALTER TABLE t ADD own text; UPDATE t SET body = 'wrong', own = 'mine'");
    let session = pair.subscriber.new_session();
    thread::scope(|scope| {
        let repair = scope.spawn(|| session.rows("SELECT inserted, deleted, updated FROM partrep.resync('sub', 't')"));
        while !repair.is_finished() {
            pair.publisher.run("UPDATE t SET n = n + 1; SELECT pg_sleep(0.001)");
        }
        assert_eq!(repair.join().expect("a result"), ["0|0|1"]);
    });
    assert_eq!(pair.subscriber.rows("SELECT length(body), own FROM t"), ["9000|mine"]);
}

#[test]
fn a_plain_keyless_table_with_duplicates_and_awkward_values() {
    let pair = subscribed(
        Mode::Leaf,
        r#"CREATE TABLE "Odd one" (n float8, "a""b" text, bytes bytea, at timestamptz, tags text[], doc json);
           ALTER TABLE "Odd one" REPLICA IDENTITY FULL"#,
        r#"INSERT INTO "Odd one"
           SELECT n % 3 / 10.0, (ARRAY[E'\\.', E'é\t\r\b\f\x0b\x01', NULL])[n % 3 + 1], '\x005c', '2030-01-01', '{"a b",NULL}', '{ }'
           FROM generate_series(1, 9) n"#,
        r#"TABLE "Odd one""#,
    );
    pair.subscriber.run("SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -3");
    assert_eq!(verify(&pair), [r#""Odd one"|t|0|0|0"#]);
    pair.subscriber.run(
        r#"DELETE FROM "Odd one" WHERE ctid IN ('(0,1)', '(0,3)', '(0,4)');
           INSERT INTO "Odd one" SELECT * FROM "Odd one" WHERE ctid = '(0,2)'"#,
    );
    assert_eq!(resync(&pair, r#"'"Odd one"', true"#), [r#""Odd one"|3|0|1|3|1|0"#]);
    assert_eq!(pair.oracle().same_rows(r#""Odd one""#), Ok(()));
}

#[test]
fn a_subscriber_in_another_encoding_or_in_none() {
    for (theirs, ours) in [("UTF8", "LATIN1"), ("LATIN1", "SQL_ASCII")] {
        let pair = Pair::configured(Variant::catalog(Mode::Root), |own| own.encoding(theirs), |own| own.encoding(ours));
        pair.on_both(METER);
        pair.publisher.run("INSERT INTO meter VALUES (1, 'é'), (2, 'é')");
        pair.subscribe("TABLE meter");
        pair.install();
        pair.subscriber.run("DELETE FROM meter WHERE id = 2");
        assert_eq!(resync(&pair, "'meter'"), ["meter_0|1|0|0|1|0|0"]);
        assert_eq!(
            pair.subscriber.rows("SELECT encode(convert_to(reading, 'SQL_ASCII'), 'hex') FROM meter"),
            ["e9", "e9"]
        );
    }
}

#[test]
fn rows_of_a_leaf_that_is_newer_than_the_snapshot_are_not_extra() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.on_both("CREATE TABLE first (id int PRIMARY KEY)");
    pair.publisher.run(METER);
    pair.subscriber.run("CREATE TABLE meter (id int PRIMARY KEY, reading text)");
    pair.subscribe("TABLE first, meter");
    pair.install();
    // Equal checksums would need no snapshot.
    pair.subscriber.run("INSERT INTO first VALUES (1); INSERT INTO meter VALUES (1)");
    let (blocker, asker) = (pair.subscriber.new_session(), pair.subscriber.new_session());
    blocker.run("BEGIN; LOCK first IN ROW EXCLUSIVE MODE");
    thread::scope(|scope| {
        let equal = scope.spawn(|| asker.rows("SELECT relation, extra FROM partrep.verify('sub')"));
        pair.subscriber.wait_until("count(*) = 1 FROM pg_locks WHERE NOT granted");
        pair.publisher.run(&attach_filled(1, 5));
        pair.subscriber.run("INSERT INTO meter SELECT 100 + n, 'loaded ' || n FROM generate_series(0, 4) n");
        blocker.run("COMMIT");
        assert_eq!(equal.join().expect("a result"), ["first|1", "meter|1"]);
    });
}

#[test]
fn a_prepared_transaction_is_waited_for_and_progress_shows_meanwhile() {
    let two_phase = |own: ClusterBuilder| own.set("max_prepared_transactions", "2");
    let pair = Pair::configured(Variant::stream(Mode::Leaf), two_phase, two_phase);
    pair.on_both(&format!("{METER} {}", create_leaf(1)));
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
    pair.subscriber.run("DELETE FROM meter_1 WHERE id = 100");
    pair.subscriber.run("BEGIN; DELETE FROM meter_1; PREPARE TRANSACTION 'in the way'");
    let session = pair.subscriber.new_session();
    thread::scope(|scope| {
        scope.spawn(|| session.run("SELECT partrep.resync('sub', 'meter_1')"));
        pair.subscriber.wait_for_rows(
            "SELECT relation FROM partrep.subscription_state('sub') JOIN pg_stat_activity ON pid = worker_pid
             WHERE backend_type = 'pg_partrep resync'",
            &["meter_1"],
        );
        pair.publisher.run(&insert_rows(0));
        pair.subscriber.wait_until("count(*) = 10 FROM meter_0");
        pair.subscriber.run("COMMIT PREPARED 'in the way'");
    });
    pair.assert_in_step("meter");
}

#[test]
fn an_archives_extra_rows_are_no_error() {
    let pair = two_leaves(Mode::Root);
    pair.publisher.run("ALTER PUBLICATION pub SET (publish = 'insert, update')");
    pair.publisher.run("DELETE FROM meter WHERE id < 4; DROP TABLE meter_1");
    assert_eq!(verify(&pair), ["meter_0|t|0|0|4", "meter_1|t|0|0|10"]);
    resync(&pair, "'meter'");
    assert_eq!(pair.subscriber.count("meter"), 20);
    resync(&pair, "'meter_1', true");
    assert_eq!(pair.subscriber.count("meter"), 10);
}

#[test]
fn rows_of_the_publishers_default_in_a_local_partition_are_not_extra() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.on_both(&format!("{METER} CREATE TABLE rest PARTITION OF meter DEFAULT"));
    pair.subscriber.run(&create_leaf(1));
    pair.publisher.run(&(insert_rows(1) + &insert_rows(2)));
    pair.subscribe("TABLE meter");
    pair.install();
    pair.subscriber.run("DELETE FROM meter WHERE id IN (101, 201)");
    assert_eq!(resync(&pair, "'meter', true"), ["meter|2|0|0|2|0|0", "meter_0|0|0|0|0|0|0"]);
    assert_eq!(pair.oracle().same_rows("meter"), Ok(()));
}

each_mode!(resync_frees_apply_from_the_rows_that_stall_it);
fn resync_frees_apply_from_the_rows_that_stall_it(mode: Mode) {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE)";
    let pair = subscribed(mode, schema, "INSERT INTO t VALUES (1, 'a')", "TABLE t");
    pair.subscriber.run("INSERT INTO t VALUES (2, 'b'), (3, 'own'), (9, 'd')");
    pair.publisher.run("INSERT INTO t VALUES (2, 'b'), (3, 'c')");
    pair.wait_for_stall();
    assert_eq!(verify(&pair), ["t||||"]);
    assert_eq!(resync(&pair, "'t', dry_run => true"), ["t|0|0|1|0|2|0"]);
    assert_eq!(resync(&pair, "'t'"), ["t|0|0|1|0|2|0"]);
    assert_eq!(pair.subscriber.count("partrep.history WHERE statement = $$-- (id) IN (('2'), ('3'))$$"), 1);
    assert_eq!(verify(&pair), ["t|f|0|0|1"]);

    pair.publisher.run("INSERT INTO t VALUES (4, 'd')");
    pair.wait_for_stall();
    let error = pair.subscriber.expect_error("55000", "SELECT partrep.resync('sub', 't')");
    assert!(error.hint.contains("delete_extra"), "{error:?}");
    assert_eq!(resync(&pair, "'t', dry_run => true"), ["t||||||"]);
    assert_eq!(resync(&pair, "'t', true, dry_run => true"), resync(&pair, "'t', true"));
    pair.assert_rows_equal("t");
}

#[test]
fn a_row_that_the_publisher_has_is_not_deleted_for_an_index_that_it_lacks() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE)";
    let pair = subscribed(Mode::Leaf, schema, "INSERT INTO t VALUES (1, 'a')", "TABLE t");
    pair.publisher.run("ALTER TABLE t DROP CONSTRAINT t_code_key; INSERT INTO t VALUES (2, 'a')");
    pair.wait_for_stall();
    pair.subscriber.expect_error("55000", "SELECT partrep.resync('sub', 't', true)");
    assert_eq!(pair.subscriber.rows("TABLE t"), ["1|a"]);
    pair.subscriber.run("ALTER TABLE t DROP CONSTRAINT t_code_key");
    pair.assert_rows_equal("t");
}

#[test]
fn a_leaf_that_is_outside_its_tree_is_not_equal() {
    let pair = two_leaves(Mode::Leaf);
    pair.subscriber.run("ALTER TABLE meter DETACH PARTITION meter_1");
    assert_eq!(verify(&pair), ["meter_0|t|0|0|0", "meter_1|f|0|0|0"]);
}

#[test]
fn a_disabled_subscription_stays_so_and_its_quiet_leaves_can_be_judged() {
    let pair = two_leaves(Mode::Root);
    pair.disable();
    pair.subscriber.run(DRIFT);
    pair.publisher.run("DELETE FROM meter WHERE id = 101");
    assert_eq!(verify(&pair), ["meter_0|f|3|2|1", "meter_1||||"]);
    assert_eq!(resync(&pair, "'meter_0', true"), ["meter_0|3|2|1|3|1|2"]);
    assert!(pair.subscriber.expect_error("55000", "SELECT partrep.resync('sub', 'meter_1')").mentions("disabled"));
    assert_eq!(pair.subscriber.value("SELECT subenabled FROM pg_subscription"), "f");
    pair.enable();
    pair.assert_rows_equal("meter");
}

#[test]
fn a_missing_row_that_never_rests_arrives() {
    let pair = two_leaves(Mode::Leaf);
    pair.subscriber.run("DELETE FROM meter WHERE id = 1");
    let session = pair.subscriber.new_session();
    thread::scope(|scope| {
        let repair = scope.spawn(|| session.run("SELECT partrep.resync('sub', 'meter_0')"));
        while !repair.is_finished() {
            pair.publisher.run("UPDATE meter SET reading = random() WHERE id = 1; SELECT pg_sleep(0.001)");
        }
    });
    pair.assert_rows_equal("meter");
    assert_eq!(pair.apply_errors(), 0);
    assert_nothing_left_behind(&pair);
}

#[test]
fn a_table_larger_than_memory() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |own| own, |own| own.set("maintenance_work_mem", "1MB"));
    pair.on_both("CREATE TABLE t (id int PRIMARY KEY, body text)");
    pair.publisher.run("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 40000) n");
    pair.subscribe("TABLE t");
    pair.install();
    pair.subscriber.run("DELETE FROM t WHERE id % 4 = 0; UPDATE t SET body = '' WHERE id % 4 = 1");
    assert_eq!(resync(&pair, "'t'"), ["t|10000|10000|0|10000|0|10000"]);
    assert_eq!(verify(&pair), ["t|t|0|0|0"]);
    assert_eq!(pair.oracle().same_result("SELECT count(*), sum(hashtext(t::text)) FROM t"), Ok(()));

    pair.subscriber.run("DELETE FROM t WHERE id = 1; SET temp_file_limit = '100kB'");
    assert!(pair.subscriber.value("SELECT detail FROM partrep.verify('sub')").contains("temp_file_limit"));
    assert_eq!(pair.subscriber.count("pg_ls_tmpdir()"), 0);
}

#[test]
fn a_repair_runs_as_the_owner_and_fires_only_what_apply_would() {
    let pair = two_leaves(Mode::Leaf);
    pair.subscriber.run(&format!(
        "{DRIFT}; CREATE ROLE keeper; ALTER TABLE meter_0 OWNER TO keeper;
         CREATE TABLE child (id int REFERENCES meter_0 ON DELETE CASCADE); INSERT INTO child VALUES (4);
         CREATE TABLE seen (who text); GRANT INSERT ON seen TO keeper;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN INSERT INTO public.seen VALUES (TG_NAME || ' ' || current_user); RETURN NULL; END $$;
         CREATE TRIGGER ordinary AFTER INSERT OR UPDATE OR DELETE ON meter_0 FOR EACH ROW EXECUTE FUNCTION note();
         CREATE CONSTRAINT TRIGGER always AFTER INSERT OR UPDATE OR DELETE ON meter_0 INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION note();
         ALTER TABLE meter_0 ENABLE ALWAYS TRIGGER always"
    ));
    resync(&pair, "'meter_0'");
    assert_eq!(pair.subscriber.rows("SELECT who, count(*) FROM seen GROUP BY 1"), ["always keeper|5"]);
    assert_eq!(pair.subscriber.count("child"), 1);
}

#[test]
fn bad_calls_are_refused_and_a_cancel_leaves_nothing() {
    let pair = two_leaves(Mode::Root);
    let subscriber = &pair.subscriber;
    subscriber.run("CREATE TABLE own (); CREATE ROLE visitor");
    subscriber.expect_error("42704", "SELECT partrep.verify('nothing')");
    subscriber.expect_error("22004", "SELECT partrep.resync('sub', NULL)");
    subscriber.expect_error("42809", "SELECT partrep.verify('sub', 'meter_0_pkey')");
    subscriber.expect_error("22023", "SELECT partrep.verify('sub', 'own')");
    subscriber.expect_error("22023", "SELECT partrep.resync('sub', 'own', true)");
    subscriber.expect_error("42501", "SET ROLE visitor; SELECT partrep.verify('sub')");
    subscriber.expect_error("25006", "SET TRANSACTION READ ONLY; SELECT partrep.resync('sub', 'meter')");
    subscriber.expect_error("55006", "DELETE FROM meter; SELECT partrep.resync('sub', 'meter')");

    subscriber.run("INSERT INTO meter VALUES (50)");
    let open = pair.publisher.new_session();
    open.run("BEGIN; SELECT pg_current_xact_id()");
    let impatient = subscriber.new_session();
    impatient.run("SET statement_timeout = '300ms'");
    impatient.expect_error("57014", "SELECT partrep.verify('sub')");
    impatient.expect_error("57014", "SELECT partrep.resync('sub', 'meter')");
    assert_nothing_left_behind(&pair);
}

#[test]
fn a_repair_that_has_returned_survives_a_crash() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |own| own, |own| own.set("wal_writer_delay", "10s"));
    pair.on_both(METER);
    pair.publisher.run(&insert_rows(0));
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.install();
    resync(&pair, "'meter'");
    pair.subscriber.crash();
    pair.subscriber.start();
    assert_eq!(pair.subscriber.count("meter"), 10);
}
