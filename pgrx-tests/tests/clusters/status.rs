//! What `status` says when apply or a table sync does not get on.

use std::time::Duration;

use partrep_tests::{Mode, Pair, Status, Variant, each_mode, each_source, wait_within};

use crate::fixtures::{METER, create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter};
use crate::inside_apply::{pair_with, streaming_option};

const BAD_ROW: &str = "INSERT INTO meter VALUES (7, 'secret')";

#[track_caller]
fn wait_for_error(pair: &Pair, sqlstate: &str) -> Status {
    pair.wait_for_status(&format!("SQLSTATE {sqlstate}"), |status| {
        !status.healthy && status.last_error.contains(sqlstate)
    })
}

fn skip(pair: &Pair) {
    pair.subscriber.wait_until("error_lsn IS NOT NULL FROM partrep.status");
    let lsn = pair.subscriber.value("SELECT error_lsn FROM partrep.status");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub SKIP (lsn = '{lsn}')"));
    pair.wait_caught_up();
    pair.subscriber.run("SELECT partrep.accept('sub', 'meter')");
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("partrep.status WHERE error_lsn IS NULL AND last_error IS NULL"), 1);
}

each_mode!(each_cause_has_its_own_error_and_fix);
fn each_cause_has_its_own_error_and_fix(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.subscriber.run("CREATE ROLE monitor LOGIN IN ROLE pg_monitor");
    let monitor = pair.subscriber.new_session_as("monitor", "postgres");
    let refusing_trigger =
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no %'', NEW.reading; END';
        CREATE TRIGGER refuse BEFORE INSERT ON meter_0 FOR EACH ROW EXECUTE FUNCTION refuse();
        ALTER TABLE meter_0 ENABLE ALWAYS TRIGGER refuse";
    for (sqlstate, obstacle, by_hand) in [
        ("23514", "ALTER TABLE meter ADD CHECK (reading <> 'secret')", None),
        ("23502", "ALTER TABLE meter ADD own int NOT NULL", None),
        ("P0001", refusing_trigger, Some("DROP TRIGGER refuse ON meter_0")),
        (
            "22P02",
            "CREATE TYPE label AS ENUM ('a'); ALTER TABLE meter ALTER reading TYPE label USING NULL",
            Some("ALTER TYPE label ADD VALUE 'secret'"),
        ),
    ] {
        pair.subscriber.run(obstacle);
        pair.publisher.run(BAD_ROW);
        let status = wait_for_error(&pair, sqlstate);
        assert!(status.state == "stalled" && status.last_error.contains("public.meter"), "{status:?}");
        assert!(status.last_error.contains("secret") && !status.fix.contains("resync"), "{status:?}");
        let seen_by_others =
            monitor.rows("SELECT s::text FROM partrep.status s UNION ALL SELECT d::text FROM partrep.diagnose() d");
        assert!(
            seen_by_others[0].contains(sqlstate) && !seen_by_others.concat().contains("secret"),
            "{seen_by_others:?}"
        );
        pair.subscriber.run(by_hand.unwrap_or(&status.fix));
        pair.subscriber.wait_until("count(*) = 1 FROM meter");
        pair.publisher.run("DELETE FROM meter");
        pair.wait_caught_up();
        pair.wait_for_status("no stall", |status| status.state != "stalled");
    }
}

#[test]
fn error_lsn_is_what_skip_takes_however_the_transaction_came() {
    partrep_tests::allow_differences();
    let pair = pair_with(
        Variant::stream(Mode::Root),
        METER,
        "TABLE meter",
        &format!("two_phase = true, {}", streaming_option()),
    );
    pair.subscriber.run("INSERT INTO meter VALUES (7, 'in the way')");
    let streamed = "
        DO 'BEGIN FOR n IN 1..1500 LOOP UPDATE meter SET reading = n WHERE id = 7; END LOOP; END'";
    for (rest, end) in [
        ("COMMIT", "SELECT"),
        ("PREPARE TRANSACTION 'it'", "COMMIT PREPARED 'it'"),
        (&format!("{streamed}; COMMIT"), "SELECT"),
    ] {
        pair.publisher.run(&format!("BEGIN; {BAD_ROW}; {rest}"));
        pair.publisher.run(end);
        let status = wait_for_error(&pair, "23505");
        assert!(
            status.last_error.contains("(id)=(7)") && status.fix.contains("resync('sub', 'public.meter"),
            "{status:?}"
        );
        skip(&pair);
        pair.publisher.run("DELETE FROM meter");
        pair.wait_caught_up();
        pair.subscriber.run("INSERT INTO meter VALUES (7, 'in the way')");
    }
}

#[test]
fn a_subscription_that_an_error_has_disabled_shows_that_error() {
    let pair = pair_with(Variant::catalog(Mode::Leaf), METER, "TABLE meter", "disable_on_error = true");
    pair.subscriber.run("ALTER TABLE meter ADD CHECK (id <> 7)");
    pair.publisher.run(BAD_ROW);
    pair.subscriber
        .run(&pair.wait_for_status("the cause", |it| it.state == "disabled" && it.last_error.contains("23514")).fix);
    pair.assert_recovered("meter");
}

#[test]
fn a_table_sync_that_keeps_failing_is_not_healthy() {
    let pair = following_meter(Variant::catalog(Mode::Leaf));
    pair.publisher.run("CREATE TABLE more (id int); INSERT INTO more VALUES (7); ALTER PUBLICATION pub ADD TABLE more");
    pair.subscriber.run("CREATE TABLE more (id int CHECK (id <> 7))");
    pair.subscriber.run("ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
    let status = wait_for_error(&pair, "23514");
    assert!(status.last_error.contains("table sync fails on table public.more"), "{status:?}");
    pair.subscriber.run(&status.fix);
    pair.assert_rows_equal("more");
    pair.assert_healthy();
}

/// Both run at once, since each takes a minute.
#[test]
fn a_long_wait_for_a_lock_is_blocked_and_a_growing_lag_is_lagging() {
    let [locked, slow] = [(); 2].map(|()| following_meter(Variant::catalog(Mode::Root)));
    for pair in [&locked, &slow] {
        pair.assert_healthy();
        pair.subscriber.run("ALTER SYSTEM SET partrep.poll_interval = 500");
        pair.subscriber.run("SELECT pg_reload_conf()");
    }
    let holder = locked.subscriber.new_session();
    holder.run("BEGIN; LOCK meter IN EXCLUSIVE MODE");
    slow.subscriber.run(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(2); RETURN NEW; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON meter_0 FOR EACH ROW EXECUTE FUNCTION dawdle();
         ALTER TABLE meter_0 ENABLE ALWAYS TRIGGER dawdle",
    );
    locked.publisher.run(&insert_rows(0));
    (0..60).for_each(|id| slow.publisher.run(&format!("INSERT INTO meter VALUES ({id})")));
    let wait_for = |pair: &Pair, state: &str| {
        wait_within(Duration::from_secs(100), state, || {
            std::thread::sleep(Duration::from_millis(200));
            Some(pair.status()).filter(|status| status.state == state).ok_or_else(|| format!("{:?}", pair.status()))
        })
    };
    let (status, pid) = (wait_for(&locked, "blocked"), holder.value("SELECT pg_backend_pid()"));
    assert!(!status.healthy && status.last_error.contains(&format!("process {pid} ")), "{status:?}");
    assert_eq!(locked.subscriber.count("partrep.status WHERE lag >= '30 s'"), 1);
    holder.run("COMMIT");
    locked.assert_recovered("meter");

    let status = wait_for(&slow, "lagging");
    let is_offered = status.fix.ends_with("SELECT * FROM partrep.follow('sub', fast_apply => true)");
    assert!(!status.healthy && is_offered == (slow.subscriber.value("SHOW partrep.fast_apply") == "off"), "{status:?}");
    assert_eq!(slow.subscriber.count("partrep.status WHERE lag BETWEEN '1 min' AND '2 min'"), 1);
}

#[test]
fn diagnose_warns_of_a_large_table_that_apply_must_scan() {
    partrep_tests::allow_differences();
    let schema =
        "CREATE TABLE log (id int NOT NULL, note text) WITH (fillfactor = 10); ALTER TABLE log REPLICA IDENTITY FULL";
    let pair = Pair::following(Variant::catalog(Mode::Leaf), schema, "TABLE log");
    let warnings = || pair.subscriber.rows("SELECT relation FROM partrep.diagnose() WHERE kind = 'scan_for_each_row'");
    assert_eq!(warnings(), [""; 0]);
    pair.subscriber.run("INSERT INTO log SELECT n, repeat('x', 500) FROM generate_series(1, 1100) n; ANALYZE log");
    assert_eq!(warnings(), ["public.log"]);
    pair.subscriber.run("ALTER TABLE log ADD PRIMARY KEY (id)");
    assert_eq!(warnings(), [""; 0]);
}

each_source!(following_needs_none_of_the_catalogs_that_hardening_revokes);
fn following_needs_none_of_the_catalogs_that_hardening_revokes(source: partrep_tests::Source) {
    let pair = subscribed_to_meter(Variant { mode: Mode::Root, source });
    pair.follow();
    pair.assert_healthy();
    let identity = || pair.subscriber.value("SELECT value FROM partrep.stored_state WHERE kind = 'publisher'");
    let before = identity();
    pair.publisher.run(
        "CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON meter, meter_0 TO reader;
         ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
         REVOKE SELECT ON pg_roles, pg_database, pg_tablespace FROM PUBLIC; REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC",
    );
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} user=reader'", pair.publisher.conninfo()));
    pair.steps("partrep.follow('sub')");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("partrep.verify('sub') WHERE equal"), 2);
    assert_eq!(identity(), before);
    // The worker may not have checked the new leaf yet.
    pair.subscriber.wait_for_rows("SELECT d::text FROM partrep.diff('sub') d", &[]);
}
