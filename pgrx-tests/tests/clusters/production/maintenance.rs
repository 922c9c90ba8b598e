//! A superuser's maintenance either leaves the stored state whole, or is refused.

use partrep_tests::{Cluster, Mode, Pair, Variant};

use crate::fixtures::{create_leaf_with_rows, following_meter};

const STORED: [&str; 2] = ["partrep.stored_state", "partrep.stored_history"];

fn with_history() -> Pair {
    let pair = following_meter(Variant::stream(Mode::Leaf));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair
}

/// Detaching the leaf takes its stored mapping.
#[track_caller]
fn assert_nothing_lost(pair: &Pair, leaves: i64) {
    pair.publisher.run("DROP TABLE meter_1");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'create'"), leaves);
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'detach'"), 1);
}

#[test]
fn harmful_commands_are_refused() {
    let pair = with_history();
    pair.subscriber.run("CREATE ROLE app; CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler");
    let refuse = |command: &str, reason: &str| {
        let error = pair.subscriber.new_session().expect_error("0A000", command);
        assert!(error.mentions(reason), "{command}: {error:?}");
    };
    for (view, column) in STORED.into_iter().zip(["kind", "action"]) {
        let refresh = format!("REFRESH MATERIALIZED VIEW {view}");
        refuse(&format!("{refresh} WITH NO DATA"), "computed again");
        refuse(&format!("SET session_replication_role = replica; {refresh} WITH NO DATA"), "computed again");
        for level in ["REPEATABLE READ", "SERIALIZABLE"] {
            refuse(&format!("BEGIN ISOLATION LEVEL {level}; {refresh}"), "READ COMMITTED");
        }
        for alter in [format!("ALTER MATERIALIZED VIEW {view}"), format!("ALTER TABLE {view}")] {
            refuse(&format!("{alter} RENAME TO other"), "by name");
            refuse(&format!("{alter} RENAME {column} TO other"), "by name");
            refuse(&format!("{alter} SET SCHEMA public"), "by name");
            refuse(&format!("{alter} SET ACCESS METHOD other"), "heap");
            refuse(&format!("{alter} OWNER TO app"), "superuser");
        }
        pair.subscriber.expect_error("2BP01", &format!("DROP MATERIALIZED VIEW {view} CASCADE"));
        pair.subscriber.expect_error("42809", &format!("TRUNCATE {view}"));
    }
    refuse("REFRESH MATERIALIZED VIEW CONCURRENTLY partrep.stored_state", "CONCURRENTLY");
    refuse("ALTER SCHEMA partrep RENAME TO other", "by name");
    refuse("ALTER INDEX partrep.stored_state RENAME TO other", "by name");
    refuse("ALTER SCHEMA partrep OWNER TO app", "superuser");
    assert_nothing_lost(&pair, 1);
}

#[test]
fn harmless_commands_lose_nothing() {
    let pair = with_history();
    pair.subscriber.run("CREATE ROLE admin SUPERUSER");
    let mut leaves = 1;
    for (view, index) in STORED.into_iter().zip(["stored_state_key", "stored_history_at"]) {
        for command in [
            format!("REFRESH MATERIALIZED VIEW {view}"),
            format!("VACUUM (FULL, ANALYZE) {view}"),
            format!("CLUSTER {view} USING {index}"),
            format!("REINDEX TABLE {view}"),
            format!("REINDEX TABLE CONCURRENTLY {view}"),
            format!("ALTER TABLE {view} SET (fillfactor = 50), ALTER subscription SET STATISTICS 10, OWNER TO admin"),
            format!("DROP INDEX partrep.{index}"),
        ] {
            pair.subscriber.run(&command);
            leaves += 1;
            pair.publisher.run(&create_leaf_with_rows(leaves));
            pair.assert_in_step("meter");
        }
    }
    assert_nothing_lost(&pair, leaves.into());
}

#[test]
fn a_refresh_keeps_a_write_that_it_waited_for() {
    let server = Cluster::new("server");
    server.create_extension();
    server.run("CREATE TABLE t (id int) PARTITION BY RANGE (id)");
    let (writer, refresher) = (server.new_session(), server.new_session());
    writer.run("BEGIN; SELECT partrep.configure('t', on_remove => 'mirror')");
    std::thread::scope(|scope| {
        scope.spawn(move || refresher.run("REFRESH MATERIALIZED VIEW partrep.stored_state"));
        server.wait_until("count(*) = 1 FROM pg_locks WHERE NOT granted");
        writer.run("COMMIT");
    });
    assert_eq!(server.count("partrep.stored_state WHERE value LIKE '%mirror%'"), 1);
}

#[test]
fn other_relations_and_roles_are_left_alone() {
    let server = Cluster::new("server");
    server.create_extension();
    server.run("CREATE ROLE app LOGIN; CREATE SCHEMA app AUTHORIZATION app; GRANT CREATE ON DATABASE postgres TO app");
    server.run("REVOKE USAGE ON SCHEMA partrep FROM PUBLIC; REVOKE SELECT ON pg_locks, pg_depend FROM PUBLIC");
    server.new_session_as("app", "postgres").run(
        "BEGIN ISOLATION LEVEL REPEATABLE READ;
         CREATE MATERIALIZED VIEW stored_state AS SELECT 1;
         REFRESH MATERIALIZED VIEW stored_state WITH NO DATA;
         ALTER TABLE stored_state RENAME TO other;
         ALTER SCHEMA app RENAME TO renamed;
         COMMIT",
    );
    assert_eq!(
        server.count("pg_matviews WHERE (schemaname, matviewname, ispopulated) = ('renamed', 'other', false)"),
        1
    );
}

#[test]
fn the_default_access_method_is_not_used() {
    let server = Cluster::new("server");
    server.run("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler");
    server.run("SET default_table_access_method = other");
    server.create_extension();
    let methods = "SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam
                   WHERE relnamespace = 'partrep'::regnamespace AND relkind IN ('r', 'm')";
    assert_eq!(server.rows(methods), ["heap"; 4]);
}
