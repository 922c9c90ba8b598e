//! The catalogs and rows of one database, and how a row finds its leaf.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use partrep_core::model::{Bound, Column, Kind, Name, Oid, Table};

use super::bounds::{self, KeySet};

pub const SUPERUSER: &str = "postgres";

/// The error is PostgreSQL's reason for refusing. What was refused may be half done, so the caller rolls back.
pub type Outcome<T = ()> = Result<T, String>;

/// Any index. No table has this OID.
const INDEX: Oid = Oid::MAX;

/// Only the columns that can be a partition key have values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: u32,
    pub a: u32,
    pub b: u32,
}

impl Row {
    pub fn is_among(self, keys: KeySet, column: &str) -> bool {
        let value = match column {
            "id" => self.id % KeySet::BITS,
            "a" => self.a,
            _ => self.b,
        };
        keys >> value & 1 == 1
    }
}

#[derive(Clone)]
pub struct Database {
    pub tables: BTreeMap<Oid, Rc<Table>>,
    /// With the leaf that each is in.
    pub rows: Vec<(Oid, Row)>,
    pub schemas: BTreeSet<String>,
    /// Only the superuser may create tables in these.
    pub closed_schemas: BTreeSet<String>,
    /// The keys that each partition's bound names.
    pub(super) keys: BTreeMap<Oid, KeySet>,
    last_oid: Oid,
}

/// `t` or `schema.t`
pub fn name(text: &str) -> Name {
    let (schema, name) = text.split_once('.').unwrap_or(("public", text));
    Name::new(schema, name)
}

/// The inverse of [`name`].
pub fn short(name: &Name) -> String {
    if name.schema == "public" { name.name.clone() } else { format!("{}.{}", name.schema, name.name) }
}

pub fn key_column(table: &Table) -> &str {
    table.key_columns().next().unwrap_or("b")
}

impl Database {
    pub fn new(last_oid: Oid) -> Self {
        let (tables, rows, closed_schemas, keys) = Default::default();
        Self { tables, rows, schemas: ["public".into(), "pg_temp".into()].into(), closed_schemas, keys, last_oid }
    }

    /// Also serves for file nodes and transaction IDs.
    pub fn next_oid(&mut self) -> Oid {
        self.last_oid += 1;
        self.last_oid
    }

    pub fn transaction(&mut self, body: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let before = self.clone();
        body(self).inspect_err(|_| *self = before)
    }

    pub fn find(&self, name: &Name) -> Outcome<Rc<Table>> {
        let found = self.tables.values().find(|table| table.name == *name);
        found.cloned().ok_or_else(|| format!("relation {name} does not exist"))
    }

    #[track_caller]
    pub fn get(&self, table: &str) -> Rc<Table> {
        self.find(&name(table)).unwrap()
    }

    pub fn has(&self, table: &str) -> bool {
        self.find(&name(table)).is_ok()
    }

    pub fn edit(&mut self, oid: Oid) -> &mut Table {
        Rc::make_mut(self.tables.get_mut(&oid).expect("a table"))
    }

    pub fn table_of_index(&self, index: &Name) -> Option<Oid> {
        let has_index = |table: &&Rc<Table>| {
            table.name.schema == index.schema && table.unique_indexes.iter().any(|it| it.name == index.name)
        };
        self.tables.values().find(has_index).map(|table| table.oid)
    }

    /// Tables and indexes share their names.
    pub fn named(&self, name: &Name) -> Option<Oid> {
        let table = self.tables.values().find(|table| table.name == *name);
        table.map(|table| table.oid).or_else(|| self.table_of_index(name).map(|_| INDEX))
    }

    pub fn children(&self, parent: Oid) -> Vec<Rc<Table>> {
        self.tables.values().filter(|table| table.parent == Some(parent)).cloned().collect()
    }

    /// Parents first.
    pub fn subtree(&self, top: Oid) -> Vec<Oid> {
        [top].into_iter().chain(self.children(top).iter().flat_map(|child| self.subtree(child.oid))).collect()
    }

    /// The table, then its ancestors.
    pub fn lineage(&self, table: Oid) -> impl Iterator<Item = &Rc<Table>> {
        std::iter::successors(self.tables.get(&table), |table| self.tables.get(&table.parent?))
    }

    pub fn root(&self, table: Oid) -> &Rc<Table> {
        self.lineage(table).last().expect("a table")
    }

    pub fn columns(&self, table: Oid) -> Vec<Column> {
        self.root(table).columns.clone()
    }

    /// The keys that a partition with this bound would take.
    pub fn keys_in(&self, parent: Oid, bound: &Bound) -> Outcome<KeySet> {
        match bound {
            Bound::Default => Ok(!self.children(parent).iter().map(|child| self.keys[&child.oid]).sum::<KeySet>()),
            bound => bounds::keys(bound),
        }
    }

    fn partition_for(&self, parent: &Table, row: Row) -> Option<Oid> {
        let children = self.children(parent.oid);
        let by_bound = children.iter().find(|child| row.is_among(self.keys[&child.oid], key_column(parent)));
        by_bound.or_else(|| children.iter().find(|child| child.is_default())).map(|child| child.oid)
    }

    /// Whether the row meets the partition constraint of the table, which includes those of its ancestors.
    pub fn fits(&self, table: Oid, row: Row) -> bool {
        let mut links = self.lineage(table).zip(self.lineage(table).skip(1));
        links.all(|(child, parent)| self.partition_for(parent, row) == Some(child.oid))
    }

    /// Returns the leaf that took the row.
    pub fn insert(&mut self, table: Oid, row: Row) -> Outcome<Oid> {
        let table = self.tables[&table].clone();
        match table.kind {
            _ if !self.fits(table.oid, row) => Err(format!("{row:?} violates the constraint of {}", table.name)),
            Kind::Foreign => Err(format!("cannot insert into foreign table {}", table.name)),
            Kind::Partitioned => {
                let partition = self.partition_for(&table, row);
                self.insert(partition.ok_or_else(|| format!("no partition of {} found for {row:?}", table.name))?, row)
            }
            Kind::Plain => {
                self.rows.push((table.oid, row));
                Ok(table.oid)
            }
        }
    }

    /// Returns the rows.
    pub fn delete(&mut self, top: Oid, condition: impl Fn(Row) -> bool) -> Vec<Row> {
        let leaves = self.subtree(top);
        self.rows.extract_if(.., |(leaf, row)| leaves.contains(leaf) && condition(*row)).map(|it| it.1).collect()
    }

    /// Sorted.
    pub fn rows_in(&self, top: Oid) -> Vec<Row> {
        let leaves = self.subtree(top);
        let mut rows: Vec<_> = self.rows.iter().filter(|(leaf, _)| leaves.contains(leaf)).map(|it| it.1).collect();
        rows.sort();
        rows
    }

    /// Those of every table, sorted.
    pub fn all_rows(&self) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.iter().map(|it| it.1).collect();
        rows.sort();
        rows
    }

    /// The values of column `a` in the table, in the order of their `id`.
    #[track_caller]
    pub fn values(&self, table: &str) -> Vec<u32> {
        self.rows_in(self.get(table).oid).iter().map(|row| row.a).collect()
    }

    /// Every tree on one line, as in `t(t_0 0..10, t_1 10..20); other`.
    pub fn outline(&self) -> String {
        let roots = self.tables.values().filter(|table| table.parent.is_none());
        self.outlines(roots.cloned().collect()).join("; ")
    }

    fn outlines(&self, mut tables: Vec<Rc<Table>>) -> Vec<String> {
        tables.sort_by_key(|table| short(&table.name));
        let outline = |table: &Rc<Table>| {
            let bound = table.bound.as_ref().map(|bound| format!(" {}", bounds::brief(bound))).unwrap_or_default();
            let below = table.is_partitioned().then(|| self.outlines(self.children(table.oid)).join(", "));
            format!("{}{bound}{}", short(&table.name), below.map(|below| format!("({below})")).unwrap_or_default())
        };
        tables.iter().map(outline).collect()
    }
}
