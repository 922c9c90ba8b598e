//! A table's indexes and constraints: which local one stands for each, and those that the publisher has given up.

use std::rc::Rc;

use itertools::Itertools;

use super::followed::{FollowedObject, FollowedObjects};
use super::planner::{Need, Planner};
use super::{Action, Alteration, Mapping, Overlay, Place, Statement, Step, Task, Timing};
use crate::model::{Definition, Name, Object, ObjectKind, Oid, Table};

/// The local object that does what the published one does. `taken` are the names that stand for others.
pub(super) fn counterpart<'d>(published: &Object, own: &'d Definition, taken: &[&String]) -> Option<&'d Object> {
    let free = own.objects.iter().filter(|it| !taken.contains(&&it.name));
    free.filter(|it| it.stands_for(published)).min_by_key(|it| (it.name != published.name, !it.valid))
}

impl Planner<'_> {
    /// New ones are only noted as due. The worker makes them once apply has passed.
    pub(super) fn follow_objects(&mut self, table: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        if self.request.previews {
            return;
        }
        let Some(published) = &table.definition else {
            if table.version == Some(0) && mapping.objects.is_none() {
                self.advance(mapping, |it| it.objects = Some(FollowedObjects::none()), Action::Remember, Need::Stuck);
            }
            return;
        };
        let seen = mapping.objects.clone();
        let is_bare = published.objects.is_empty() && seen.as_ref().is_none_or(|it| it.objects.is_empty());
        let own = if is_bare { Some(Rc::default()) } else { self.local.server.definition(local) };
        let Some(mut own) = own.filter(|own| !own.is_locked && !published.is_locked) else {
            self.plan.is_incomplete = true;
            return;
        };
        let is_first = seen.is_none();
        let (mut objects, gone): (Vec<_>, Vec<_>) = seen
            .into_iter()
            .flat_map(|seen| seen.objects)
            .partition(|it| published.objects.iter().any(|now| now.oid == it.oid));
        let mut is_whole = true;
        for gone in gone {
            is_whole &= self.follow_gone(table, local, gone, &mut own, &mut objects, mapping);
        }
        let is_usable = |it: &&Object| !it.inherited && (it.valid || it.index().is_none());
        for now in published.objects.iter().filter(is_usable) {
            if objects.iter().all(|it| it.oid != now.oid) {
                let (oid, name, valid) = (now.oid, now.name.clone(), now.valid);
                objects.push(FollowedObject { oid, name, valid, own: None, is_due: !is_first, was_replaced: false });
            }
        }
        for now in &published.objects {
            let Some(at) = objects.iter().position(|it| it.oid == now.oid) else { continue };
            link(&mut objects, at, now, &own);
            let linked = objects[at].own.as_ref().and_then(|name| own.object_named(name));
            if now.inherited && linked.is_none_or(|it| it.inherited) {
                objects.remove(at);
            } else if now.inherited {
                // It stays the table's own here, and the publisher's version no longer shows when it goes.
                (objects[at].is_due, is_whole) = (false, false);
            } else if !self.in_stream() {
                self.follow_object_name(local, now, linked, &mut objects[at]);
            }
        }
        objects.sort_by_key(|it| it.oid);
        let followed = FollowedObjects { version: table.version.filter(|_| is_whole), objects };
        let is_altered = self.local.runs_statements();
        let action = if is_altered { Action::DropConstraint } else { Action::Remember };
        self.advance(mapping, |it| it.objects = Some(followed), action, Need::Nothing);
        if is_altered {
            self.note_unsettled(table.oid, Need::Nothing);
        }
    }

    /// For one whose OID the publisher no longer has. Returns false if it has to be looked at again.
    fn follow_gone(
        &mut self,
        table: &Table,
        local: &Rc<Table>,
        gone: FollowedObject,
        own: &mut Rc<Definition>,
        objects: &mut Vec<FollowedObject>,
        mapping: &mut Mapping,
    ) -> bool {
        let is_taken = |it: &&Object| objects.iter().any(|other| other.own.as_ref() == Some(&it.name));
        let namesake = || own.object_named(&gone.name).filter(|it| (it.restricts() || gone.is_due) && !is_taken(it));
        let linked = gone.own.as_ref().and_then(|name| own.object_named(name)).or_else(namesake);
        // REINDEX CONCURRENTLY and a new column type give an index a new OID.
        let new =
            table.definition.iter().flat_map(|it| &it.objects).filter(|now| objects.iter().all(|it| it.oid != now.oid));
        let same = new.filter(|now| linked.map_or(now.name == gone.name, |own| now.is_like(own)));
        if let Some(now) = same.min_by_key(|now| now.name != gone.name) {
            let was_replaced = !self.in_stream() && linked.is_some_and(|it| it.restricts() && !it.is_primary_key());
            objects.push(FollowedObject { oid: now.oid, was_replaced, ..gone });
            return true;
        }
        self.cancel_build(table);
        // A primary key goes when apply has come to the change of keys.
        let is_dropped =
            |it: &&Object| !it.inherited && !it.is_primary_key() && (it.restricts() || self.request.ddl.is_all());
        let Some(linked) = linked.filter(is_dropped) else { return true };
        if local.identity_index().is_some_and(|key| key.name == linked.name) && !self.allows(Need::Passed, table.oid) {
            objects.push(gone);
            self.plan.is_incomplete = true;
            return false;
        }
        if linked.index().is_some_and(|index| index.unique) {
            drop_foreign_keys(&mut self.local, local, Some(&linked.columns), false, mapping);
        }
        self.local.mention(&local.name);
        let statement = removal(local, linked);
        if !matches!(linked.kind, ObjectKind::Inherits(_)) {
            // Something of the subscriber's own may depend on it. If it then refuses a row, `status` names it.
            self.if_possible(|planner| planner.local.run_as(&local.owner, statement));
            self.local.edit(local.oid, |it| it.unique_indexes.retain(|index| index.name != linked.name));
            // Its successor may have the same name.
            let name = linked.name.clone();
            Rc::make_mut(own).objects.retain(|it| it.name != name);
        }
        true
    }

    fn follow_object_name(
        &mut self,
        local: &Table,
        now: &Object,
        linked: Option<&Object>,
        followed: &mut FollowedObject,
    ) {
        let earlier = std::mem::replace(&mut followed.name, now.name.clone());
        let is_renamed =
            |it: &&Object| earlier != now.name && it.name == earlier && !it.inherited && self.request.ddl.is_all();
        let Some(linked) = linked.filter(is_renamed) else { return };
        let name =
            if now.index().is_some() { self.index_name(&local.name.schema, &now.name) } else { now.name.clone() };
        let statement = match linked.index() {
            Some(_) => Statement::RenameIndex(Name::new(&local.name.schema, &earlier), name.clone()),
            None => Alteration::RenameConstraint(earlier, name.clone()).on(&local.name),
        };
        self.if_possible(|planner| planner.local.run(statement));
        followed.own = Some(name);
    }

    /// The published name, which a table that was set aside gives up. If it stays taken, it gets a number.
    pub(super) fn index_name(&mut self, schema: &str, name: &str) -> String {
        let name = Name::new(schema, name);
        let table = self.local.named(&name).and_then(|index| self.local.server.table_of_index(index));
        let mapping = table.and_then(|table| self.local.mapping_of_local(table));
        let has_left = |it: &Mapping| it.dropped || !it.published && it.place != Place::Mirrored;
        let is_gone = |it: &Mapping| {
            !self.in_stream() && self.request.is_whole && self.request.publisher.table(it.remote_oid).is_none()
        };
        let free = if mapping.is_some_and(|it| has_left(&it) || is_gone(&it)) {
            let aside = self.local.free_name(&name, "_old");
            self.local.claim_name(&aside);
            self.local.run(Statement::RenameIndex(name.clone(), aside.name));
            name
        } else {
            self.local.free_name(&name, "")
        };
        self.local.claim_name(&free);
        free.name
    }

    /// Drops the foreign keys of and to these columns, or all, in a task of its own. The worker makes again those that
    /// the publisher still has.
    pub(super) fn release_foreign_keys(
        &mut self,
        local: &Rc<Table>,
        columns: Option<&[String]>,
        mapping: &mut Mapping,
        need: Need,
    ) {
        let mut released = mapping.clone();
        drop_foreign_keys(&mut self.local, local, columns, true, &mut released);
        if self.local.runs_statements() {
            self.advance(mapping, |it| *it = released, Action::DropConstraint, need);
        }
    }

    /// Older rows that wait for their new values can collide with a row that apply brings, and the fill waits for apply.
    /// The worker makes these indexes again once the table is filled.
    pub(super) fn release_unique_indexes(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        let Timing::Catalog { duplicate_in: Some(name), .. } = self.request.timing else { return };
        let is_stuck = self.request.evidence.filling.contains(&root.oid)
            && self.local.table_named(name).is_some_and(|it| self.local.root(&it).oid == local.oid);
        if !is_stuck || mapping.alterations == 0 || !self.makes_additions() {
            return;
        }
        let keys = local.unique_indexes.iter().filter(|it| it.primary || it.identity).map(|it| &it.name).collect_vec();
        let others = local.unique_indexes.iter().filter(|it| !keys.contains(&&it.name));
        let (columns, mut released) = (others.flat_map(|it| it.columns.clone()).collect_vec(), mapping.clone());
        drop_foreign_keys(&mut self.local, local, Some(&columns), false, &mut released);
        let is_in_the_way = |it: &Object| it.index().is_some_and(|index| index.unique) && !keys.contains(&&it.name);
        release(&mut self.local, local, &mut released, is_in_the_way);
        if self.local.runs_statements() {
            self.advance(mapping, |it| *it = released, Action::DropConstraint, Need::Stuck);
        }
    }

    /// Apply may be stuck on rows that were written while the publisher was without a constraint. Then it goes here too,
    /// and the worker makes it again.
    pub(super) fn release_replaced(&mut self, table: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        let replaced = mapping.objects.iter().flat_map(|it| &it.objects).filter(|it| it.was_replaced).collect_vec();
        if replaced.is_empty() || !self.request.is_whole || self.request.previews || self.unsettled.contains(&table.oid)
        {
            return;
        }
        let names = replaced.into_iter().filter_map(|it| it.own.clone()).collect_vec();
        let (mut next, is_stuck) = (mapping.clone(), self.is_stuck_in_tree_of(table));
        let is_identity = |it: &Object| local.identity_index().is_some_and(|key| key.name == it.name);
        if is_stuck {
            let indexes = local.unique_indexes.iter().filter(|it| names.contains(&it.name) && !it.identity);
            let columns = indexes.flat_map(|it| it.columns.clone()).collect_vec();
            drop_foreign_keys(&mut self.local, local, Some(&columns), false, &mut next);
            release(&mut self.local, local, &mut next, |it| {
                names.contains(&it.name) && it.foreign_key().is_none() && !is_identity(it)
            });
        }
        next.objects.iter_mut().flat_map(|it| &mut it.objects).for_each(|it| it.was_replaced = false);
        let action = if self.local.runs_statements() { Action::DropConstraint } else { Action::Remember };
        self.advance(mapping, |it| *it = next, action, if is_stuck { Need::Stuck } else { Need::Passed });
        if action == Action::DropConstraint {
            self.note_unsettled(table.oid, Need::Stuck);
        }
    }

    fn is_stuck_in_tree_of(&self, table: &Table) -> bool {
        let forest = self.request.publisher;
        let mut met = self.at_stall().iter().filter_map(|met| forest.table(met.oid));
        self.request.evidence.may_break_constraint && met.any(|met| forest.root(met).oid == forest.root(table).oid)
    }

    /// Stops the build for this table, if it has one, and removes what that has made so far.
    pub(super) fn cancel_build(&mut self, table: &Table) {
        if let Some(build) = self.local.server.table_map().build(table.oid) {
            self.local.mention(&build.local.1);
            self.if_possible(|planner| planner.local.run_as(&build.owner, Statement::Stored(build.undo)));
            self.local.push(Step::EndBuild { remote_oid: table.oid });
        }
    }
}

fn removal(table: &Table, object: &Object) -> Statement {
    match object.is_constraint() {
        true => Alteration::DropAnyConstraint(object.name.clone()).on(&table.name),
        false => Statement::DropIndex(Name::new(&table.name.schema, &object.name)),
    }
}

fn link(objects: &mut [FollowedObject], at: usize, now: &Object, own: &Definition) {
    let linked = objects[at].own.as_ref().and_then(|name| own.object_named(name));
    let taken = objects.iter().filter_map(|it| it.own.as_ref()).collect_vec();
    let found = linked.or_else(|| counterpart(now, own, &taken));
    let followed = &mut objects[at];
    followed.is_due |= now.valid && !std::mem::replace(&mut followed.valid, now.valid) && found.is_some();
    // An index that the subscriber has under a name of its own serves, but stays when the publisher's goes.
    let has_its_name =
        |it: &Object| it.name.trim_end_matches(char::is_numeric) == now.name.trim_end_matches(char::is_numeric);
    followed.own = linked.or(found.filter(|it| it.restricts() || has_its_name(it))).map(|it| it.name.clone());
    let is_unfinished =
        |it: &Object| now.valid && !it.valid || now.is_constraint() && !it.is_constraint() && has_its_name(it);
    followed.is_due &= found.is_none_or(is_unfinished);
}

/// Those that we follow and that reference the table, and with `its_own` those that it has. `mapping` is the table's.
fn drop_foreign_keys(
    local: &mut Overlay,
    table: &Rc<Table>,
    columns: Option<&[String]>,
    its_own: bool,
    mapping: &mut Mapping,
) {
    let touches = |names: &[String]| columns.is_none_or(|columns| columns.iter().any(|it| names.contains(it)));
    let referencing = local.server.foreign_keys_to(&[table.oid]).into_iter().map(|(oid, _)| oid);
    for holder in
        referencing.chain(its_own.then_some(table.oid)).unique().filter_map(|oid| local.table(oid)).collect_vec()
    {
        let is_in_the_way = |object: &Object| {
            object.foreign_key().is_some_and(|key| {
                key.table == table.oid && touches(&key.columns)
                    || its_own && holder.oid == table.oid && touches(&object.columns)
            })
        };
        if holder.oid == table.oid {
            release(local, &holder, mapping, is_in_the_way);
        } else if let Some(mut theirs) = local.mapping_of_local(holder.oid) {
            release(local, &holder, &mut theirs, is_in_the_way);
            local.remember(theirs);
        }
    }
}

fn release(local: &mut Overlay, holder: &Table, mapping: &mut Mapping, is_in_the_way: impl Fn(&Object) -> bool) {
    let Some(followed) = mapping.objects.as_mut().filter(|it| it.objects.iter().any(|it| it.own.is_some())) else {
        return;
    };
    let Some(own) = local.server.definition(holder) else { return };
    for object in &mut followed.objects {
        let linked = object.own.as_ref().and_then(|name| own.object_named(name));
        if let Some(linked) = linked.filter(|it| !it.inherited && is_in_the_way(it)) {
            local.mention(&holder.name);
            local.run_as(&holder.owner, removal(holder, linked));
            (object.own, object.is_due) = (None, true);
        }
    }
}

/// PostgreSQL refuses to truncate a table without all that reference it, and does not send a partitioned one in leaf mode.
pub fn before_truncate(mut local: Overlay, truncated: &[Oid]) -> Option<Task> {
    let tables = truncated.iter().filter_map(|&oid| local.table(oid));
    let above = tables.flat_map(|table| local.lineage(&table).map(|it| it.oid).collect_vec()).unique().collect_vec();
    let first = release_references(&mut local, &above, truncated)?;
    local.finish(0, Action::DropConstraint, &first.name, false)
}

/// Drops the foreign keys that we follow to these tables, but for those of the `spared`. Returns a table that has one.
pub(super) fn release_references(local: &mut Overlay, tables: &[Oid], spared: &[Oid]) -> Option<Rc<Table>> {
    let holders =
        local.server.foreign_keys_to(tables).into_iter().map(|(oid, _)| oid).filter(|oid| !spared.contains(oid));
    let holders = holders.unique().filter_map(|oid| local.table(oid)).collect_vec();
    for holder in &holders {
        if let Some(mut mapping) = local.mapping_of_local(holder.oid) {
            release(local, holder, &mut mapping, |it| it.foreign_key().is_some_and(|key| tables.contains(&key.table)));
            local.remember(mapping);
        }
    }
    holders.into_iter().next()
}
