//! `diff` beside what people do without it: a dump of each side's schema, not counting the comparison.
//!
//! Each `diff` runs in a new session, as the dumps do.

use partrep_tests::{Mode, Pair, Variant};

use crate::frame::{Measurement, Seeds, Target, Unit, seconds, side_by_side, untuned_pair};

const ROUNDS: usize = 3;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let mut measurements = Vec::new();
    for leaves in [3_000, 10_000] {
        let pair = untuned_pair(Variant::catalog(Mode::Leaf), seeds.with_leaves(leaves));
        pair.subscribe_with("TABLE meter", "copy_data = false");
        pair.install();
        let [ours, dumps] = side_by_side(ROUNDS, [&|| diff(&pair), &|| dump_both(&pair)]);
        let measurement = Measurement::new(format!("diff of {leaves} leaves"), Unit::Seconds, ours);
        measurements.push(measurement.against("pg_dump --schema-only of both", dumps).target(Target::RatioAtMost(0.1)));
    }
    measurements
}

fn diff(pair: &Pair) -> f64 {
    seconds(|| assert_eq!(pair.subscriber.new_session().count("partrep.diff('sub')"), 0))
}

fn dump_both(pair: &Pair) -> f64 {
    seconds(|| {
        for side in [&pair.publisher, &pair.subscriber] {
            side.run_program("pg_dump", &["--schema-only", "--file=/dev/null", &side.conninfo()]);
        }
    })
}
