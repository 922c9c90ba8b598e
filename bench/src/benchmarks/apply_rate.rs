//! What our reading of the stream costs the apply worker, in rows for each second of its CPU time.
//!
//! Two subscribers, one followed and one stock, take turns at applying the same backlog.

use partrep_tests::{Cluster, ClusterBuilder, Mode, Variant};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, side_by_side, untuned_pair};

const LEAVES: u32 = 100;
const ROWS: u32 = LEAVES * 100;
const ROUNDS: usize = 41;
const LEAST_RATIO: f64 = 0.98;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let seed = seeds.with_leaves(LEAVES);
    let pair = untuned_pair(Variant::stream(Mode::Root), seed);
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.follow();
    pair.assert_healthy();
    let stock = ClusterBuilder::untuned("stock").copy_of(seed).start();
    let conninfo = pair.publisher.conninfo();
    stock.run(&format!("CREATE SUBSCRIPTION stock CONNECTION '{conninfo}' PUBLICATION pub WITH (copy_data = false)"));
    pair.publisher
        .run(&format!("SET synchronous_commit = off; INSERT INTO meter SELECT generate_series(0, {ROWS} - 1), 0"));
    let subscribers = [&pair.subscriber, &stock];
    subscribers.into_iter().for_each(|it| it.wait_until(&format!("count(*) = {ROWS} FROM meter")));

    let one_by_one = format!(
        "DO 'BEGIN FOR n IN REVERSE {ROWS} - 1 .. 0 LOOP UPDATE meter SET reading = reading + 1 WHERE id = n; COMMIT; END LOOP; END'"
    );
    let workloads =
        [("one large transaction", "UPDATE meter SET reading = reading + 1"), ("one-row transactions", &one_by_one)];
    let measure = |(name, workload): (&str, &str)| {
        // Both apply every change. One is timed, and the other is held back until that is over.
        let rate = |timed: &Cluster, other: &Cluster| {
            let holder = other.new_session();
            holder.run("BEGIN; LOCK meter IN EXCLUSIVE MODE");
            let own_holder = timed.new_session();
            own_holder.run("BEGIN; LOCK meter IN EXCLUSIVE MODE");
            pair.publisher.run(workload);
            let reading = pair.publisher.value("SELECT reading FROM meter WHERE id = 0");
            let is_applied = format!("reading = {reading} FROM meter_0 WHERE id = 0");
            let worker = Process(timed.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));
            let seconds = worker.cpu_seconds_during(|| {
                own_holder.run("COMMIT");
                timed.wait_until(&is_applied);
            });
            holder.run("COMMIT");
            other.wait_until(&is_applied);
            f64::from(ROWS) / seconds
        };
        let [ours, plain] =
            side_by_side(ROUNDS, [&|| rate(&pair.subscriber, &stock), &|| rate(&stock, &pair.subscriber)]);
        Measurement::new(format!("apply, {name}"), Unit::PerSecond, ours)
            .against("not followed", plain)
            .target(Target::RatioAtLeast(LEAST_RATIO))
    };
    workloads.map(measure).into()
}
