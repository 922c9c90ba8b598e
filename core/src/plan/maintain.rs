//! A table that is where it was: its name, registration, keys and truncation.

use std::rc::Rc;

use super::planner::{Need, Planner};
use super::{Action, Cause, FindingKind, Function, Keys, Mapping, Place, Step, Timing, report};
use crate::model::Table;

impl Planner<'_> {
    /// Returns the mapping as the tasks that can run now leave it.
    pub(super) fn maintain(&mut self, table: &Table, mut mapping: Mapping, first_sight: bool) -> Mapping {
        self.report_unsent(table);
        mapping.key.clone_from(&table.key);
        mapping.bound = table.bound.clone().filter(|_| mapping.place == Place::NotMirrored);
        self.local.remember(mapping.clone());
        self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
        self.follow_name(table, &mut mapping);
        self.follow_registration(table, &mut mapping);
        if let Some(local) = self.local.table_of(&mapping).filter(|_| self.is_followed(table, &mapping)) {
            self.follow_objects(table, &local, &mut mapping);
            self.release_replaced(table, &local, &mut mapping);
        }
        match self.local.table_of(&mapping).filter(|_| self.is_followed(table, &mapping)) {
            Some(local) if table.parent.is_none() && local.parent.is_some() => self.report_columns(table, &local),
            Some(local) if table.parent.is_none() => {
                self.follow_columns(table, &local, &mut mapping, first_sight);
                self.follow_root_keys(table, &local, &mut mapping);
                if !self.unsettled.contains(&table.oid) && !self.request.previews {
                    self.release_unique_indexes(table, &local, &mut mapping);
                    self.move_values_aside(table, &local, &mut mapping);
                }
            }
            Some(local) if !table.is_partitioned() && mapping.keys != Keys::of(table) => {
                self.follow_keys(table, &local, &mapping.keys);
                self.advance(&mut mapping, |it| it.keys = Keys::of(table), Action::SetIdentity, Need::Reached);
            }
            _ => {}
        }
        self.follow_truncation(table, &mut mapping);
        if mapping.unchecked && !self.in_stream() {
            // Apply may be stuck on those very rows. A fill frees it, and compares only once it has caught up.
            let is_due = self.allows(Need::Reached, table.oid)
                && self.is_published(table)
                && self.local.table_of(&mapping).is_some_and(|local| self.local.holds_rows(&local));
            if is_due {
                self.local.doubt(table, Cause::EarlierLeaf);
            }
            let need = if is_due { Need::Reached } else { Need::Passed };
            self.advance(&mut mapping, |mapping| mapping.unchecked = false, Action::Remember, need);
        }
        mapping
    }

    fn follow_name(&mut self, table: &Table, mapping: &mut Mapping) {
        let is_target = self.is_target(table);
        let renamed = mapping.name != table.name;
        let follows = |local: &Rc<Table>| {
            local.name != table.name && (is_target || mapping.published && local.name == mapping.name)
        };
        let Some(local) = self.local.table_of(mapping).filter(follows) else {
            if renamed && mapping.published {
                self.advance(mapping, |mapping| mapping.name = table.name.clone(), Action::Remember, Need::Nothing);
            }
            return;
        };
        if !renamed && !self.request.asked {
            let consequence = format!("Changes come for {}, which was renamed here, and will stop apply.", table.name);
            let finding = FindingKind::LeafName.error(&local.name, consequence).sides(&table.name, &local.name);
            return self.report(finding.fix([self.call(Function::Sync)]));
        }
        // Changes under the old name may still be queued, even where apply is stuck further down the tree.
        let need = if self.has_met(table) || !renamed { Need::Nothing } else { Need::Passed };
        match self.take_name(table, local) {
            Ok((_, freeing)) => {
                // Changes that came under the new name went to the table that had it, or were skipped.
                if freeing > Need::Nothing && is_target && !self.in_stream() && !self.as_met.contains_key(&table.oid) {
                    self.local.doubt(table, Cause::OtherName);
                }
                self.advance(mapping, |mapping| mapping.name = table.name.clone(), Action::Rename, need);
            }
            Err(obstacle) if is_target => {
                if self.is_skipped(table) {
                    self.plan.stop = Some((*obstacle).clone());
                }
                self.report(*obstacle);
            }
            Err(_) => self.advance(mapping, |mapping| mapping.name = table.name.clone(), Action::Remember, need),
        }
    }

    fn follow_registration(&mut self, table: &Table, mapping: &mut Mapping) {
        let (published, is_target) = (self.is_published(table), self.is_target(table));
        let local = self.local.table_of(mapping);
        let registered = local.as_ref().is_some_and(|local| self.local.is_registered(local));
        let note = |mapping: &mut Mapping| mapping.published = published;
        match local {
            None if is_target => self.report(report::missing_table(&self.local, self.request.publisher, table)),
            Some(local) if registered && !is_target => {
                self.local.unregister(&local);
                self.advance(mapping, note, Action::Unregister, Need::Passed);
            }
            _ if is_target && !registered || published && !mapping.published => {
                self.receive(table, local.as_ref(), !mapping.published, false);
                let action = if is_target && !registered { Action::Register } else { Action::Remember };
                self.advance(mapping, note, action, Need::Nothing);
            }
            _ if published != mapping.published => self.advance(mapping, note, Action::Remember, Need::Passed),
            _ => {}
        }
    }

    /// PostgreSQL sends the TRUNCATE of a leaf only under its own name.
    pub(super) fn follow_truncation(&mut self, table: &Table, mapping: &mut Mapping) {
        let truncated = self.request.evidence.truncated.contains(&table.oid);
        // A leaf's new file is left for the worker to judge, since only it knows whether events were missed.
        let is_whole_event = table.parent.is_none() && table.definition.is_some();
        let has_new_file = mapping.filenode != table.filenode;
        let has_news = if self.in_stream() { truncated || is_whole_event && has_new_file } else { has_new_file };
        // The next pass has to see a new file beside the columns that may explain it.
        if !has_news || table.parent.is_none() && self.plan.again && self.unsettled.contains(&table.oid) {
            return;
        }
        let forest = self.request.publisher;
        let note = |mapping: &mut Mapping| mapping.filenode = table.filenode;
        let route = forest.route(table).filter(|it| it.target != table.oid && it.actions.truncate && it.actions.delete);
        let target = route.and_then(|route| forest.table(route.target));
        let local = self.local.table_of(mapping);
        let holder = local.clone().or_else(|| self.local.table_named(&target?.name));
        let carried = target.filter(|_| table.logs_rows() && holder.is_some_and(|holder| self.may_lose_rows(&holder)));
        let holder = table.parent.and_then(|parent| self.holder_under(parent));
        match (carried, local, holder) {
            (Some(_), Some(local), _) if self.in_stream() && self.is_applying(&local) => {
                self.local.push(Step::Empty { table: local.name.clone(), owner: local.owner.clone() })
            }
            (Some(_), Some(_), _) if truncated => self.local.doubt(table, Cause::Truncated),
            (Some(_), None, Some(holder)) if self.in_stream() => self.delete_rows(&holder, mapping, Cause::NewFile),
            // The new file of a plain table shows in its membership.
            _ if !matches!(self.request.timing, Timing::Catalog { .. }) || table.parent.is_none() => {}
            // A truncation cannot be told from a rewrite, nor from a while in which it was unlogged and written to.
            (Some(target), None, _) => self.local.doubt(target, Cause::NewFile),
            _ if table.logs_rows() && self.is_published(table) => self.local.doubt(table, Cause::NewFile),
            _ => {}
        }
        let action = if self.local.deletes_rows() { Action::Truncate } else { Action::Remember };
        self.advance(mapping, note, action, Need::Nothing);
    }
}
