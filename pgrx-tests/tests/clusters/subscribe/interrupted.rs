//! A call that does not end, and what happens on the publisher meanwhile.

use std::thread;

use partrep_tests::{Mode, Pair, Session, SqlError, Variant, each_mode};

use super::{ROOT, assert_copied, assert_slots, call, meter};

/// Holds up the loader that meets a certain row.
pub struct Gate<'a> {
    pair: &'a Pair,
    holder: Session,
}

impl<'a> Gate<'a> {
    pub fn sql(table: &str, condition: &str) -> String {
        format!(
            "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
             CREATE TRIGGER gate BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION gate();
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER gate;"
        )
    }

    pub fn close(pair: &'a Pair) -> Self {
        let holder = pair.subscriber.new_session();
        holder.run("SELECT pg_advisory_lock(1)");
        Self { pair, holder }
    }

    /// Returns its pid.
    pub fn wait_for_loader(&self) -> String {
        let waiting = "pg_stat_activity WHERE wait_event = 'advisory' AND backend_type = 'pg_partrep loader'";
        self.pair.subscriber.wait_until(&format!("count(*) > 0 FROM {waiting}"));
        self.pair.subscriber.value(&format!("SELECT min(pid) FROM {waiting}"))
    }

    /// Starts the call, runs `meanwhile`, and opens.
    pub fn during_call<T>(self, meanwhile: impl FnOnce(&Self) -> T) -> (T, Result<(), Box<SqlError>>) {
        let (caller, sql) = (self.pair.subscriber.new_session(), call(self.pair));
        thread::scope(move |scope| {
            let outcome = scope.spawn(move || caller.try_query(&sql).map(drop));
            let seen = meanwhile(&self);
            drop(self.holder);
            (seen, outcome.join().unwrap())
        })
    }
}

const SIGNAL: &str = "FROM pg_stat_activity WHERE query LIKE 'CALL partrep%' AND state = 'active'";

/// The copy of `meter_1` stops half way, and the other leaves get done.
fn gated(mode: Mode) -> Pair {
    meter(Variant::catalog(mode), &[ROOT, &Gate::sql("meter", "NEW.id = 12500")].concat())
}

fn wait_for_the_rest(gate: &Gate) -> String {
    let states = "SELECT relation, state FROM partrep.subscribe_progress WHERE state <> 'done'";
    gate.pair.subscriber.wait_for_rows(states, &["public.meter_1|copying"]);
    gate.wait_for_loader()
}

fn finish(pair: &Pair) {
    pair.publisher.run("UPDATE meter SET total = -1 WHERE id % 1000 = 0; INSERT INTO meter VALUES (19999), (9999)");
    pair.subscriber.run(&call(pair));
    assert_eq!(pair.subscriber.count("meter_1"), 5001);
    pair.assert_in_step("meter");
    assert_copied(pair, "meter");
    assert_eq!(pair.apply_errors(), 0);
}

fn cancel(pair: &Pair) {
    let (_, outcome) = Gate::close(pair).during_call(|gate| {
        wait_for_the_rest(gate);
        pair.subscriber.expect_error("55006", &call(pair));
        pair.subscriber.run(&format!("SELECT pg_cancel_backend(pid) {SIGNAL}"));
        pair.subscriber.wait_until("count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'pg_partrep loader'");
    });
    assert_eq!(outcome.unwrap_err().sqlstate, "57014");
    assert_slots(pair, &["sub"]);
}

each_mode!(after_a_cancel_a_second_call_finishes);
fn after_a_cancel_a_second_call_finishes(mode: Mode) {
    let pair = gated(mode);
    cancel(&pair);
    pair.oracle().same_tree("meter").unwrap();
    assert_eq!((pair.subscriber.count("meter_0"), pair.subscriber.count("meter_1")), (6000, 0));
    pair.subscriber.expect_error("42710", &call(&pair).replace("'pub'", "'other'"));
    finish(&pair);
}

#[test]
fn after_a_cancel_the_subscription_can_be_dropped_with_its_slot() {
    let pair = gated(Mode::Root);
    cancel(&pair);
    pair.subscriber.run("DROP SUBSCRIPTION sub");
    assert_slots(&pair, &[]);
    pair.subscriber.run("TRUNCATE meter");
    finish(&pair);
    assert_eq!(pair.subscriber.count("partrep.stored_state WHERE kind IN ('load', 'subscribing')"), 0);
}

#[test]
fn after_a_crash_a_second_call_finishes() {
    let pair = gated(Mode::Leaf);
    let (_, outcome) = Gate::close(&pair).during_call(|gate| {
        wait_for_the_rest(gate);
        pair.subscriber.crash();
    });
    assert!(outcome.is_err());
    pair.subscriber.start();
    assert_slots(&pair, &["sub"]);
    finish(&pair);
}

#[test]
fn a_cancel_while_the_slot_waits_leaves_nothing() {
    let pair = meter(Variant::catalog(Mode::Root), ROOT);
    let writer = pair.publisher.new_session();
    writer.run("BEGIN; INSERT INTO meter VALUES (9000)");
    let (_, outcome) = Gate::close(&pair).during_call(|_| {
        pair.publisher.wait_until("count(*) = 1 FROM pg_replication_slots");
        pair.subscriber.run(&format!("SELECT pg_cancel_backend(pid) {SIGNAL}"));
        assert_slots(&pair, &[]);
    });
    assert_eq!(outcome.unwrap_err().sqlstate, "57014");
    assert_eq!(pair.subscriber.count("pg_subscription"), 0);
}

#[test]
fn the_batch_of_a_killed_worker_is_loaded_all_the_same() {
    let pair = gated(Mode::Root);
    let (_, outcome) = Gate::close(&pair).during_call(|gate| {
        pair.subscriber.run(&format!("SELECT pg_terminate_backend({}, 10000)", wait_for_the_rest(gate)));
    });
    outcome.unwrap();
    assert_copied(&pair, "meter");
}

#[test]
fn a_row_that_does_not_fit_is_the_callers_error_and_the_indexes_survive() {
    let pair = meter(Variant::catalog(Mode::Root), ROOT);
    pair.subscriber
        .run("CREATE UNIQUE INDEX strict ON meter (id, total); ALTER TABLE meter ADD CONSTRAINT few CHECK (total > 1)");
    pair.subscriber.expect_error("23514", &call(&pair));
    assert_eq!(pair.subscriber.count("pg_index WHERE NOT (indisvalid AND indisready)"), 0);
    pair.subscriber.run("ALTER TABLE meter DROP CONSTRAINT few");
    finish(&pair);
}

// Both loaders are held, so the snapshot is older than the DDL and the other two leaves are unread.
each_mode!(leaves_that_change_under_the_snapshot_still_arrive);
fn leaves_that_change_under_the_snapshot_still_arrive(mode: Mode) {
    let pair = meter(Variant::catalog(mode), &[ROOT, &Gate::sql("meter", "NEW.id IN (1, 10001)")].concat());
    let (_, outcome) = Gate::close(&pair).during_call(|_| {
        pair.subscriber.wait_until("count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'advisory'");
        pair.publisher.run(
            "TRUNCATE meter_2; INSERT INTO meter VALUES (20005);
             ALTER TABLE meter_3 RENAME TO renamed;
             CREATE TABLE meter_5 PARTITION OF meter FOR VALUES FROM (50000) TO (60000);
             INSERT INTO meter VALUES (50000)",
        );
    });
    outcome.unwrap();
    pair.assert_recovered("meter");
}
