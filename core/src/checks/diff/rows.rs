//! Rows that no change of the tables brings back.

use std::collections::BTreeSet;

use super::differ::Differ;
use crate::model::{Name, OWN_SCHEMA, Oid, Table};
use crate::plan::{Action, Doubt, Finding, FindingKind, Function, Place, Severity, Statement, Task, Work};

impl Differ<'_> {
    /// Without a subscription, no row is due yet.
    pub(super) fn missing_rows(&self, severity: Severity, table: &Name, consequence: String) -> Option<Finding> {
        let resync = self.call(Function::resync(table, false))?;
        Some(FindingKind::MissingRows.finding(severity, table, consequence).fix([resync]))
    }

    /// Those of the leaves that the tasks would fill which miss nothing. Apply waits only for a
    /// table that does not exist, and `sync` judges such a table more warily.
    pub(super) fn complete_leaves(&self, tasks: &[Task], by_sync: bool) -> BTreeSet<Oid> {
        if self.subscription.is_none_or(|subscription| subscription.followed) {
            return BTreeSet::new();
        }
        let complete = |or_queued: bool| {
            let tasks = tasks.iter().filter(|task| or_queued == (task.action == Action::Create && !by_sync));
            let leaves: Vec<_> = tasks.flat_map(Task::doubts).map(|doubt| doubt.remote_oid).collect();
            self.state.probe.complete_leaves(&leaves, or_queued)
        };
        [false, true].into_iter().flat_map(complete).collect()
    }

    pub(super) fn stored_backlog(&self) -> Vec<Finding> {
        let Some(subscription) = self.subscription else { return Vec::new() };
        let severity = if subscription.followed { Severity::Info } else { Severity::Warning };
        subscription.backlog.iter().filter_map(|doubt| self.unfilled(doubt, severity)).collect()
    }

    pub(super) fn unfilled(&self, doubt: &Doubt, severity: Severity) -> Option<Finding> {
        let name = &self.holder_name(doubt.remote_oid).unwrap_or_else(|| doubt.relation.clone());
        let lacks_rows = format!("Table {name} may lack rows that were skipped or never sent.");
        match &doubt.work {
            Work::Decide { .. } if name.schema == OWN_SCHEMA => None,
            Work::Decide { problem, fix } => {
                let finding = self.missing_rows(severity.min(Severity::Warning), name, problem.clone())?;
                Some(finding.fix([Statement::Stored(fix.clone())]))
            }
            Work::Fill { .. } if self.subscription?.followed => {
                Some(FindingKind::MissingRows.finding(severity, name, format!("Table {name} is being filled.")))
            }
            Work::Fill { .. } => self.missing_rows(severity, name, lacks_rows),
            Work::Compare if self.subscription?.followed => None,
            Work::Compare => {
                self.missing_rows(severity, name, format!("Table {name} may differ, since {}.", doubt.cause))
            }
        }
    }

    /// The nearest local table that has, or will have, the rows of the publisher's.
    pub(super) fn holder_name(&self, published: Oid) -> Option<Name> {
        let name = |table: &Table| match self.counterpart(table.oid) {
            Some(local) => Some(local.name.clone()),
            None => self.mappings.get(&table.oid).filter(|it| it.place == Place::Mirrored).map(|_| table.name.clone()),
        };
        self.forest.lineage(self.forest.table(published)?).find_map(name)
    }
}
