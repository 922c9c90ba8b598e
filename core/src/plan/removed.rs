//! A table that the publisher has detached or dropped.

use std::rc::Rc;

use itertools::Itertools;

use super::objects::release_references;
use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, FindingKind, Mapping, OnRemove, Place, Statement, Step, Timing};
use crate::model::Table;

impl Planner<'_> {
    pub(super) fn follow_removal(&mut self, mapping: Mapping) {
        let forest = self.request.publisher;
        let table = forest.table(mapping.remote_oid).filter(|_| !mapping.dropped);
        let is_added = |table: &Table| table.parent.is_some() && forest.route(table).is_some();
        if table.is_some_and(|table| mapping.is_current(table) || is_added(table)) {
            return;
        }
        if !mapping.dropped && mapping.parent.is_some() && mapping.place == Place::NotMirrored {
            return self.follow_unmirrored_removal(mapping);
        }
        let Some(local) = self.local.table_of(&mapping) else {
            self.local.forget(mapping.remote_oid);
            self.finish(mapping.remote_oid, Action::Remember, &mapping.name, Need::Passed);
            return;
        };
        let oid = mapping.remote_oid;
        if mapping.dropped || self.goes_with_parent(&mapping) {
            return;
        }
        if table.is_none() && self.local.is_being_copied(&local) {
            return self.report_endless_copy(&local);
        }
        if self.may_detach(&mapping, &local) {
            // Changes under a table's own name reach it outside the tree too, and may no longer fit inside.
            let wait = match self.local.receives(&local) {
                // Its rows may be on their way again, to an unseen successor or after an unseen TRUNCATE.
                _ if self.is_stuck_on_unseen_leaf() || self.is_stuck_within(&local) => Need::Stuck,
                true if self.is_stuck_on_default_beside(&mapping) => Need::Stuck,
                true => Need::Reached,
                false => Need::Passed,
            };
            let copying = self.take_out(mapping, &local);
            let need = if copying == Need::Copied { copying } else { wait };
            let is_detached = self.finish(oid, Action::Detach, &local.name, need);
            if let Some(mapping) = self.local.mapping(oid).filter(|_| is_detached) {
                self.follow_removal(mapping);
            }
        } else if table.is_none() {
            self.follow_drop(&mapping, &local);
        } else if mapping.parent.is_some() {
            self.local.remember(self.as_removed(mapping, Place::Kept));
            self.finish(oid, Action::Keep, &local.name, Need::Passed);
        }
    }

    /// Its table, if it has one, stays where it is.
    fn follow_unmirrored_removal(&mut self, mapping: Mapping) {
        let (oid, local) = (mapping.remote_oid, self.local.table_of(&mapping));
        let is_dropped = self.request.publisher.table(oid).is_none();
        if let Some(local) = local.as_ref().filter(|local| is_dropped && self.local.is_being_copied(local)) {
            return self.report_endless_copy(local);
        }
        self.follow_removed_rows(&mapping);
        let kept = if local.is_some() { Action::Keep } else { Action::Remember };
        let action = if self.local.deletes_rows() { Action::DeleteRows } else { kept };
        match local {
            Some(_) => self.local.remember(self.as_removed(mapping.clone(), Place::Kept)),
            None => self.local.forget(oid),
        }
        if self.finish(oid, action, &mapping.name, Need::Passed)
            && let Some(kept) = self.local.mapping(oid)
        {
            self.follow_removal(kept);
        }
    }

    /// The DEFAULT here refuses the rows of its range for as long as it is attached.
    fn is_stuck_on_default_beside(&self, mapping: &Mapping) -> bool {
        let forest = self.request.publisher;
        let default = mapping.parent.and_then(|parent| forest.default_of(parent));
        default.is_some_and(|default| forest.subtree(default).into_iter().any(|table| self.has_met(table)))
    }

    /// Whether it was dropped with its parent, whose own task deals with it.
    fn goes_with_parent(&self, mapping: &Mapping) -> bool {
        let dropped = mapping.parent.filter(|&parent| self.request.publisher.table(parent).is_none());
        let parent = dropped.and_then(|parent| self.local.mapping(parent)).filter(|parent| !parent.dropped);
        let local_parent = self.local.table_of(mapping).and_then(|local| local.parent);
        parent.is_some_and(|parent| parent.local.is_some() && parent.local == local_parent)
    }

    /// The publisher has dropped it: it is dropped here too, or no longer receives changes.
    fn follow_drop(&mut self, mapping: &Mapping, local: &Rc<Table>) {
        let mirror =
            mapping.left_tree.is_some_and(|root| self.local.server.table_map().on_remove(root) == OnRemove::Mirror);
        let is_top = mapping.parent.is_none() && mapping.place == Place::Mirrored && mapping.published;
        let sends_deletes = || self.request.publisher.publications.iter().all(|it| it.actions.delete);
        let is_mirrored = mirror && mapping.place == Place::Detached
            || is_top && self.local.on_remove(local) == OnRemove::Mirror && sends_deletes();
        let drop = is_mirrored && local.parent.is_none() && self.is_all_ours(local);
        let mut mapping = mapping.clone();
        if mapping.objects.as_ref().is_some_and(|it| !it.objects.is_empty()) || is_top {
            self.release_foreign_keys(local, None, &mut mapping, Need::Passed);
        }
        if self.local.server.table_map().build(mapping.remote_oid).is_some() {
            self.local.push(Step::EndBuild { remote_oid: mapping.remote_oid });
        }
        let is_dropped = |mapping: &Mapping| self.request.publisher.table(mapping.remote_oid).is_none();
        for table in self.local.subtree(local) {
            let Some(mapping) = self.local.mapping_of_local(table.oid).filter(is_dropped) else { continue };
            self.local.unregister(&table);
            if drop {
                self.local.forget(mapping.remote_oid);
            } else {
                self.local.push(Step::Dequeue { remote_oid: mapping.remote_oid });
                let place = if mapping.place == Place::Detached { Place::Detached } else { Place::Kept };
                self.local.remember(Mapping { dropped: true, published: false, place, ..mapping });
            }
        }
        if drop {
            self.local.drop_table(local);
        }
        let action = match mapping.place {
            _ if drop => Action::Drop,
            Place::Detached | Place::Kept => Action::Remember,
            _ => Action::Keep,
        };
        self.finish(mapping.remote_oid, action, &local.name, Need::Passed);
    }

    /// Whether a partition that the publisher no longer has there may leave the local tree.
    pub(super) fn may_detach(&self, mapping: &Mapping, local: &Rc<Table>) -> bool {
        let forest = self.request.publisher;
        let route = mapping.parent.and_then(|parent| forest.route(forest.table(parent)?));
        matches!(mapping.place, Place::Mirrored | Place::Staged)
            && route.is_some_and(|route| route.actions.delete)
            && self.may_lose_rows(local)
            && self.is_all_ours(local)
    }

    /// Not in an archive, and not where another subscription writes.
    pub(super) fn may_lose_rows(&self, local: &Rc<Table>) -> bool {
        self.local.on_remove(local) != OnRemove::Keep
            && !self.local.lineage(local).any(|table| self.local.is_shared(&table))
    }

    /// Whether everything below it came from this subscription, and left with it.
    fn is_all_ours(&self, top: &Rc<Table>) -> bool {
        let mirrored = |oid| self.local.mapping_of_local(oid).is_some_and(|mapping| mapping.place == Place::Mirrored);
        self.local.subtree(top).iter().all(|it| !self.local.is_shared(it) && (it.oid == top.oid || mirrored(it.oid)))
    }

    /// False during the first copy, whose rows can be newer than the change that is being followed.
    pub(super) fn is_applying(&self, local: &Rc<Table>) -> bool {
        !self.local.lineage(local).chain(self.local.subtree(local)).any(|table| self.local.is_being_copied(&table))
    }

    /// Detaches it. It stays registered, since changes under its name may still be queued.
    pub(super) fn take_out(&mut self, mapping: Mapping, local: &Rc<Table>) -> Need {
        let need = if self.is_applying(local) { Need::Nothing } else { Need::Copied };
        let left_tree = Some(self.local.root(local).oid);
        // Since it left on the publisher, it may have taken rows that were meant for the DEFAULT.
        let forest = self.request.publisher;
        let default = mapping.parent.and_then(|parent| forest.default_of(parent)).filter(|it| forest.is_routed(it));
        let is_late = matches!(self.request.timing, Timing::Catalog { .. });
        if let Some(default) = default.filter(|it| is_late && self.mapping(it).is_some_and(|own| own.is_current(it))) {
            self.local.doubt(default, Cause::LateDetach);
        }
        self.drop_foreign_keys_of_detached(local);
        self.detach_though_referenced(local);
        let mapping = Mapping { left_tree, ..self.as_removed(mapping, Place::Detached) };
        if !mapping.published {
            let below = self.local.subtree(local).into_iter().filter_map(|it| self.local.mapping_of_local(it.oid));
            for Mapping { remote_oid, .. } in below.collect_vec() {
                self.local.push(Step::Dequeue { remote_oid });
            }
        }
        self.local.remember(mapping);
        need
    }

    /// From the catalogs, rows that reference it may have come since it left. The worker makes the foreign keys again.
    fn detach_though_referenced(&mut self, leaving: &Rc<Table>) {
        let above = self.local.lineage(leaving).skip(1).map(|table| table.oid).collect_vec();
        let is_late = matches!(self.request.timing, Timing::Catalog { .. });
        let release = self.steps_of(|planner| _ = is_late.then(|| release_references(&mut planner.local, &above, &[])));
        if release.is_empty() {
            return self.local.detach(leaving);
        }
        let detach = self.steps_of(|planner| planner.local.detach(leaving));
        self.local.push(Step::FirstOf(vec![detach.clone(), [release, detach].concat()]));
    }

    /// A leaf that we have detached keeps its foreign keys, also after the publisher has dropped its own. Its rows would
    /// then keep those that they reference in their tree for ever.
    fn drop_foreign_keys_of_detached(&mut self, leaving: &Rc<Table>) {
        let above = self.local.lineage(leaving).skip(1).map(|table| table.oid).collect_vec();
        for (table, name) in self.local.server.foreign_keys_to(&above) {
            let is_ours =
                self.local.mapping_of_local(table).is_some_and(|it| it.place == Place::Detached && !it.published);
            if let Some(table) = self.local.table(table).filter(|_| is_ours) {
                self.local.mention(&table.name);
                self.local.alter(&table, Alteration::DropConstraint(name));
            }
        }
    }

    /// For a table that has moved into a level which is being made. Its earlier twin is about to lose its
    /// mapping, and would then stay in the tree with a second copy of the rows.
    pub(super) fn take_out_moved(&mut self, table: &Table) -> Need {
        let moved = self.mapping(table).filter(|mapping| !mapping.is_current(table));
        match moved.and_then(|mapping| Some((self.local.table_of(&mapping)?, mapping))) {
            Some((earlier, mapping)) if earlier.parent.is_some() && self.may_detach(&mapping, &earlier) => {
                self.take_out(mapping, &earlier).max(Need::Reached)
            }
            _ => Need::Nothing,
        }
    }

    fn as_removed(&self, mapping: Mapping, place: Place) -> Mapping {
        let table = self.request.publisher.table(mapping.remote_oid);
        let published = table.is_some_and(|table| table.parent.is_none() && self.is_published(table));
        Mapping { place, parent: None, attached_by: None, published, ..mapping }
    }

    fn report_endless_copy(&mut self, local: &Table) {
        let consequence =
            format!("The publisher dropped {} before it was copied, so its copy will fail for ever.", local.name);
        let fix = [Statement::Refresh(self.request.subscription_name.to_owned())];
        self.report(FindingKind::StaleRegistration.warning(&local.name, consequence).fix(fix));
    }
}
