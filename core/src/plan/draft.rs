//! The subscriber as it will be once the tasks so far have run, and the operations of the next task.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;

use super::{Action, Op, Role, Subscriber, Task};
use crate::follow::{Backlog, Record, Work};
use crate::model::{Name, Oid, Registration, Table};
use crate::sql::identifier;

/// Holds a name that a task gives to a relation which has no OID yet.
const UNBORN: Oid = 0;

/// Changes in two layers: those of finished tasks, and those of the task being drafted.
struct Overlay<K, V> {
    kept: HashMap<K, V>,
    drafted: HashMap<K, V>,
}

impl<K: Hash + Eq, V: Clone> Overlay<K, V> {
    fn new() -> Self {
        Self { kept: HashMap::new(), drafted: HashMap::new() }
    }

    fn get(&self, key: &K) -> Option<V> {
        self.drafted.get(key).or_else(|| self.kept.get(key)).cloned()
    }

    fn set(&mut self, key: K, value: V) {
        self.drafted.insert(key, value);
    }

    fn close(&mut self, keep: bool) {
        let drafted = std::mem::take(&mut self.drafted);
        if keep {
            self.kept.extend(drafted);
        }
    }
}

pub struct Draft<'a> {
    pub server: &'a dyn Subscriber,
    ops: Vec<Op>,
    schemas: BTreeSet<String>,
    tables: Overlay<Oid, Option<Rc<Table>>>,
    names: Overlay<Name, Option<Oid>>,
    records: Overlay<Oid, Option<Record>>,
    /// The publisher's OID by the local one.
    claims: Overlay<Oid, Oid>,
    /// Partitioned tables that a task gives a DEFAULT.
    defaults: Overlay<Oid, ()>,
}

impl<'a> Draft<'a> {
    pub fn new(server: &'a dyn Subscriber) -> Self {
        let (tables, names, records, claims) = (Overlay::new(), Overlay::new(), Overlay::new(), Overlay::new());
        Self {
            server,
            ops: Vec::new(),
            schemas: BTreeSet::new(),
            tables,
            names,
            records,
            claims,
            defaults: Overlay::new(),
        }
    }

    /// Ends the task that is being drafted. Unless it is `waiting`, later planning counts on it.
    pub fn finish(&mut self, table: Oid, action: Action, relation: &Name, waiting: bool) -> Option<Task> {
        self.mention(relation);
        let schemas = std::mem::take(&mut self.schemas);
        let ops = self.close(!waiting);
        (!ops.is_empty()).then(|| Task { table, action, relation: relation.clone(), ops, schemas, waiting })
    }

    pub fn discard(&mut self) {
        self.close(false);
    }

    pub fn mention(&mut self, name: &Name) {
        self.schemas.insert(name.schema.clone());
    }

    fn close(&mut self, keep: bool) -> Vec<Op> {
        self.tables.close(keep);
        self.names.close(keep);
        self.records.close(keep);
        self.claims.close(keep);
        self.defaults.close(keep);
        std::mem::take(&mut self.ops)
    }

    pub fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        self.tables.get(&oid).unwrap_or_else(|| self.server.table(oid))
    }

    pub fn named(&self, name: &Name) -> Option<Oid> {
        self.names.get(name).unwrap_or_else(|| self.server.named(name))
    }

    pub fn table_named(&self, name: &Name) -> Option<Rc<Table>> {
        self.table(self.named(name)?)
    }

    pub fn parent(&self, table: &Table) -> Option<Rc<Table>> {
        self.table(table.parent?)
    }

    /// The table, then its ancestors.
    pub fn lineage(&self, table: &Rc<Table>) -> Vec<Rc<Table>> {
        std::iter::successors(Some(table.clone()), |table| self.parent(table)).collect()
    }

    pub fn root(&self, table: &Rc<Table>) -> Rc<Table> {
        self.lineage(table).pop().unwrap_or_else(|| table.clone())
    }

    /// The table and all below it, parents first.
    pub fn subtree(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        let mut found = vec![top.clone()];
        let mut next = 0;
        while let Some(parent) = found.get(next).cloned() {
            if parent.is_partitioned() {
                let partitions = self.server.partitions(&parent).into_iter().filter_map(|child| self.table(child.oid));
                found.extend(partitions.filter(|child| child.parent == Some(parent.oid)));
            }
            next += 1;
        }
        found
    }

    pub fn has_default(&self, parent: &Table) -> bool {
        let is_default = |table: &Rc<Table>| self.table(table.oid).is_some_and(|table| table.is_default());
        self.defaults.get(&parent.oid).is_some() || self.server.partitions(parent).iter().any(is_default)
    }

    pub fn note_default(&mut self, parent: &Table) {
        self.defaults.set(parent.oid, ());
    }

    pub fn record(&self, publisher: Oid) -> Option<Record> {
        self.records.get(&publisher).unwrap_or_else(|| self.server.record(publisher))
    }

    pub fn record_of_local(&self, local: Oid) -> Option<Record> {
        let publisher = self.claims.get(&local).or_else(|| Some(self.server.record_of_local(local)?.publisher))?;
        self.record(publisher).filter(|record| record.local == Some(local))
    }

    pub fn table_of(&self, record: &Record) -> Option<Rc<Table>> {
        self.table(record.local?)
    }

    /// The name with the suffix, and with a number if that is taken.
    pub fn free_name(&self, name: &Name, suffix: &str) -> Name {
        name.first_free(suffix, |candidate| self.named(candidate).is_none())
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    pub fn run_as(&mut self, role: &str, statement: String) {
        self.push(Op::Sql { role: Role::Named(role.to_owned()), statement });
    }

    /// For statements that need rights on a schema, and run no code of a table's owner.
    pub fn run(&mut self, statement: String) {
        self.push(Op::Sql { role: Role::SubscriptionOwner, statement });
    }

    pub fn claim_name(&mut self, name: &Name) {
        self.mention(name);
        self.names.set(name.clone(), Some(UNBORN));
    }

    /// Applies a change to the table as later planning sees it.
    pub fn edit(&mut self, oid: Oid, change: impl FnOnce(&mut Table)) {
        if let Some(mut table) = self.table(oid) {
            change(Rc::make_mut(&mut table));
            self.tables.set(oid, Some(table));
        }
    }

    pub fn ensure_schema(&mut self, schema: &str) {
        if !self.server.has_schema(schema) {
            self.run(format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(schema)));
        }
    }

    pub fn rename(&mut self, table: &Table, to: &Name) {
        let mut now = table.name.clone();
        if now.schema != to.schema {
            self.ensure_schema(&to.schema);
            if self.named(&Name::new(&to.schema, &now.name)).is_some() {
                let spare = self.free_name(&Name::new(&to.schema, &now.name), "_moving");
                self.run(format!("ALTER TABLE {now} RENAME TO {}", identifier(&spare.name)));
                now.name = spare.name;
            }
            // Its indexes go along, and have names of this server's choosing.
            for index in self.server.index_names(table) {
                let there = Name::new(&to.schema, &index);
                if self.named(&there).is_some() {
                    let free = self.free_name(&there, &format!("_{}", table.oid));
                    self.run(format!(
                        "ALTER INDEX {} RENAME TO {}",
                        Name::new(&now.schema, &index),
                        identifier(&free.name)
                    ));
                }
            }
            self.run(format!("ALTER TABLE {now} SET SCHEMA {}", identifier(&to.schema)));
            now.schema.clone_from(&to.schema);
        }
        if now.name != to.name {
            self.run(format!("ALTER TABLE {now} RENAME TO {}", identifier(&to.name)));
        }
        self.names.set(table.name.clone(), None);
        self.names.set(to.clone(), Some(table.oid));
        self.edit(table.oid, |table| table.name = to.clone());
    }

    pub fn detach(&mut self, table: &Table) {
        if let Some(parent) = self.parent(table) {
            self.mention(&parent.name);
            self.mention(&table.name);
            self.run_as(&parent.owner, format!("ALTER TABLE {} DETACH PARTITION {}", parent.name, table.name));
            self.edit(table.oid, |table| (table.parent, table.bound) = (None, None));
        }
    }

    pub fn drop_table(&mut self, table: &Rc<Table>) {
        self.run_as(&table.owner, format!("DROP TABLE {}", table.name));
        for gone in self.subtree(table) {
            self.tables.set(gone.oid, None);
            self.names.set(gone.name.clone(), None);
        }
    }

    pub fn register(&mut self, table: &Table, subscription: Oid, copy: bool) {
        self.push(Op::Register { table: table.name.clone(), copy });
        let state = if copy { 'i' } else { 'r' };
        self.edit(table.oid, |table| table.registrations.push(Registration { subscription, state }));
    }

    /// A table that is still being copied stays: its sync worker holds a slot on the publisher.
    pub fn unregister(&mut self, table: &Table, subscription: Oid) {
        if table.registration(subscription).is_some_and(Registration::is_ready) {
            self.push(Op::Unregister { table: table.name.clone() });
            self.edit(table.oid, |table| table.registrations.retain(|other| other.subscription != subscription));
        }
    }

    /// Stores the record if it says something new.
    pub fn remember(&mut self, record: Record) {
        if self.record(record.publisher).as_ref() != Some(&record) {
            self.store(record, None);
        }
    }

    pub fn store(&mut self, record: Record, made: Option<Name>) {
        if let Some(local) = record.local {
            self.claims.set(local, record.publisher);
        }
        self.records.set(record.publisher, Some(record.clone()));
        self.push(Op::Remember { record: Box::new(record), made });
    }

    pub fn forget(&mut self, publisher: Oid) {
        self.records.set(publisher, None);
        self.push(Op::Forget { publisher });
        self.push(Op::Dequeue { publisher });
    }

    pub fn queue(&mut self, table: &Table, work: Work) {
        self.push(Op::Queue(Backlog { publisher: table.oid, relation: table.name.clone(), work }));
    }
}
