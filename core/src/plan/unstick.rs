//! Rows that are queued for a leaf which came and went between two reads of the catalogs.
//!
//! They are given a stand-in to go into, so no transaction is skipped and no row is thrown away.

use std::rc::Rc;

use super::met::likely_tree;
use super::planner::{Need, Planner};
use super::statement::TableOptions;
use super::{Action, Alteration, Cause, Mapping, OnRemove, Overlay, Place, Step, Task, Timing};
use crate::model::{Bound, Identity, OWN_SCHEMA, Oid, Relation, Table};

impl Planner<'_> {
    pub(super) fn unstick(&mut self) {
        // In root mode, a leaf is announced right after the table that its rows are sent as.
        let mut previous: Option<Rc<Table>> = None;
        for met in self.at_stall() {
            let local = self.local.table_named(&met.name);
            let routed_through = previous.take();
            previous = local.clone().filter(|local| local.is_partitioned() && self.local.is_registered(local));
            let table = self.request.publisher.table(met.oid);
            let is_followed = table.is_some_and(|table| {
                table.parent.is_some() && self.is_published(table) || table.name == met.name && self.is_target(table)
            });
            let is_planned = table.is_some_and(|table| table.name == met.name && self.is_published(table));
            match routed_through.filter(|_| previous.is_none()) {
                Some(target) if !is_followed && !self.has_place(met) => self.catch_routed_rows(met, &target),
                None if !is_planned => self.catch_named_rows(met),
                _ => {}
            }
        }
    }

    pub(super) fn is_stuck_on_unseen_leaf(&self) -> bool {
        let is_gone = |met: &Relation| self.request.publisher.table(met.oid).is_none_or(|it| !self.is_published(it));
        let is_unseen = |met: &Relation| met.name.schema != OWN_SCHEMA && self.local.mapping(met.oid).is_none();
        self.at_stall().iter().any(|met| is_gone(met) && is_unseen(met))
    }

    /// No fill can free apply from the rows of a table that is no longer published.
    pub(super) fn is_stuck_within(&self, top: &Table) -> bool {
        let Timing::Catalog { at_stall, duplicate_in: Some(name), .. } = self.request.timing else { return false };
        let is_within = |table: Rc<Table>| {
            let lineage = || self.local.lineage(&table);
            lineage().any(|table| table.oid == top.oid) && lineage().any(|table| table.name == *name)
        };
        at_stall.iter().filter_map(|met| self.local.table_of(&self.local.mapping(met.oid)?)).any(is_within)
    }

    /// A leaf has none once it, or a level above it, has been detached.
    fn has_place(&self, met: &Relation) -> bool {
        let Some(mapping) = self.local.mapping(met.oid) else { return false };
        let top = self.local.table_of(&mapping).and_then(|it| self.local.mapping_of_local(self.local.root(&it).oid));
        [mapping].into_iter().chain(top).all(|mapping| mapping.place != Place::Detached)
    }

    /// The rows' key is not known, so every level that can have a DEFAULT gets one.
    fn catch_routed_rows(&mut self, met: &Relation, target: &Rc<Table>) {
        for parent in self.local.subtree(target) {
            if parent.takes_default() && !self.local.has_default(&parent) {
                let name = self.local.free_name(&parent.name, "_orphans");
                self.local.create_like(&name, &parent, TableOptions::default());
                self.local.alter(&parent, Alteration::Attach(name.clone(), Bound::Default));
                self.local.note_default(&parent);
                self.local.push(Step::StandIn { table: name });
            }
        }
        self.finish(met.oid, Action::Unstick, &target.name, Need::Stuck);
    }

    /// The local table of that name, if it stands for another of the publisher's, which has been dropped.
    fn predecessor(&self, met: &Relation) -> Option<(Rc<Table>, Mapping)> {
        let local = self.local.table_named(&met.name).filter(|local| self.local.is_registered(local))?;
        let mapping = self.local.mapping_of_local(local.oid)?;
        (mapping.remote_oid != met.oid && self.request.publisher.table(mapping.remote_oid).is_none())
            .then_some((local, mapping))
    }

    fn catch_named_rows(&mut self, met: &Relation) {
        let predecessor = self.predecessor(met);
        if predecessor.is_none() && self.local.named(&met.name).is_some() {
            return;
        }
        let Some(root) = &likely_tree(self.request.publisher, &self.local, met) else { return };
        if let Some((local, mapping)) = predecessor {
            self.local.unregister(&local);
            self.set_aside(&local, mapping);
        }
        self.local.create_like(&met.name, root, TableOptions::default());
        self.give_identity(met, root);
        self.local.push(Step::Register { table: met.name.clone(), copy: false });
        self.local.push(Step::StandIn { table: met.name.clone() });
        if let Some(renamed) = self.request.publisher.table(met.oid).filter(|table| self.is_published(table)) {
            self.local.doubt(renamed, Cause::OtherName);
        }
        self.finish(met.oid, Action::Unstick, &met.name, Need::Stuck);
    }

    fn give_identity(&mut self, met: &Relation, root: &Table) {
        let key = met.columns.iter().filter(|column| column.in_identity);
        let columns: Vec<_> = key.map(|column| column.name.clone()).collect();
        if columns.len() == met.columns.len() {
            self.local.run_as(&root.owner, Alteration::SetIdentity(Identity::Full).on(&met.name));
        } else if !columns.is_empty() {
            let name = Some(self.local.free_name(&met.name, "_orphans_pkey").name);
            self.local.run_as(&root.owner, Alteration::AddKey { name, primary: true, columns }.on(&met.name));
        }
    }
}

/// Takes a stand-in out of use. If it caught rows it is kept, under a name of its own.
pub fn retire_stand_in(mut local: Overlay, table: Oid) -> Option<Task> {
    // One that has been adopted is a partition like any other.
    let table = local.table(table).filter(|table| local.mapping_of_local(table.oid).is_none())?;
    let archived = table.parent.is_some() && local.on_remove(&table) == OnRemove::Keep;
    local.unregister(&table);

    let action = if !local.holds_rows(&table) {
        local.detach(&table);
        // This fails if a row has arrived since the look.
        local.alter(&table, Alteration::RequireEmpty);
        local.drop_table(&table);
        Action::Drop
    } else if archived {
        Action::Keep
    } else if table.parent.is_some() {
        local.detach(&table);
        Action::Detach
    } else {
        local.rename(&table, &local.free_name(&table.name, "_orphans"));
        Action::Keep
    };
    local.finish(0, action, &table.name, false)
}
