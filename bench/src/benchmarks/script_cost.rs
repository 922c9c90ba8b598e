//! What the publisher's script adds to a DDL command, in CPU time of the session that runs it.
//!
//! The control is the same command on the same tree with the script's triggers disabled. The tree is published in root
//! mode, where each new leaf also gets a trigger.

use partrep_tests::{Cluster, ClusterBuilder};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, bound, create_leaf, median};

const SIZES: [u32; 2] = [10, 10_000];
const ROUNDS: u32 = 15;
const LONG_TRANSACTION: u32 = 300;
/// The limit is whichever is more.
const ALLOWED_SECONDS: f64 = 0.003;
const ALLOWED_SHARE: f64 = 0.25;

type Command = fn(u32) -> String;

/// In an order in which they can run on one new leaf.
const COMMANDS: [(&str, Command); 6] = [
    ("create", create_leaf),
    ("truncate", |leaf| format!("TRUNCATE meter_{leaf}")),
    ("detach", |leaf| format!("ALTER TABLE meter DETACH PARTITION meter_{leaf}")),
    ("attach", |leaf| format!("ALTER TABLE meter ATTACH PARTITION meter_{leaf} {}", bound(leaf))),
    ("rename", |leaf| format!("ALTER TABLE meter_{leaf} RENAME TO renamed_{leaf}")),
    ("drop", |leaf| format!("DROP TABLE renamed_{leaf}")),
];

struct Publisher {
    cluster: Cluster,
    backend: Process,
}

impl Publisher {
    fn new(seed: &Cluster) -> Self {
        let cluster = ClusterBuilder::untuned("publisher").copy_of(seed).start();
        cluster.run("CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root)");
        cluster.create_extension();
        cluster.run("SELECT partrep.publish()");
        Self { backend: Process(cluster.number("SELECT pg_backend_pid()")), cluster }
    }

    /// A leaf that is made without the script has no trigger for TRUNCATE either.
    fn switch(&self, with_script: bool) {
        for name in ["send_changes", "send_drops", "watch_new_leaves"] {
            let state = if with_script { "ENABLE ALWAYS" } else { "DISABLE" };
            self.cluster.run(&format!("ALTER EVENT TRIGGER partrep_{name} {state}"));
        }
    }

    fn cost(&self, sql: &str) -> f64 {
        self.backend.cpu_seconds_during(|| self.cluster.run(sql))
    }
}

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let mut measurements = Vec::new();
    for leaves in SIZES {
        let publisher = Publisher::new(seeds.with_leaves(leaves));
        let costs = paired(ROUNDS, |with_script| {
            publisher.switch(with_script);
            COMMANDS.map(|(_, command)| publisher.cost(&command(leaves)))
        });
        measurements.extend(report(&costs, &format!("at {leaves} leaves")));
    }
    let publisher = Publisher::new(seeds.with_leaves(SIZES[0]));
    let costs = paired(3, |with_script| {
        publisher.switch(with_script);
        COMMANDS.map(|(_, command)| {
            publisher.cluster.run("BEGIN");
            let costs = Vec::from_iter((0..LONG_TRANSACTION).map(|leaf| publisher.cost(&command(SIZES[0] + leaf))));
            publisher.cluster.run("COMMIT");
            median(costs.into_iter().rev().take(9))
        })
    });
    measurements.extend(report(&costs, &format!("as command {LONG_TRANSACTION} of a transaction")));
    measurements
}

/// The costs with the script and without it. Each goes first in every other round.
type Pairs = Vec<[[f64; COMMANDS.len()]; 2]>;

fn paired(rounds: u32, sample: impl Fn(bool) -> [f64; COMMANDS.len()]) -> Pairs {
    let pair = |round: u32| {
        let is_first = round.is_multiple_of(2);
        let [first, second] = [is_first, !is_first].map(&sample);
        if is_first { [first, second] } else { [second, first] }
    };
    (0..rounds).map(pair).collect()
}

fn report(costs: &Pairs, place: &str) -> Vec<Measurement> {
    let row = |(at, (command, _)): (usize, &(&str, Command))| {
        let alone = median(costs.iter().map(|[_, without]| without[at]));
        let added = median(costs.iter().map(|[with, without]| with[at] - without[at]));
        Measurement::new(format!("script's CPU for {command} {place}"), Unit::Seconds, added)
            .against("the DDL alone", alone)
            .target(Target::AtMost(ALLOWED_SECONDS.max(ALLOWED_SHARE * alone)))
    };
    COMMANDS.iter().enumerate().map(row).collect()
}
