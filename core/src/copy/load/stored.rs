//! What is stored until a `subscribe` has ended well.

use std::collections::HashSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Batch;
use crate::copy::{LeafCopy, Phase, Progress};
use crate::model::Oid;

/// The kind "subscribing". It is stored under no subscription, so that it is still found after DROP SUBSCRIPTION.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfinishedSubscribe {
    pub subscription: Oid,
    /// The `xmin` of the subscription's catalog row, which changes when it is enabled or otherwise altered.
    pub version: Option<String>,
    /// The slot's exported snapshot. Loaders under any other must stop.
    pub snapshot: String,
}

/// The kind "load": what the loaders are to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadPlan {
    /// The process that called `subscribe`, and keeps the snapshot alive.
    pub caller: i32,
    pub snapshot: String,
    pub batches: Vec<Batch>,
}

impl LoadPlan {
    /// The state of each leaf, from the leaves that are still `queued` and the copies and index builds that run now.
    pub fn progress(self, queued: &HashSet<Oid>, running: Vec<Progress>) -> Vec<(LeafCopy, Progress)> {
        let mut by_table = running.into_iter().into_group_map_by(|progress| progress.table);
        // Leaves that go into one table are loaded in this order, so the first queued ones are being copied.
        let with_progress = |copy: LeafCopy| {
            let progress = match queued.contains(&copy.leaf) {
                true => by_table.get_mut(&copy.into).and_then(Vec::pop).ok_or(Phase::Pending),
                false => Err(Phase::Done),
            };
            let progress = progress.unwrap_or_else(|phase| Progress::idle(copy.into, phase));
            (copy, progress)
        };
        self.batches.into_iter().flat_map(|batch| batch.copies).map(with_progress).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_the_leaves_that_go_into_one_table_the_first_queued_one_is_being_copied() {
        let copies = (1..=3).map(|leaf| LeafCopy { leaf, into: 9, ..LeafCopy::default() }).collect();
        let plan = LoadPlan { caller: 0, snapshot: String::new(), batches: vec![Batch { copies, rebuild: true }] };
        let progress = plan.progress(&[2, 3].into(), vec![Progress::idle(9, Phase::Copying)]);
        assert_eq!(Vec::from_iter(progress.iter().map(|it| it.1.phase)), [Phase::Done, Phase::Copying, Phase::Pending]);
    }
}
