//! `subscription_state`.

use partrep_tests::{Mode, Pair, Variant, each_mode, quote_literal};

use super::{alarms, findings, meter};
use crate::fixtures::{METER, create_leaf, insert_rows};

const STATE: &str = "SELECT relation, registered_as, state, receives_changes FROM partrep.subscription_state('sub')";

each_mode!(has_a_row_for_each_leaf);
fn has_a_row_for_each_leaf(mode: Mode) {
    let pair = meter(mode);
    pair.on_both(&create_leaf(1));
    pair.publisher.run(&insert_rows(1));
    pair.wait_caught_up();
    let (expected, arrived) = match mode {
        Mode::Root => (["meter_0|meter|ready|t", "meter_1|meter|ready|t"], 10),
        Mode::Leaf => (["meter_0|meter_0|ready|t", "meter_1||unregistered|f"], 0),
    };
    assert_eq!(pair.subscriber.rows(STATE), expected);
    assert_eq!(pair.subscriber.count("meter_1"), arrived);

    pair.subscriber.run("CREATE ROLE stranger LOGIN; CREATE ROLE watcher LOGIN IN ROLE pg_monitor");
    let [stranger, watcher] = ["stranger", "watcher"].map(|role| pair.subscriber.new_session_as(role, "postgres"));
    watcher.run("BEGIN READ ONLY");
    assert_eq!(watcher.rows(STATE), expected);
    assert!(findings(&watcher, "diagnose()").iter().any(|finding| finding.kind == "not_compared"));
    stranger.expect_error("42501", STATE);
    stranger.expect_error("42501", "SELECT partrep.diagnose()");
    assert_eq!(stranger.count("partrep.subscription_state()"), 0);
}

#[test]
fn shows_a_copy_and_why_another_waits() {
    let pair =
        Pair::configured(Variant::catalog(Mode::Leaf), |it| it, |it| it.set("max_sync_workers_per_subscription", "1"));
    pair.on_both(&(METER.to_owned() + &create_leaf(1)));
    pair.publisher.run(&(insert_rows(0) + &insert_rows(1) + "CREATE PUBLICATION pub FOR TABLE meter"));
    pair.install();
    pair.subscriber.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF new.id % 100 = 5 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN new; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON meter FOR EACH ROW EXECUTE FUNCTION hold();
         ALTER TABLE meter ENABLE ALWAYS TRIGGER hold; SELECT pg_advisory_lock(1)",
    );
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub"));
    pair.subscriber.wait_for_rows(
        "SELECT state, worker_pid IS NOT NULL, rows_copied, detail LIKE '%max_sync_workers_per_subscription is 1%'
         FROM partrep.subscription_state() ORDER BY state",
        &["copying|t|5|", "waiting|f||t"],
    );
    assert_eq!(alarms(&findings(&pair.subscriber, "diagnose()")), [""; 0]);
    pair.subscriber.run("SELECT pg_advisory_unlock(1)");
    pair.subscriber.wait_until("bool_and(state = 'ready' AND sync_lsn IS NOT NULL) FROM partrep.subscription_state()");
}

#[test]
fn shows_a_leaf_that_is_yet_to_be_filled() {
    let pair = meter(Mode::Root);
    pair.publisher.run("CREATE TABLE meter_1 (LIKE meter); INSERT INTO meter_1 VALUES (100)");
    pair.publisher.run("ALTER TABLE meter ATTACH PARTITION meter_1 FOR VALUES FROM (100) TO (200)");
    pair.subscriber.run("SELECT partrep.sync('sub')");
    assert_eq!(pair.subscriber.rows(STATE), ["meter_0|meter|ready|t", "meter_1|meter|filling|t"]);
    super::mend(&pair, &["warning missing_rows meter_1"]);
    assert_eq!(pair.subscriber.rows(STATE), ["meter_0|meter|ready|t", "meter_1|meter|ready|t"]);
    pair.assert_trees_equal("meter");
}
