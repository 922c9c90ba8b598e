//! Clusters with default settings, and the tree `meter`, whose leaf `meter_N` has ids from `N * 100`.

use std::collections::BTreeMap;

use partrep_tests::{Cluster, ClusterBuilder, Pair, Variant};

/// Few enough that one transaction's locks fit the default lock table.
const LEAVES_PER_TRANSACTION: usize = 200;

pub fn bound(leaf: u32) -> String {
    format!("FOR VALUES FROM ({}) TO ({})", leaf * 100, (leaf + 1) * 100)
}

pub fn create_leaf(leaf: u32) -> String {
    format!("CREATE TABLE meter_{leaf} PARTITION OF meter {};", bound(leaf))
}

/// Two copies of `seed`, not yet subscribed.
pub fn untuned_pair(variant: Variant, seed: &Cluster) -> Pair {
    let copy = |name| ClusterBuilder::untuned(name).copy_of(seed);
    let (publisher, subscriber) = (copy("publisher").start(), copy("subscriber").preload_for(variant).start());
    Pair { subscriber, publisher, variant }
}

/// Clusters to copy from. PostgreSQL needs minutes to build a wide tree, so each is built once.
#[derive(Default)]
pub struct Seeds(BTreeMap<u32, Cluster>);

impl Seeds {
    /// A cluster without the extension, in which `meter` has that many empty leaves.
    pub fn with_leaves(&mut self, leaves: u32) -> &Cluster {
        self.0.entry(leaves).or_insert_with(|| build_seed(leaves))
    }
}

fn build_seed(leaves: u32) -> Cluster {
    // Copies inherit this. A stock CREATE SUBSCRIPTION locks every leaf at once.
    let seed = ClusterBuilder::untuned("seed").set("max_locks_per_transaction", "256").start();
    seed.run("CREATE TABLE meter (id int PRIMARY KEY, reading float8) PARTITION BY RANGE (id)");
    let statements: Vec<String> = (0..leaves).map(create_leaf).collect();
    for batch in statements.chunks(LEAVES_PER_TRANSACTION) {
        seed.run(&batch.concat());
    }
    // Otherwise autovacuum does this in each copy, in the middle of a measurement.
    seed.run("VACUUM ANALYZE");
    seed
}
