//! What may be done about a difference, and what is reported about it.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::LeafGroup;
use super::collision::Collision;
use crate::model::Oid;
use crate::plan::{Function, Work};

/// Which repairs are allowed. The default allows none.
#[derive(Debug, Clone, Default)]
pub struct RepairPolicy {
    pub insert: bool,
    pub replace: bool,
    /// Whether a row may be deleted when apply fails to insert another with its key.
    pub delete_same_key: bool,
    /// The local leaves whose extra rows are deleted.
    pub delete_extra_in: BTreeSet<Oid>,
    /// Those are deleted only if the publisher has rows that match none here, as it does once it has changed their keys.
    pub only_if_missing: bool,
}

impl RepairPolicy {
    /// An automatic fill does only what a published action would have done, to rows that nobody else writes.
    pub fn automatic(group: &LeafGroup, delete_extra_in: &BTreeSet<Oid>) -> Self {
        let may_delete = |leaf: &Oid| group.whole && !group.has_other_writers && delete_extra_in.contains(leaf);
        Self {
            insert: group.actions.insert,
            replace: group.actions.insert && group.actions.update && !group.has_other_writers,
            delete_same_key: group.archive.is_none(),
            delete_extra_in: group.leaves.iter().map(|leaf| leaf.oid).filter(may_delete).collect(),
            only_if_missing: false,
        }
    }

    pub fn requested(group: &LeafGroup, delete_extra_in: BTreeSet<Oid>) -> Self {
        let delete_extra_in = if group.whole { delete_extra_in } else { BTreeSet::new() };
        Self { insert: true, replace: true, delete_same_key: true, delete_extra_in, only_if_missing: false }
    }

    /// Whether a row of this local leaf may be deleted because apply fails on it.
    pub fn deletes(&self, collision: Collision, leaf: Oid) -> bool {
        self.delete_extra_in.contains(&leaf) || collision == Collision::SameKey && self.delete_same_key
    }
}

pub struct WorkItem {
    pub group: LeafGroup,
    pub policy: RepairPolicy,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Differences {
    pub missing: u64,
    /// Pairs of rows with the same key and other values.
    pub different: u64,
    pub extra: u64,
    /// How many of the extra rows the policy keeps.
    pub kept: u64,
    /// The publisher's rows that have a value which a narrower type here rounds. No repair helps with these.
    pub rounded: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairSummary {
    /// What the first comparison found.
    pub found: Differences,
    pub inserted: u64,
    pub deleted: u64,
    pub updated: u64,
}

impl RepairSummary {
    /// What a repair would have written.
    pub fn of_dry_run(found: Differences) -> Self {
        Self { found, inserted: found.missing, deleted: found.extra - found.kept, updated: found.different }
    }
}

impl LeafGroup {
    /// The columns `equal` and `detail` of `verify`.
    pub fn judge(&self, counts: &Differences) -> (Option<bool>, Option<String>) {
        let extra = if self.whole { counts.extra } else { 0 };
        let mut notes = Vec::new();
        let unsent_updates = !self.actions.update && counts.different > 0;
        let unsent_inserts = !self.actions.insert && counts.missing > 0;
        let wrong = counts.missing > 0 && !unsent_inserts
            || counts.different > 0 && !unsent_updates
            || extra > 0 && self.archive.is_none()
            || self.outside_of.is_some()
            || counts.rounded > 0;
        let rounded = (counts.rounded > 0).then(|| rows(counts.rounded));
        notes.extend(
            rounded.map(|rows| format!("A narrower type here rounds the values of {rows}: see partrep.diff().")),
        );
        notes
            .extend(self.outside_of.as_ref().map(|root| format!("It is not attached here, so {root} lacks its rows.")));
        if self.is_pooled() {
            notes.push("The subscriber has another layout, so these partitions are compared as one.".to_owned());
        }
        if self.leaves.is_empty() {
            notes.push("No partition here takes the publisher's rows.".to_owned());
        }
        if !self.is_registered {
            notes.push("The subscription skips this table's changes: call partrep.sync().".to_owned());
        }
        if !self.whole {
            notes.push("Extra rows are not counted, since an unlogged or foreign partition may have them.".to_owned());
        }
        for (unsent, action) in [(unsent_inserts, "inserts"), (unsent_updates, "updates")] {
            notes.extend(unsent.then(|| format!("The publication does not publish {action}.")));
        }
        notes.extend(self.archive.filter(|_| extra > 0).map(|why| format!("Extra rows are expected: {why}.")));
        let equal = (wrong || !unsent_inserts && !unsent_updates).then_some(!wrong);
        (equal, (!notes.is_empty()).then(|| notes.join(" ")))
    }

    /// The differences that an automatic fill was not allowed to repair, for a person to decide.
    pub fn left_to_decide(&self, counts: &Differences, policy: &RepairPolicy, subscription: &str) -> Option<Work> {
        let extra = counts.kept * u64::from(self.whole && self.archive.is_none());
        let different = counts.different * u64::from(!policy.replace && self.actions.update);
        let missing = counts.missing * u64::from(!policy.insert && self.actions.insert);
        let left = [
            (missing, "lacks", "that the publisher has"),
            (different, "has", "with other values than the publisher's"),
            (extra, "has", "that the publisher lacks"),
        ];
        let left = left.into_iter().filter(|&(count, ..)| count > 0);
        let left = left.map(|(count, verb, which)| format!("{verb} {} {which}", rows(count))).join(", and ");
        // A doubt about partitions that the publisher lacks is stored under their root.
        let name = if self.sources.is_empty() { &self.local_target.name } else { &self.local.name };
        (!left.is_empty())
            .then(|| Work::accept_or_resync(format!("Table {name} {left}."), subscription, name, extra > 0))
    }

    pub fn fix(&self, subscription: &str, delete_extra: bool) -> String {
        Function::resync(&self.local.name, delete_extra).on(subscription).to_string()
    }
}

fn rows(count: u64) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}
