//! What may be done about a difference, and what is said of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::compare::Counts;
use super::unit::Unit;
use crate::model::Oid;
use crate::plan::Work;
use crate::plan::statement::Function;

/// The default changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub insert: bool,
    pub replace: bool,
    /// Whether a row may go when apply cannot insert another with its key.
    pub clear_way: bool,
    /// The local leaves whose extra rows are deleted.
    pub delete_extra_in: BTreeSet<Oid>,
}

impl Policy {
    /// Unasked, it does only what a published action would have done, to rows that nobody else writes.
    pub fn automatic(unit: &Unit, delete_extra_in: BTreeSet<Oid>) -> Self {
        let may_delete = unit.whole && !unit.has_other_writers;
        Self {
            insert: unit.actions.insert,
            replace: unit.actions.insert && unit.actions.update && !unit.has_other_writers,
            clear_way: unit.archive.is_none(),
            delete_extra_in: if may_delete { delete_extra_in } else { BTreeSet::new() },
        }
    }

    pub fn asked(unit: &Unit, delete_extra_in: BTreeSet<Oid>) -> Self {
        Self {
            insert: true,
            replace: true,
            clear_way: true,
            delete_extra_in: if unit.whole { delete_extra_in } else { BTreeSet::new() },
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Before any repair.
    pub found: Counts,
    pub inserted: u64,
    pub deleted: u64,
}

impl Outcome {
    /// What the policy would have done.
    pub fn foreseen(found: Counts) -> Self {
        Self { found, inserted: found.missing + found.different, deleted: found.different + found.extra - found.kept }
    }
}

impl Unit {
    /// `equal` and `detail` of `verify`.
    pub fn judge(&self, counts: &Counts) -> (Option<bool>, Option<String>) {
        let extra = if self.whole { counts.extra } else { 0 };
        let mut notes = Vec::new();
        let unsent_updates = !self.actions.update && counts.different > 0;
        let unsent_inserts = !self.actions.insert && counts.missing > 0;
        let wrong = counts.missing > 0 && !unsent_inserts
            || counts.different > 0 && !unsent_updates
            || extra > 0 && self.archive.is_none();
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

    /// What an automatic fill leaves to a person.
    pub fn left_over(&self, counts: &Counts, policy: &Policy, subscription: &str) -> Option<Work> {
        if counts.kept > 0 && self.whole && self.archive.is_none() {
            let problem = format!("Table {} has {} that the publisher lacks.", self.local.name, rows(counts.kept));
            return Some(Work::keep_or_delete(problem, subscription, &self.local.name));
        }
        (counts.different > 0 && !policy.replace && self.actions.update).then(|| Work::Decide {
            problem: format!(
                "Table {} has {} with other values than the publisher's, and has other writers too.",
                self.local.name,
                rows(counts.different)
            ),
            fix: self.fix(subscription, false),
        })
    }

    pub fn fix(&self, subscription: &str, delete_extra: bool) -> String {
        Function::resync(&self.local.name, delete_extra).on(subscription).to_string()
    }
}

fn rows(count: u64) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}
