//! The subscriber as it will be once the tasks so far have run, and the steps of the next task.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;

use super::alteration::NewColumn;
use super::{
    Action, Alteration, Cause, Doubt, Mapping, OnRemove, Role, Shared, Statement, Step, Subscriber, Task, Work,
};
use crate::error::Result;
use crate::model::{Bound, Column, Name, Oid, Registration, Table, parents_first};

/// Tables that a fix has yet to make are numbered from here. No user's table has so low an OID.
const PLANNED: std::ops::Range<Oid> = 1..16384;

/// Holds a name that a task gives to a relation which has no OID yet.
const NO_OID_YET: Oid = 0;

/// Changes in two layers: those of finished tasks, and those of the task being planned.
#[derive(Clone, Default)]
struct Layers<K, V> {
    kept: HashMap<K, V>,
    pending: HashMap<K, V>,
}

impl<K: Hash + Eq, V: Clone> Layers<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.pending.get(key).or_else(|| self.kept.get(key)).cloned()
    }

    fn set(&mut self, key: K, value: V) {
        self.pending.insert(key, value);
    }

    fn close(&mut self, keep: bool) {
        let pending = std::mem::take(&mut self.pending);
        if keep {
            self.kept.extend(pending);
        }
    }
}

#[derive(Clone, Default)]
struct Changes {
    tables: Layers<Oid, Option<Rc<Table>>>,
    names: Layers<Name, Option<Oid>>,
    mappings: Layers<Oid, Option<Mapping>>,
    /// The publisher's OID by the local one.
    claims: Layers<Oid, Oid>,
    /// Partitioned tables that a task gives a DEFAULT.
    defaults: Layers<Oid, ()>,
}

#[derive(Clone)]
pub struct Overlay<'a> {
    pub server: &'a dyn Subscriber,
    pub subscription: Oid,
    changes: Changes,
    steps: Vec<Step>,
    schemas: BTreeSet<String>,
    unused_oids: std::ops::Range<Oid>,
}

impl<'a> Overlay<'a> {
    pub fn new(server: &'a dyn Subscriber, subscription: Oid) -> Self {
        let (changes, steps, schemas) = Default::default();
        Self { server, subscription, changes, steps, schemas, unused_oids: PLANNED }
    }

    /// Ends the task that is being planned. Unless it is `waiting`, later planning counts on it.
    pub fn finish(&mut self, table: Oid, action: Action, relation: &Name, waiting: bool) -> Option<Task> {
        self.mention(relation);
        let schemas = std::mem::take(&mut self.schemas);
        let steps = self.close(!waiting);
        (!steps.is_empty()).then(|| Task { table, action, relation: relation.clone(), steps, schemas, waiting })
    }

    /// Keeps the changes so far, and returns their statements for a fix.
    pub fn commit(&mut self) -> Vec<Statement> {
        self.schemas.clear();
        let statement = |step| if let Step::Sql { statement, .. } = step { Some(statement) } else { None };
        self.close(true).into_iter().filter_map(statement).collect()
    }

    /// Whether the task that is being planned deletes rows.
    pub fn deletes_rows(&self) -> bool {
        let deletes = |step: &Step| {
            matches!(step, Step::Empty { .. } | Step::Sql { statement: Statement::DeleteRows { .. }, .. })
        };
        self.steps.iter().any(deletes)
    }

    /// Whether it changes any table or type.
    pub fn runs_statements(&self) -> bool {
        self.steps.iter().any(Step::changes_tables)
    }

    /// Puts other steps in the place of those so far.
    pub fn replace_steps(&mut self, steps: Vec<Step>) -> Vec<Step> {
        std::mem::replace(&mut self.steps, steps)
    }

    pub fn discard(&mut self) {
        self.close(false);
    }

    pub fn mention(&mut self, name: &Name) {
        self.schemas.insert(name.schema.clone());
    }

    fn close(&mut self, keep: bool) -> Vec<Step> {
        self.changes.tables.close(keep);
        self.changes.names.close(keep);
        self.changes.mappings.close(keep);
        self.changes.claims.close(keep);
        self.changes.defaults.close(keep);
        std::mem::take(&mut self.steps)
    }

    pub fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        self.changes.tables.get(&oid).unwrap_or_else(|| self.server.table(oid))
    }

    pub fn named(&self, name: &Name) -> Option<Oid> {
        self.changes.names.get(name).unwrap_or_else(|| self.server.named(name))
    }

    pub fn table_named(&self, name: &Name) -> Option<Rc<Table>> {
        self.table(self.named(name)?)
    }

    pub fn parent(&self, table: &Table) -> Option<Rc<Table>> {
        self.table(table.parent?)
    }

    /// The table, then its ancestors.
    pub fn lineage(&self, table: &Rc<Table>) -> impl Iterator<Item = Rc<Table>> {
        std::iter::successors(Some(table.clone()), |table| self.parent(table))
    }

    pub fn root(&self, table: &Rc<Table>) -> Rc<Table> {
        self.lineage(table).last().unwrap_or_else(|| table.clone())
    }

    pub fn partitions(&self, parent: &Table) -> Vec<Rc<Table>> {
        let exists = parent.is_partitioned() && !Self::is_planned(parent);
        if exists { self.still_in(parent, self.server.partitions(parent)) } else { Vec::new() }
    }

    /// At least the DEFAULT and every partition that overlaps one of the bounds.
    pub fn partitions_near(&self, parent: &Table, bounds: &[&Bound]) -> Result<Vec<Rc<Table>>> {
        let near = if Self::is_planned(parent) { Vec::new() } else { self.server.partitions_near(parent, bounds)? };
        Ok(self.still_in(parent, near))
    }

    fn still_in(&self, parent: &Table, partitions: Vec<Rc<Table>>) -> Vec<Rc<Table>> {
        let now = partitions.into_iter().filter_map(|table| self.changes.tables.get(&table.oid).unwrap_or(Some(table)));
        now.filter(|table| table.parent == Some(parent.oid)).collect()
    }

    /// The table and all below it, parents first.
    pub fn subtree(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        parents_first(top.clone(), |parent| self.partitions(parent))
    }

    pub fn leaves(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        self.subtree(top).into_iter().filter(|table| !table.is_partitioned()).collect()
    }

    /// Only a root lists them, so they come from the tree that the table is in now.
    pub fn columns(&self, table: &Table) -> Vec<Column> {
        let stored = |oid| if PLANNED.contains(&oid) { self.table(oid) } else { self.server.table(oid) };
        let root = std::iter::successors(stored(table.oid), |table| stored(table.parent?)).last();
        root.map(|root| root.columns.clone()).unwrap_or_default()
    }

    /// The names of the columns that a row is moved with.
    pub fn writable_columns(&self, table: &Table) -> Vec<String> {
        self.columns(table).into_iter().filter(|column| !column.generated).map(|column| column.name).collect()
    }

    /// A published column with this server's name for its type, if it has that type.
    pub fn new_column(&self, column: &Column) -> Option<NewColumn> {
        let (name, type_name) = (column.name.clone(), self.server.type_name(&column.type_name)?);
        let collation = column.collation.clone().filter(|name| self.server.has_collation(name));
        Some(NewColumn { name, type_name, collation, generation: None })
    }

    /// Numbers that sort as the values do. A planned table has no bound to compare with, so any order serves.
    pub fn rank(&self, parent: &Table, part: usize, values: &[&str]) -> Result<Vec<u32>> {
        if Self::is_planned(parent) {
            Ok((0..).take(values.len()).collect())
        } else {
            self.server.rank(parent, part, values)
        }
    }

    pub fn holds_rows(&self, table: &Table) -> bool {
        !Self::is_planned(table) && self.server.table(table.oid).is_some_and(|table| self.server.holds_rows(&table))
    }

    pub fn is_registered(&self, table: &Table) -> bool {
        table.registration(self.subscription).is_some()
    }

    /// Whether the table or one below it is registered.
    pub fn receives(&self, top: &Rc<Table>) -> bool {
        self.subtree(top).iter().any(|table| self.is_registered(table))
    }

    /// Whether PostgreSQL has yet to finish its first copy of the table.
    pub fn is_being_copied(&self, table: &Table) -> bool {
        table.registration(self.subscription).is_some_and(|own| !own.is_ready())
    }

    /// Whether another subscription writes to it.
    pub fn is_shared(&self, table: &Table) -> bool {
        table.registrations.iter().any(|other| other.subscription != self.subscription)
    }

    pub fn on_remove(&self, table: &Rc<Table>) -> OnRemove {
        self.server.table_map().on_remove(self.root(table).oid)
    }

    pub fn default_of(&self, parent: &Table) -> Option<Rc<Table>> {
        self.partitions(parent).into_iter().find(|table| table.is_default())
    }

    /// Counts one that a task makes.
    pub fn has_default(&self, parent: &Table) -> bool {
        self.changes.defaults.get(&parent.oid).is_some() || self.default_of(parent).is_some()
    }

    pub fn note_default(&mut self, parent: &Table) {
        self.changes.defaults.set(parent.oid, ());
    }

    pub fn mapping(&self, remote_oid: Oid) -> Option<Mapping> {
        self.changes.mappings.get(&remote_oid).unwrap_or_else(|| self.server.table_map().mapping(remote_oid))
    }

    pub fn mapping_of_local(&self, local: Oid) -> Option<Mapping> {
        let stored = || Some(self.server.table_map().mapping_of_local(local)?.remote_oid);
        let remote_oid = self.changes.claims.get(&local).or_else(stored)?;
        self.mapping(remote_oid).filter(|mapping| mapping.local == Some(local))
    }

    pub fn table_of(&self, mapping: &Mapping) -> Option<Rc<Table>> {
        self.table(mapping.local?)
    }

    /// The name with the suffix, and with a number if that is taken.
    pub fn free_name(&self, name: &Name, suffix: &str) -> Name {
        name.first_free(suffix, |candidate| self.named(candidate).is_none())
    }

    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn run_as(&mut self, role: &str, statement: Statement) {
        self.push(Step::Sql { role: Role::Named(role.to_owned()), statement });
    }

    /// As a role that is lent the right to create in the schema, if it lacks that.
    pub fn run_with_schema(&mut self, role: &str, schema: &str, statement: Statement) {
        let lend = |lend| Statement::LendCreate { schema: schema.to_owned(), role: role.to_owned(), lend };
        if self.server.may_create(role, schema) {
            return self.run_as(role, statement);
        }
        self.run(lend(true));
        self.run_as(role, statement);
        self.run(lend(false));
    }

    /// As the table's owner.
    pub fn alter(&mut self, table: &Table, alteration: Alteration) {
        self.run_as(&table.owner, alteration.on(&table.name));
    }

    /// For statements that need rights on a schema, and run no code of a table's owner.
    pub fn run(&mut self, statement: Statement) {
        self.push(Step::Sql { role: Role::SubscriptionOwner, statement });
    }

    /// For the name of an index that the task drops.
    pub fn free(&mut self, name: &Name) {
        self.changes.names.set(name.clone(), None);
    }

    pub fn claim_name(&mut self, name: &Name) {
        self.mention(name);
        self.changes.names.set(name.clone(), Some(NO_OID_YET));
    }

    /// Adds an empty table that a fix will make. Returns false if there are too many.
    pub fn add_planned(&mut self, table: Table) -> bool {
        let Some(oid) = self.unused_oids.next() else { return false };
        self.changes.names.set(table.name.clone(), Some(oid));
        self.changes.tables.set(oid, Some(Rc::new(Table { oid, ..table })));
        true
    }

    pub fn is_planned(table: &Table) -> bool {
        PLANNED.contains(&table.oid)
    }

    /// Applies a change to the table as later planning sees it.
    pub fn edit(&mut self, oid: Oid, change: impl FnOnce(&mut Table)) {
        if let Some(mut table) = self.table(oid) {
            change(Rc::make_mut(&mut table));
            self.changes.tables.set(oid, Some(table));
        }
    }

    pub fn ensure_schema(&mut self, schema: &str) {
        if !self.server.has_schema(schema) {
            self.run(Statement::CreateSchema(schema.to_owned()));
        }
    }

    pub fn rename(&mut self, table: &Table, to: &Name) {
        let mut now = table.name.clone();
        if now.schema != to.schema {
            self.ensure_schema(&to.schema);
            if self.named(&Name::new(&to.schema, &now.name)).is_some() {
                let spare = self.free_name(&Name::new(&to.schema, &now.name), "_moving");
                self.run(Alteration::Rename(spare.name.clone()).on(&now));
                now.name = spare.name;
            }
            // Its indexes go along, and have names of this server's choosing.
            for index in self.server.index_names(table) {
                let there = Name::new(&to.schema, &index);
                if self.named(&there).is_some() {
                    let free = self.free_name(&there, &format!("_{}", table.oid));
                    self.run(Statement::RenameIndex(Name::new(&now.schema, &index), free.name));
                }
            }
            self.run(Alteration::SetSchema(to.schema.clone()).on(&now));
            now.schema.clone_from(&to.schema);
        }
        if now.name != to.name {
            self.run(Alteration::Rename(to.name.clone()).on(&now));
        }
        self.note_name(table, to);
    }

    /// For a table that another statement renames.
    pub fn note_name(&mut self, table: &Table, to: &Name) {
        if self.named(&table.name) == Some(table.oid) {
            self.changes.names.set(table.name.clone(), None);
        }
        self.changes.names.set(to.clone(), Some(table.oid));
        self.edit(table.oid, |table| table.name = to.clone());
    }

    /// Frees the table's name, and returns its new one.
    pub fn set_aside(&mut self, table: &Table) -> Name {
        let aside = self.free_name(&table.name, "_old");
        self.rename(table, &aside);
        aside
    }

    pub fn detach(&mut self, table: &Table) {
        if let Some(parent) = self.parent(table) {
            self.mention(&parent.name);
            self.mention(&table.name);
            self.alter(&parent, Alteration::Detach(table.name.clone()));
            self.edit(table.oid, |table| (table.parent, table.bound) = (None, None));
        }
    }

    pub fn drop_table(&mut self, table: &Rc<Table>) {
        self.run_as(&table.owner, Statement::DropTable(table.name.clone()));
        for gone in self.subtree(table) {
            self.changes.tables.set(gone.oid, None);
            self.changes.names.set(gone.name.clone(), None);
        }
    }

    pub fn register(&mut self, table: &Table, copy: bool) {
        self.push(Step::Register { table: table.name.clone(), copy });
        let (subscription, state) = (self.subscription, if copy { 'i' } else { 'r' });
        self.edit(table.oid, |table| table.registrations.push(Registration { subscription, state }));
    }

    /// A table that is still being copied stays: its sync worker holds a slot on the publisher.
    pub fn unregister(&mut self, table: &Table) {
        let subscription = self.subscription;
        if table.registration(subscription).is_some_and(Registration::is_ready) {
            self.push(Step::Unregister { table: table.name.clone() });
            self.edit(table.oid, |table| table.registrations.retain(|other| other.subscription != subscription));
        }
    }

    /// Stores the mapping if it says something new.
    pub fn remember(&mut self, mapping: Mapping) {
        if self.mapping(mapping.remote_oid).as_ref() != Some(&mapping) {
            self.store(mapping, None);
        }
    }

    pub fn store(&mut self, mapping: Mapping, made: Option<Name>) {
        if let Some(local) = mapping.local {
            self.changes.claims.set(local, mapping.remote_oid);
        }
        self.changes.mappings.set(mapping.remote_oid, Some(mapping.clone()));
        self.push(Step::Remember { mapping: Box::new(mapping), made });
    }

    /// Stores it if it says something new.
    pub fn remember_shared(&mut self, shared: Shared) {
        if self.server.table_map().shared(shared.identity().0).as_ref() != Some(&shared) {
            self.store_shared(shared);
        }
    }

    pub fn store_shared(&mut self, shared: Shared) {
        self.push(Step::RememberShared(Box::new(shared)));
    }

    pub fn forget(&mut self, remote_oid: Oid) {
        self.changes.mappings.set(remote_oid, None);
        self.push(Step::Forget { remote_oid });
        self.push(Step::Dequeue { remote_oid });
    }

    pub fn doubt(&mut self, table: &Table, cause: Cause) {
        self.leave(table, cause, cause.work());
    }

    /// A doubt with other work than its cause has by itself.
    pub fn leave(&mut self, table: &Table, cause: Cause, work: Work) {
        self.push(Step::Queue(Doubt { work, ..Doubt::new(table.oid, &table.name, cause) }));
    }
}
