//! Fast apply, with PostgreSQL's own apply as the oracle.

mod differential;
mod merging;
mod roles;
mod streaming;
mod values;

use partrep_tests::{Pair, wait_for};

/// Has the subscription follow with fast apply, and waits until apply has restarted with it.
#[track_caller]
fn follow_fast(pair: &Pair) {
    pair.install();
    pair.steps("partrep.follow('sub', fast_apply => true)");
    pair.wait_for_source(pair.variant.source);
    pair.assert_healthy();
}

/// Lets `writes` pile up on the publisher, and waits until they are applied.
#[track_caller]
fn drain(pair: &Pair, writes: &str) {
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK gate");
    pair.publisher.run("INSERT INTO gate DEFAULT VALUES");
    pair.publisher.run(writes);
    holder.run("COMMIT");
    pair.wait_caught_up();
}

const GATE: &str = "CREATE TABLE gate (at int)";

/// A statement that runs `body` for each `i`, each time in a transaction of its own.
fn one_by_one(from: u32, to: u32, body: &str) -> String {
    format!("DO $$ BEGIN FOR i IN {from}..{to} LOOP {body}; COMMIT; END LOOP; END $$")
}

#[track_caller]
fn wait_for_slow_path(pair: &Pair, table: &str, cause: &str) {
    let sql = format!("SELECT slow_path FROM partrep.subscription_state('sub') WHERE relation = '{table}'::regclass");
    wait_for("a slow path", || Some(pair.subscriber.value(&sql)).filter(|it| it.contains(cause)).ok_or(sql.clone()));
}
