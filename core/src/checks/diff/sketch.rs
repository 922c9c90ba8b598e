//! The subscriber's trees in memory, as the fixes so far would leave them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::error::Result;
use crate::follow::{OnRemove, Record};
use crate::model::{Bound, Column, Key, Name, Oid, Table};
use crate::plan::{Subscriber, Template};

/// Tables that a fix has yet to make are numbered from here. No user's table has so low an OID.
const IMAGINED: std::ops::Range<Oid> = 1..16384;

pub struct Sketch<'a> {
    server: &'a dyn Subscriber,
    tables: BTreeMap<Oid, Rc<Table>>,
    children: HashMap<Oid, Vec<Oid>>,
    /// `None` for a name that a fix gives up.
    names: HashMap<Name, Option<Oid>>,
    unused: std::ops::Range<Oid>,
}

impl<'a> Sketch<'a> {
    pub fn new(server: &'a dyn Subscriber, tables: Vec<Table>) -> Self {
        let (children, names) = (HashMap::new(), HashMap::with_capacity(tables.len()));
        let mut sketch = Self { server, tables: BTreeMap::new(), children, names, unused: IMAGINED };
        tables.into_iter().for_each(|table| sketch.add(table));
        sketch
    }

    fn add(&mut self, table: Table) {
        if let Some(parent) = table.parent {
            self.children.entry(parent).or_default().push(table.oid);
        }
        self.names.insert(table.name.clone(), Some(table.oid));
        self.tables.insert(table.oid, Rc::new(table));
    }

    /// Adds an empty table that the server does not have. Returns false if there are too many.
    pub fn imagine(&mut self, table: Table) -> bool {
        self.unused.next().map(|oid| self.add(Table { oid, ..table })).is_some()
    }

    pub fn is_imagined(table: &Table) -> bool {
        IMAGINED.contains(&table.oid)
    }

    pub fn edit(&mut self, oid: Oid, change: impl FnOnce(&mut Table)) {
        if let Some(table) = self.tables.get_mut(&oid) {
            change(Rc::make_mut(table));
        }
    }

    pub fn rename(&mut self, table: &Table, to: &Name) {
        if self.names.get(&table.name) == Some(&Some(table.oid)) {
            self.names.insert(table.name.clone(), None);
        }
        self.names.insert(to.clone(), Some(table.oid));
        self.edit(table.oid, |table| table.name = to.clone());
    }

    /// The name with the suffix, and with a number if that is taken.
    pub fn free_name(&self, name: &Name, suffix: &str) -> Name {
        name.first_free(suffix, |candidate| self.named(candidate).is_none())
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables.values()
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

    /// The table and all below it, parents first.
    pub fn subtree(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        let mut found = vec![top.clone()];
        let mut next = 0;
        while let Some(parent) = found.get(next).cloned() {
            found.extend(self.partitions(&parent));
            next += 1;
        }
        found
    }

    pub fn leaves(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        self.subtree(top).into_iter().filter(|table| !table.is_partitioned()).collect()
    }

    pub fn default_of(&self, parent: &Table) -> Option<Rc<Table>> {
        self.partitions(parent).into_iter().find(|table| table.is_default())
    }
}

impl Subscriber for Sketch<'_> {
    fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        self.tables.get(&oid).cloned().or_else(|| self.server.table(oid))
    }

    fn named(&self, name: &Name) -> Option<Oid> {
        self.names.get(name).copied().unwrap_or_else(|| self.server.named(name))
    }

    fn columns(&self, table: &Table) -> Rc<[Column]> {
        self.table(table.oid).map(|table| self.root(&table).columns.as_slice().into()).unwrap_or_default()
    }

    fn partitions(&self, parent: &Table) -> Vec<Rc<Table>> {
        let children = self.children.get(&parent.oid).into_iter().flatten().filter_map(|oid| self.tables.get(oid));
        children.filter(|child| child.parent == Some(parent.oid)).cloned().collect()
    }

    fn partitions_near(&self, parent: &Table, _: &[&Bound]) -> Result<Vec<Rc<Table>>> {
        Ok(self.partitions(parent))
    }

    fn rank(&self, parent: &Table, part: usize, values: &[&str]) -> Result<Vec<u32>> {
        // With no local bound to compare with, any order serves.
        if Self::is_imagined(parent) {
            Ok((0..).take(values.len()).collect())
        } else {
            self.server.rank(parent, part, values)
        }
    }

    fn holds_rows(&self, table: &Table) -> bool {
        !Self::is_imagined(table) && self.server.holds_rows(table)
    }

    fn stranded_rows(&self, parent: &Table, default: &Table, bound: &Bound) -> Option<String> {
        self.server.stranded_rows(parent, default, bound)
    }

    fn key_definition(&self, root: &Table, key: &Key) -> Option<String> {
        self.server.key_definition(root, key)
    }

    fn type_name(&self, published: &str) -> Option<String> {
        self.server.type_name(published)
    }

    fn has_schema(&self, schema: &str) -> bool {
        self.server.has_schema(schema)
    }

    fn may_create(&self, role: &str, schema: &str) -> bool {
        self.server.may_create(role, schema)
    }

    fn index_names(&self, table: &Table) -> Vec<String> {
        self.server.index_names(table)
    }

    fn template(&self, root: &Table) -> Option<Template> {
        self.server.template(root)
    }

    fn allow_cancel(&self) {
        self.server.allow_cancel();
    }

    fn on_remove(&self, root: Oid) -> OnRemove {
        self.server.on_remove(root)
    }

    fn record(&self, publisher: Oid) -> Option<Record> {
        self.server.record(publisher)
    }

    fn record_of_local(&self, local: Oid) -> Option<Record> {
        self.server.record_of_local(local)
    }
}
