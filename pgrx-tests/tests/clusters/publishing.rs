//! The publisher's script, and `publish()` and `unpublish()`, which install and remove it.

use std::fs;

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Source, Variant, each_mode, quote_literal};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter};

const PUBLISHED_TABLES: &str = "SELECT pubname, schemaname, tablename FROM pg_publication_tables ORDER BY 1, 2, 3";
const LEFTOVERS: &str =
    "(SELECT FROM pg_event_trigger WHERE evtname <> ALL ('{partrep_protect_state, partrep_drop_guard}')
    UNION ALL SELECT FROM pg_trigger WHERE tgname = 'partrep_truncate'
    UNION ALL SELECT FROM pg_namespace WHERE nspname = 'partrep_publisher') leftovers";

fn publisher_of(target: &str) -> Cluster {
    let publisher = Cluster::new("publisher");
    publisher.run(METER);
    publisher.run(&format!("CREATE PUBLICATION pub FOR {target} WITH (publish_via_partition_root)"));
    publisher.create_extension();
    publisher
}

/// The messages that `ddl` writes, as an independent output plugin sees them.
fn messages_from(publisher: &Cluster, ddl: &str) -> Vec<String> {
    publisher.run("SELECT pg_create_logical_replication_slot('probe', 'test_decoding')");
    publisher.run(ddl);
    let messages = publisher.rows(
        "SELECT split_part(data, 'content:', 2) FROM pg_logical_slot_get_changes('probe', NULL, NULL) WHERE data ^@ 'message'",
    );
    publisher.run("SELECT pg_drop_replication_slot('probe')");
    messages
}

/// Runs the script as the manual says, on a publisher that does not have the extension.
fn run_script(pair: &Pair, user: &str) {
    pair.subscriber.run("CREATE EXTENSION IF NOT EXISTS pg_partrep");
    let file = pair.publisher.scratch_dir().join("script.sql");
    fs::write(&file, pair.subscriber.run_program("psql", &["-XAtc", "SELECT partrep.publisher_script()"])).unwrap();
    pair.publisher.run_program("psql", &["-X", "-v", "ON_ERROR_STOP=1", "-U", user, "-f", file.to_str().unwrap()]);
}

fn follow_by_script(pair: &Pair) {
    run_script(pair, "postgres");
    pair.steps("partrep.follow('sub', on_remove => 'mirror')");
    pair.wait_for_source(Source::Stream);
    pair.assert_healthy();
}

/// Only events can carry this.
fn reuse_keys(pair: &Pair, role: &str) {
    let (create, insert) = (create_leaf_with_rows(1), insert_rows(1));
    pair.publisher
        .run(&format!("SET LOCAL ROLE {role}; {create} TRUNCATE meter_1; {insert} DROP TABLE meter_1; {create}"));
    pair.assert_in_step("meter");
}

#[test]
fn events_are_written_only_between_publish_and_unpublish() {
    let publisher = publisher_of("TABLE meter");
    assert_eq!(messages_from(&publisher, &create_leaf(1)).len(), 0);
    for leaf in [2, 4] {
        publisher.run("SELECT partrep.publish(); SELECT partrep.publish(all_tables => true)");
        assert_eq!(messages_from(&publisher, &(create_leaf(leaf) + "TRUNCATE meter_0")).len(), 2);
        publisher.run("SELECT partrep.unpublish(); SELECT partrep.unpublish()");
        assert_eq!(messages_from(&publisher, &(create_leaf(leaf + 1) + "TRUNCATE meter_0")).len(), 0);
        assert_eq!(publisher.count(LEFTOVERS), 0);
    }
}

#[test]
fn writes_and_unpublished_tables_cause_no_event() {
    let publisher = publisher_of("TABLE meter");
    publisher.run("SELECT partrep.publish()");
    let unrelated = "
        INSERT INTO meter VALUES (1);
        CREATE TABLE plain (k int);
        CREATE TEMPORARY TABLE brief (k int); ALTER TABLE brief ADD z int; DROP TABLE brief;
        CREATE TABLE private (k int) PARTITION BY LIST (k);
        CREATE TABLE private_1 PARTITION OF private FOR VALUES IN (1); TRUNCATE private_1";
    assert_eq!(messages_from(&publisher, unrelated), [""; 0]);
    assert_eq!(publisher.count("partrep_publisher.receipts"), 0);
}

#[test]
fn each_command_of_a_transaction_names_only_its_own_table() {
    let publisher = publisher_of("TABLE meter");
    publisher.run(&format!("SELECT partrep.publish(); {} {}", create_leaf(1), create_leaf(2)));
    let [first, second] = [1, 2].map(|leaf| publisher.value(&format!("SELECT 'meter_{leaf}'::regclass::oid")));
    let messages = messages_from(
        &publisher,
        "ALTER TABLE meter DETACH PARTITION meter_1; ALTER TABLE meter DETACH PARTITION meter_2;
         ALTER TABLE meter ATTACH PARTITION meter_1 FOR VALUES FROM (100) TO (200);
         ALTER TABLE meter ATTACH PARTITION meter_2 FOR VALUES FROM (200) TO (300);
         ALTER TABLE meter DETACH PARTITION meter_1",
    );
    let changed =
        messages.iter().map(|it| publisher.value(&format!("SELECT {}::json -> 'changed'", quote_literal(it))));
    assert_eq!(Vec::from_iter(changed), [&first, &second, &first, &second, &first].map(|oid| format!("[{oid}]")));
}

#[test]
fn old_receipts_go_and_those_that_a_slot_needs_stay() {
    let publisher = publisher_of("TABLE meter");
    publisher.run("SELECT partrep.publish()");
    let truncate = || (0..1500).for_each(|_| publisher.run("TRUNCATE meter_0"));
    truncate();
    assert!(publisher.count("partrep_publisher.receipts") < 1000);
    let start = publisher.value("SELECT lsn FROM pg_create_logical_replication_slot('slow', 'pgoutput')");
    truncate();
    assert_eq!(publisher.count(&format!("partrep_publisher.receipts WHERE lsn > '{start}'")), 1500);
}

each_mode!(the_script_alone_is_enough_on_the_oldest_publisher);
fn the_script_alone_is_enough_on_the_oldest_publisher(mode: Mode) {
    // No build of pg_partrep exists for this version.
    let pair = Pair::configured(Variant::stream(mode), |publisher| publisher.major(14), |subscriber| subscriber);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    follow_by_script(&pair);
    run_script(&pair, "postgres");
    reuse_keys(&pair, "postgres");
    pair.publisher.run("SELECT partrep_publisher.uninstall()");
    assert_eq!(pair.publisher.count(LEFTOVERS), 0);
    pair.wait_for_source(Source::Catalog);
}

#[test]
fn the_script_works_for_an_administrator_who_owns_no_table() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Root));
    // Stock PostgreSQL lets only a superuser make event triggers, so the right is taken away afterwards.
    pair.publisher.run(
        "CREATE ROLE admin LOGIN SUPERUSER; CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app;
         ALTER TABLE meter OWNER TO app; ALTER TABLE meter_0 OWNER TO app;
         ALTER DEFAULT PRIVILEGES FOR ROLE admin GRANT ALL ON TABLES TO app;
         ALTER DEFAULT PRIVILEGES FOR ROLE admin GRANT ALL ON FUNCTIONS TO app",
    );
    run_script(&pair, "admin");
    pair.publisher.run("ALTER ROLE admin NOSUPERUSER");
    pair.steps("partrep.follow('sub', on_remove => 'mirror')");
    pair.wait_for_source(Source::Stream);
    reuse_keys(&pair, "app");
    pair.publisher.run("SET ROLE app");
    pair.publisher.expect_error("42501", "INSERT INTO partrep_publisher.receipts VALUES ('1/1')");
    pair.publisher.expect_error("42501", "SELECT partrep_publisher.send('{}', '{}', '{1}', '{}')");
}

#[test]
fn the_script_refuses_a_schema_that_another_role_has_made() {
    let publisher = publisher_of("TABLE meter");
    publisher.run("CREATE ROLE squatter; CREATE SCHEMA partrep_publisher AUTHORIZATION squatter");
    publisher.expect_error("42501", "SELECT partrep.publish()");
    publisher.run(
        "SET ROLE squatter;
         CREATE FUNCTION partrep_publisher.uninstall() RETURNS void LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END'; RESET ROLE",
    );
    publisher.run("SELECT partrep.unpublish()");
}

each_mode!(all_tables_gains_nothing_and_a_stock_subscriber_goes_on);
fn all_tables_gains_nothing_and_a_stock_subscriber_goes_on(mode: Mode) {
    let pair = Pair::subscribed(Variant::stream(mode), METER, "ALL TABLES");
    let before = pair.publisher.rows(PUBLISHED_TABLES);
    follow_by_script(&pair);
    assert_eq!(pair.publisher.rows(PUBLISHED_TABLES), before);
    let stock = Cluster::new("stock");
    stock.run(METER);
    stock.run(&format!("CREATE SUBSCRIPTION stock CONNECTION '{}' PUBLICATION pub", pair.publisher.conninfo()));
    pair.publisher.run(&format!("{} DROP TABLE meter_2; {}", create_leaf(2), insert_rows(0)));
    stock.wait_until("count(*) = 10 FROM meter");
    assert_eq!(stock.number("SELECT apply_error_count + sync_error_count FROM pg_stat_subscription_stats"), 0);
    reuse_keys(&pair, "postgres");
}

#[test]
fn any_reader_can_dump_the_publisher_and_the_restored_script_does_nothing() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Root));
    follow_by_script(&pair);
    reuse_keys(&pair, "postgres");
    pair.publisher.run("CREATE ROLE backup LOGIN IN ROLE pg_read_all_data");
    for option in ["--schema-only", "--no-comments"] {
        let restored = Cluster::new("restored");
        let file = restored.scratch_dir().join("dump.sql");
        fs::write(&file, pair.publisher.run_program("pg_dump", &["-U", "backup", option])).unwrap();
        restored.run_program("psql", &["-X", "-v", "ON_ERROR_STOP=1", "-f", file.to_str().unwrap()]);
        assert_eq!(messages_from(&restored, &(create_leaf(5) + "TRUNCATE meter_0; DROP TABLE meter_1")), [""; 0]);
        assert_eq!(restored.count("pg_trigger WHERE tgrelid = 'meter_5'::regclass"), 0);
    }
}

each_mode!(a_fault_in_the_script_fails_no_statement);
fn a_fault_in_the_script_fails_no_statement(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&insert_rows(0));
    pair.publisher.run("ALTER FUNCTION partrep_publisher.lineage RENAME TO damaged");
    pair.publisher.run(&(create_leaf_with_rows(1) + "ALTER TABLE meter ADD extra int"));
    pair.assert_in_step("meter");
    pair.publisher.run("TRUNCATE meter_0");
    if mode == Mode::Root {
        let fix = pair.wait_for_state("needs attention").fix;
        pair.subscriber.run(&fix);
    }
    pair.assert_in_step("meter");
    assert!(pair.publisher.log().contains("pg_partrep could not send"));
}

#[test]
fn no_role_can_forge_or_repeat_an_event() {
    let pair = following_meter(Variant::stream(Mode::Root));
    pair.publisher.run("CREATE ROLE visitor LOGIN IN ROLE pg_read_all_data, pg_write_all_data");
    let truncation = messages_from(&pair.publisher, "TRUNCATE meter_0").remove(0);
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    let history = pair.subscriber.count("partrep.history");

    let visitor = pair.publisher.new_session_as("visitor", "postgres");
    let emit = format!("pg_logical_emit_message(true, 'pg_partrep', {})", quote_literal(&truncation));
    visitor.expect_error("42501", &format!("INSERT INTO partrep_publisher.receipts SELECT {emit}"));
    visitor.expect_error("42501", "SELECT partrep.unpublish()");
    visitor.expect_error("42501", "SELECT partrep_publisher.uninstall()");
    visitor.run(&format!(
        "SELECT partrep_publisher.has_sent({emit}), pg_logical_emit_message(true, 'pg_partrep', '\\xff'::bytea)"
    ));
    pair.publisher.run("UPDATE meter SET reading = 'later'");
    pair.assert_in_step("meter");
    pair.subscriber.wait_until("NOT EXISTS (SELECT FROM partrep.stored_state WHERE kind = 'gap')");
    assert_eq!((pair.subscriber.count("meter"), pair.subscriber.count("partrep.history")), (10, history));
}

#[test]
fn a_function_named_like_the_scripts_is_never_called() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.publisher.run(
        "CREATE SCHEMA partrep_publisher;
         CREATE FUNCTION partrep_publisher.has_sent(pg_lsn) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE LOG ''spy %'', 7; RETURN true; END';
         SELECT pg_logical_emit_message(true, 'pg_partrep', '{}')",
    );
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    assert!(!pair.publisher.log().contains("spy 7"));
}

#[test]
fn a_published_table_named_like_ours_carries_no_event() {
    partrep_tests::allow_differences();
    for (table, column) in [("inbox", "delivery"), ("outbox", "event")] {
        let pair = subscribed_to_meter(Variant::stream(Mode::Root));
        follow_by_script(&pair);
        pair.publisher.run(&format!(
            "CREATE SCHEMA partrep; CREATE TABLE partrep.{table} ({column} bytea); ALTER PUBLICATION pub ADD TABLE partrep.{table}"
        ));
        let event = messages_from(&pair.publisher, "TRUNCATE meter_0").remove(0);
        pair.publisher.run(&insert_rows(0));
        let row = match table {
            "inbox" => format!("json_build_object('Event', {}::text)", quote_literal(&event)),
            _ => "'{}'".to_owned(),
        };
        let insert = format!("INSERT INTO partrep.{table} VALUES (convert_to({row}::text, 'UTF8'))");
        pair.wait_caught_up();
        pair.subscriber.run("ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
        pair.wait_caught_up();
        pair.publisher.run(&insert);
        if table == "inbox" {
            assert!(pair.wait_for_state("stalled").last_error.contains("belongs to pg_partrep"));
        } else {
            pair.assert_in_step("meter");
        }
        assert_eq!(pair.subscriber.count("meter"), 10);
    }
}

#[test]
fn a_followers_own_state_is_never_published() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.subscriber.run("CREATE PUBLICATION onward FOR ALL TABLES");
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows(PUBLISHED_TABLES), ["onward|public|meter_0", "onward|public|meter_1"]);
}

#[test]
fn a_tables_owner_can_do_all_that_it_could_without_us() {
    let publisher = ClusterBuilder::new("publisher").encoding("SQL_ASCII").start();
    publisher.run(&format!("CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; SET ROLE app; {METER} RESET ROLE"));
    publisher.create_extension();
    publisher.run(
        "CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root); SELECT partrep.publish();
         REVOKE USAGE ON SCHEMA partrep, partrep_publisher FROM PUBLIC; SET ROLE app",
    );
    publisher
        .run(&(create_leaf(1) + "ALTER TABLE meter_0 DISABLE TRIGGER ALL; ALTER TABLE meter_0 ENABLE TRIGGER ALL"));
    publisher.run(r"ALTER TABLE meter ADD city text DEFAULT E'K\366ln'; TRUNCATE meter_0");
    publisher.run("BEGIN ISOLATION LEVEL SERIALIZABLE; DROP TABLE meter_1; TRUNCATE meter; COMMIT");
}

#[test]
fn a_truncation_waits_for_no_lock_on_the_root() {
    let publisher = Cluster::new("publisher");
    publisher.create_extension();
    publisher.run(
        "CREATE TABLE t (id int) PARTITION BY LIST ((id % 2));
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (1);
         CREATE PUBLICATION pub FOR TABLE t WHERE (id > 0) WITH (publish_via_partition_root); SELECT partrep.publish()",
    );
    let (first, second) = (publisher.new_session(), publisher.new_session());
    first.run("BEGIN; TRUNCATE t1");
    std::thread::scope(|scope| {
        scope.spawn(move || second.run("ALTER TABLE t ADD z int"));
        publisher.wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
        first.run("TRUNCATE t2; COMMIT");
    });
    assert!(!publisher.log().contains("pg_partrep could not send"));
}
