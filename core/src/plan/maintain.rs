//! A table that is where it was: its name, registration, keys and truncation.

use std::rc::Rc;

use super::{Action, Need, Op, Planner, Timing};
use crate::follow::{Keys, Record, Work};
use crate::model::Table;
use crate::plan::finding::{Finding, Severity, Side};

impl Planner<'_> {
    /// Returns the record as the tasks that can run now leave it.
    pub(super) fn maintain(&mut self, table: &Table, mut record: Record, first_sight: bool) -> Record {
        self.report_unsent(table);
        self.local.remember(record.clone());
        self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
        self.follow_name(table, &mut record);
        self.follow_registration(table, &mut record);
        match self.local.table_of(&record) {
            Some(local) if table.parent.is_none() && record.published => {
                self.follow_columns(table, &local, &mut record, first_sight)
            }
            Some(local) if !table.is_partitioned() && record.published && record.keys != Keys::of(table) => {
                self.follow_keys(table, &local, &record.keys);
                self.advance(&mut record, |record| record.keys = Keys::of(table), Action::SetIdentity, Need::Reached);
            }
            _ => {}
        }
        self.follow_truncation(table, &mut record);
        if record.unchecked && !self.in_stream() {
            // Apply may be stuck on those very rows. A fill frees it, and compares only once it has caught up.
            let is_due = self.allows(Need::Reached, table.oid)
                && self.is_published(table)
                && self.local.table_of(&record).is_some_and(|local| self.local.server.holds_rows(&local));
            if is_due {
                self.local.queue(table, Work::Fill { delete_extra: false });
            }
            let need = if is_due { Need::Reached } else { Need::Passed };
            self.advance(&mut record, |record| record.unchecked = false, Action::Remember, need);
        }
        record
    }

    /// Ends a task that also changes the record.
    pub(super) fn advance(
        &mut self,
        record: &mut Record,
        change: impl FnOnce(&mut Record),
        action: Action,
        need: Need,
    ) {
        let mut changed = record.clone();
        change(&mut changed);
        self.local.remember(changed.clone());
        let relation = self.local.table_of(&changed).map_or_else(|| changed.name.clone(), |local| local.name.clone());
        if self.finish(record.publisher, action, &relation, need) {
            *record = changed;
        }
    }

    fn follow_name(&mut self, table: &Table, record: &mut Record) {
        let is_target = self.is_target(table);
        let renamed = record.name != table.name;
        let follows = |local: &Rc<Table>| {
            local.name != table.name && (is_target || record.published && local.name == record.name)
        };
        let Some(local) = self.local.table_of(record).filter(follows) else {
            if renamed && record.published {
                self.advance(record, |record| record.name = table.name.clone(), Action::Remember, Need::Nothing);
            }
            return;
        };
        if !renamed && !self.request.asked {
            let consequence = format!("Changes come for {}, which was renamed here, and will stop apply.", table.name);
            let finding =
                Finding::new(Severity::Error, "leaf_name", &local.name, consequence).sides(&table.name, &local.name);
            return self.plan.findings.push(finding.fix(Side::Subscriber, self.fix_by("sync", "")));
        }
        // Changes under the old name may still be queued, even where apply is stuck further down the tree.
        let need = if self.has_met(table) || !renamed { Need::Nothing } else { Need::Passed };
        match self.take_name(table, local) {
            Ok(_) => self.advance(record, |record| record.name = table.name.clone(), Action::Rename, need),
            Err(obstacle) if is_target => {
                if self.local.table_named(&table.name).is_some_and(|namesake| !self.is_registered(&namesake)) {
                    self.plan.stop = Some((*obstacle).clone());
                }
                self.plan.findings.push(*obstacle);
            }
            Err(_) => self.advance(record, |record| record.name = table.name.clone(), Action::Remember, need),
        }
    }

    fn follow_registration(&mut self, table: &Table, record: &mut Record) {
        let (published, is_target) = (self.is_published(table), self.is_target(table));
        let local = self.local.table_of(record);
        let registered = local.as_ref().is_some_and(|local| self.is_registered(local));
        let note = |record: &mut Record| record.published = published;
        match local {
            None if is_target => {
                let finding = self.missing_table(table);
                self.plan.findings.push(finding);
            }
            Some(local) if registered && !is_target => {
                self.local.unregister(&local, self.request.subscription);
                self.advance(record, note, Action::Unregister, Need::Passed);
            }
            _ if is_target && !registered || published && !record.published => {
                self.receive(table, local.as_ref(), !record.published, false);
                let action = if is_target && !registered { Action::Register } else { Action::Remember };
                self.advance(record, note, action, Need::Nothing);
            }
            _ if published != record.published => self.advance(record, note, Action::Remember, Need::Passed),
            _ => {}
        }
    }

    /// PostgreSQL sends the TRUNCATE of a leaf only under its own name.
    pub(super) fn follow_truncation(&mut self, table: &Table, record: &mut Record) {
        let truncated = self.request.evidence.truncated.contains(&table.oid);
        if !truncated && record.filenode == table.filenode {
            return;
        }
        let forest = self.request.publisher;
        let note = |record: &mut Record| record.filenode = table.filenode;
        let route = forest
            .route(table)
            .filter(|route| route.target != table.oid && route.actions.truncate && route.actions.delete);
        let target = route.and_then(|route| forest.table(route.target));
        let local = self.local.table_of(record);
        let holder = local.clone().or_else(|| self.local.table_named(&target?.name));
        let carried = target.filter(|_| table.logs_rows() && holder.is_some_and(|holder| self.may_lose_rows(&holder)));
        // From the catalogs, a truncation cannot be told from a rewrite.
        let unreported =
            matches!(self.request.timing, Timing::Catalog { early, .. } if *early || !table.reports_truncate);
        match (carried, local) {
            (Some(_), Some(local)) if truncated && self.is_applying(&local) => {
                self.local.push(Op::Empty { table: local.name.clone(), owner: local.owner.clone() });
                return self.advance(record, note, Action::Truncate, Need::Nothing);
            }
            (Some(_), Some(_)) if truncated || unreported => {
                self.local.queue(table, Work::Fill { delete_extra: truncated })
            }
            (Some(target), None) if truncated || unreported => {
                self.local.queue(target, Work::Fill { delete_extra: false })
            }
            _ => {}
        }
        self.advance(record, note, Action::Remember, Need::Nothing);
    }
}
