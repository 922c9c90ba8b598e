//! pgbench on published, partitioned tables: after `publish()`, and with no extension at all.

use partrep_tests::{Cluster, ClusterBuilder};

use crate::frame::{Measurement, Seeds, Target, Unit, side_by_side};

const ROUNDS: usize = 15;
/// "Unchanged", within the noise between two identical servers.
const LEAST_RATIO: f64 = 0.97;

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    let (ours, plain) = (publisher(), publisher());
    ours.create_extension();
    ours.run("SELECT partrep.publish()");

    let [ours, plain] = side_by_side(ROUNDS, [&|| transactions_per_second(&ours), &|| transactions_per_second(&plain)]);
    vec![
        Measurement::new("pgbench on the publisher", Unit::PerSecond, ours)
            .against("no extension", plain)
            .target(Target::RatioAtLeast(LEAST_RATIO)),
    ]
}

fn publisher() -> Cluster {
    // Waiting for the disk would hide any cost in CPU.
    let publisher = ClusterBuilder::untuned("publisher").set("synchronous_commit", "off").start();
    publisher.run_program("pgbench", &["--initialize", "--scale=4", "--partitions=16"]);
    publisher.run("CREATE PUBLICATION pub FOR TABLES IN SCHEMA public");
    publisher.run("CHECKPOINT");
    publisher
}

fn transactions_per_second(publisher: &Cluster) -> f64 {
    let report = publisher.run_program("pgbench", &["--time=2", "--client=2", "--protocol=prepared"]);
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    rate.unwrap_or_else(|| panic!("pgbench reported no rate:\n{report}"))
}
