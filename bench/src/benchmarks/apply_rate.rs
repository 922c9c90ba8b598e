//! What our reading of the stream costs the apply worker, in rows for each second of its CPU time.
//!
//! One subscription is followed and not followed in turns, since two servers differ by more than that cost.

use partrep_tests::{Mode, Pair, Variant};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, side_by_side, untuned_pair};

const LEAVES: u32 = 100;
const ROWS: u32 = LEAVES * 100;
const ROUNDS: usize = 9;
/// The fastest counts. The first one fills the new worker's caches, and others are disturbed.
const BACKLOGS_PER_TURN: usize = 4;
const LEAST_RATIO: f64 = 0.98;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let pair = untuned_pair(Variant::stream(Mode::Root), seeds.with_leaves(LEAVES));
    pair.subscriber.run("ALTER SYSTEM SET wal_retrieve_retry_interval = '50ms'");
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.follow();
    // Otherwise it would be compared at each turn.
    pair.subscriber.run("SELECT partrep.accept('sub', 'meter')");
    pair.publisher
        .run(&format!("SET synchronous_commit = off; INSERT INTO meter SELECT generate_series(0, {ROWS} - 1), 0"));

    let one_by_one = format!(
        "DO 'BEGIN FOR n IN REVERSE {ROWS} - 1 .. 0 LOOP UPDATE meter SET reading = reading + 1 WHERE id = n; COMMIT; END LOOP; END'"
    );
    let workloads =
        [("one large transaction", "UPDATE meter SET reading = reading + 1"), ("one-row transactions", &one_by_one)];
    let measure = |(name, workload): (&str, &str)| {
        let turn = |is_followed| {
            start_apply(&pair, is_followed);
            (0..BACKLOGS_PER_TURN).map(|_| rate(&pair, workload)).fold(0.0, f64::max)
        };
        let [ours, plain] = side_by_side(ROUNDS, [&|| turn(true), &|| turn(false)]);
        Measurement::new(format!("apply, {name}"), Unit::PerSecond, ours)
            .against("not followed", plain)
            .target(Target::RatioAtLeast(LEAST_RATIO))
    };
    let mut measurements = Vec::from(workloads.map(measure));
    let turn = |interval| {
        pair.subscriber.run(&format!("SELECT partrep.configure('meter', leaf_interval => '{interval}')"));
        start_apply(&pair, true);
        (0..BACKLOGS_PER_TURN).map(|_| rate(&pair, workloads[0].1)).fold(0.0, f64::max)
    };
    let [growing, fixed] = side_by_side(ROUNDS, [&|| turn("100"), &|| turn("-")]);
    let measurement = Measurement::new("apply, rows that fit a growing tree", Unit::PerSecond, growing);
    measurements.push(measurement.against("no leaf_interval", fixed).target(Target::RatioAtLeast(LEAST_RATIO)));
    measurements
}

fn start_apply(pair: &Pair, is_followed: bool) {
    pair.subscriber.run("SELECT partrep.follow('sub')");
    if !is_followed {
        pair.subscriber.run("SELECT partrep.unfollow('sub')");
    }
    pair.disable();
    pair.on_both("VACUUM meter");
    pair.enable();
    pair.publisher.wait_until(&format!(
        "bool_or(query ^@ 'START_REPLICATION' AND (query ~ 'messages') = {is_followed}) FROM pg_stat_activity"
    ));
}

/// Apply is held back until the publisher has finished.
fn rate(pair: &Pair, workload: &str) -> f64 {
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK meter IN EXCLUSIVE MODE");
    pair.publisher.run(workload);
    let reading = pair.publisher.value("SELECT reading FROM meter WHERE id = 0");
    let worker = Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));
    let seconds = worker.cpu_seconds_during(|| {
        holder.run("COMMIT");
        pair.subscriber.wait_until(&format!("reading = {reading} FROM meter_0 WHERE id = 0"));
    });
    f64::from(ROWS) / seconds
}
