//! The time from `follow()` until a stuck subscription flows again, with no extension on the publisher.
//!
//! `follow()` is called just after apply has failed, when PostgreSQL's next try is furthest away.

use partrep_tests::{Cluster, Mode, Variant};

use crate::frame::{Measurement, Seeds, Target, Unit, create_leaf, median_of, seconds, untuned_pair};

const LEAVES: u32 = 100;
const RUNS: usize = 3;
const OUR_ALLOWANCE_SECONDS: f64 = 2.0;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let seed = seeds.with_leaves(LEAVES);
    let retry_interval = retry_interval_seconds(seed);
    let rows = Mode::BOTH.map(|mode| {
        let elapsed = median_of(RUNS, || time_recovery(seed, mode));
        Measurement::new(format!("Freeing a stuck subscription, {} mode", mode.name()), Unit::Seconds, elapsed)
            .against("PostgreSQL's retry interval", retry_interval)
            .target(Target::AtMost(retry_interval + OUR_ALLOWANCE_SECONDS))
    });
    rows.into()
}

fn retry_interval_seconds(seed: &Cluster) -> f64 {
    let data_dir = seed.data_dir();
    let arguments = ["-D", &data_dir.to_string_lossy(), "-C", "wal_retrieve_retry_interval"];
    let milliseconds: f64 = seed.run_program("postgres", &arguments).trim().parse().expect("a number");
    milliseconds / 1e3
}

fn time_recovery(seed: &Cluster, mode: Mode) -> f64 {
    let pair = untuned_pair(Variant::catalog(mode), seed);
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.install();
    pair.publisher.run(&create_leaf(LEAVES));
    pair.publisher.run(&format!("INSERT INTO meter VALUES ({LEAVES} * 100, 0)"));
    pair.publisher.run("INSERT INTO meter VALUES (0, 0)");
    pair.wait_for_stall();

    let elapsed = seconds(|| {
        pair.steps("partrep.follow('sub')");
        pair.subscriber.wait_until("EXISTS (SELECT FROM meter_0)");
    });
    pair.assert_recovered("meter");
    elapsed
}
