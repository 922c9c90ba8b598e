//! `verify` and `resync`: which tables a call covers, and what it returns.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::copy::shadow::Uncomparable;
use crate::copy::{LeafGroup, RepairPolicy, RepairSummary, WorkItem};
use crate::error::{Error, Result};
use crate::model::Oid;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RepairRequest {
    /// A local table, or `None` for all of the subscription's.
    pub relation: Option<Oid>,
    pub delete_extra: bool,
}

/// One row of the call's result.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableResult {
    /// `None` for a table that the subscriber lacks.
    pub relation: Option<Oid>,
    pub equal: Option<bool>,
    /// `None` if it could not be compared.
    #[serde(rename = "outcome")]
    pub summary: Option<RepairSummary>,
    pub detail: Option<String>,
}

impl TableResult {
    fn not_compared(relation: Option<Oid>, error: &Error) -> Self {
        Self { relation, equal: None, summary: None, detail: Some(error.summary()) }
    }
}

#[derive(Default)]
pub struct RequestResults {
    /// The local table that was named, and all below it.
    scope: Option<BTreeSet<Oid>>,
    delete_extra: bool,
    results: Vec<TableResult>,
    uncomparable: Vec<Uncomparable>,
    first_failure: Option<Error>,
    /// The publisher's leaves that were compared.
    compared: BTreeSet<Oid>,
}

impl RequestResults {
    pub fn new(scope: Option<BTreeSet<Oid>>, delete_extra: bool) -> Self {
        Self { scope, delete_extra, ..Self::default() }
    }

    fn covers(&self, local: Option<Oid>) -> bool {
        self.scope.as_ref().is_none_or(|scope| local.is_some_and(|local| scope.contains(&local)))
    }

    /// Picks what the call covers from all that the subscription receives.
    pub fn work_items(&mut self, groups: Vec<LeafGroup>, uncomparable: Vec<Uncomparable>) -> Vec<WorkItem> {
        self.uncomparable = uncomparable.into_iter().filter(|it| self.covers(it.local.or(it.within))).collect();
        let items = groups.into_iter().filter_map(|group| {
            let leaves = group.leaves.iter().map(|leaf| leaf.oid);
            let covered: BTreeSet<_> = leaves.filter(|&leaf| self.covers(Some(leaf))).collect();
            let is_covered = !covered.is_empty() || self.covers(Some(group.local.oid));
            let policy = RepairPolicy::requested(&group, if self.delete_extra { covered } else { BTreeSet::new() });
            is_covered.then_some(WorkItem { group, policy })
        });
        items.collect()
    }

    pub fn add(&mut self, group: &LeafGroup, result: Result<RepairSummary>) {
        let relation = Some(group.local.oid);
        match result {
            Ok(mut summary) => {
                let (equal, detail) = group.judge(&summary.found);
                summary.found.extra *= u64::from(group.whole);
                self.compared.extend(&group.sources);
                self.results.push(TableResult { relation, equal, summary: Some(summary), detail });
            }
            Err(error) => {
                self.results.push(TableResult::not_compared(relation, &error));
                self.first_failure.get_or_insert(error.context(format!("could not repair table {}", group.local.name)));
            }
        }
    }

    /// Whether the `resync` has done the work that was queued for this table of the publisher.
    pub fn has_repaired(&self, remote_oid: Oid, local: Option<Oid>) -> bool {
        self.first_failure.is_none()
            && !self.results.is_empty()
            && !self.uncomparable.iter().any(|it| it.sources.contains(&remote_oid))
            && (local.is_some() && self.covers(local) || self.compared.contains(&remote_oid))
    }

    /// What makes a `resync` fail. `verify` shows these as rows.
    pub fn repair_failure(&self) -> Option<Error> {
        let fatal = self.uncomparable.iter().find(|it| it.temporary || self.results.is_empty());
        self.first_failure.as_ref().or(fatal.map(|it| &it.error)).cloned()
    }

    pub fn into_rows(mut self, subscription: &str) -> Result<Vec<TableResult>> {
        self.results.sort_by_key(|result| result.relation);
        self.results.extend(self.uncomparable.iter().map(|it| TableResult::not_compared(it.local, &it.error)));
        if self.results.is_empty() && self.scope.is_some() {
            let message = format!("subscription \"{subscription}\" receives nothing for this table");
            return Err(Error::invalid(message).hint("Name a table of the subscriber that its publications cover."));
        }
        Ok(self.results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::shadow::tests::group;

    #[test]
    fn a_call_repairs_and_clears_only_the_named_table() {
        let mut results = RequestResults::new(Some([20].into()), true);
        let items = results.work_items(vec![group(2), group(3)], Vec::new());
        assert_eq!(Vec::from_iter(items.iter().map(|item| item.policy.delete_extra_in.clone())), [[20].into()]);
        assert!(!results.has_repaired(2, Some(20)));
        results.add(&items[0].group, Ok(RepairSummary::default()));
        assert!(results.has_repaired(2, None) && !results.has_repaired(3, Some(30)));
    }

    #[test]
    fn one_failure_fails_a_resync_and_clears_nothing_but_is_a_row_of_verify() {
        let mut results = RequestResults::new(None, false);
        results.add(&group(2), Ok(RepairSummary::default()));
        results.add(&group(3), Err(Error::invalid("no")));
        assert!(results.repair_failure().is_some() && !results.has_repaired(2, Some(20)));
        assert_eq!(Vec::from_iter(results.into_rows("sub").unwrap().iter().map(|row| row.equal)), [Some(true), None]);
    }
}
