//! How many workers load, and what each loads in one transaction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::copy::LeafCopy;
use crate::error::{Error, Result};
use crate::model::Oid;

/// From this size on, building a table's indexes afterwards is faster than inserting into them.
const REBUILD_FROM_BYTES: u64 = 128 * 1024;
/// Small tables share a transaction, which keeps a lock on each.
const SMALL_PER_BATCH: usize = 32;
const MAX_JOBS: usize = 64;
/// More would seldom be faster, and would use up the publisher's connections unasked.
const MAX_DEFAULT_JOBS: usize = 8;

/// How many workers copy at once.
pub fn jobs(asked: Option<i64>, processors: usize) -> Result<usize> {
    let Some(asked) = asked else { return Ok(processors.clamp(2, MAX_DEFAULT_JOBS)) };
    usize::try_from(asked).ok().filter(|jobs| (1..=MAX_JOBS).contains(jobs)).ok_or_else(|| {
        Error::invalid(format!("{asked} is outside the valid range for argument \"jobs\" (1 .. {MAX_JOBS})"))
    })
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    #[serde(rename = "pieces")]
    pub copies: Vec<LeafCopy>,
    /// Whether all go into one plain table, whose indexes are built afterwards.
    pub rebuild: bool,
}

impl Batch {
    /// The tables whose indexes are built afterwards. A transaction may lock `budget` tables.
    pub fn rebuilt(&self, budget: usize) -> Vec<Oid> {
        match self.copies.as_slice() {
            [first, ..] if self.rebuild => vec![first.into],
            [only]
                if (1..=budget).contains(&only.own_leaves.len())
                    && only.bytes / REBUILD_FROM_BYTES >= only.own_leaves.len() as u64 =>
            {
                only.own_leaves.clone()
            }
            _ => Vec::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.copies.iter().map(|copy| copy.bytes).sum()
    }
}

/// The largest first, so that the workers end at about the same time.
pub fn batches(copies: Vec<LeafCopy>) -> Vec<Batch> {
    let by_table = copies.into_iter().into_group_map_by(|copy| (copy.into, copy.routed.then_some(copy.leaf)));
    let (mut batches, mut small) = (Vec::new(), Vec::new());
    for ((_, routed), copies) in BTreeMap::from_iter(by_table) {
        let batch = Batch { copies, rebuild: routed.is_none() };
        if batch.bytes() >= REBUILD_FROM_BYTES { batches.push(batch) } else { small.extend(batch.copies) }
    }
    batches.extend(small.chunks(SMALL_PER_BATCH).map(|copies| Batch { copies: copies.to_vec(), rebuild: false }));
    batches.sort_by_cached_key(|batch| Reverse(batch.bytes()));
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_leaf_is_in_one_batch_and_a_rebuilt_table_in_no_other() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let count = rng.u32(..150);
            let copy = |leaf| {
                let (into, bytes) = (rng.u32(..100), 1 << rng.u32(13..19));
                LeafCopy { leaf, bytes, into, routed: into < 10, ..LeafCopy::default() }
            };
            let batches = batches((0..count).map(copy).collect());
            let all = || batches.iter().flat_map(|batch| &batch.copies);
            let mut leaves: Vec<_> = all().map(|copy| copy.leaf).collect();
            leaves.sort_unstable();
            assert_eq!(leaves, Vec::from_iter(0..count));
            assert!(batches.is_sorted_by_key(|batch| Reverse(batch.bytes())));
            for Batch { copies, .. } in batches.iter().filter(|batch| batch.rebuild) {
                assert!(copies.iter().all(|copy| copy.into == copies[0].into && !copy.routed));
                assert_eq!(all().filter(|copy| copy.into == copies[0].into).count(), copies.len());
            }
        }
    }
}
