//! A database that logs its changes as pgoutput and the event triggers send them.

use std::collections::{BTreeSet, VecDeque};

use partrep_core::model::message::{Relation, RelationColumn};
use partrep_core::model::{Description, Extras, Forest, Oid, Publication, Table};
use partrep_core::plan::Evidence;

use super::database::{Database, Outcome, Row};

/// One transaction.
pub enum Change {
    /// In root mode the leaf is announced too, after the table that the row is sent as.
    Insert {
        announced: Vec<Relation>,
        row: Row,
    },
    Truncate {
        announced: Vec<Relation>,
    },
    Event {
        changed: Vec<Oid>,
        evidence: Evidence,
        forest: Box<Forest>,
    },
}

pub struct Publisher {
    pub db: Database,
    pub publications: Vec<Publication>,
    pub extras: Extras,
    /// Whether it sends events.
    pub streams: bool,
    /// What is not yet applied.
    pub log: VecDeque<Change>,
    /// Leaves that have held a row.
    used: BTreeSet<Oid>,
    last_id: u32,
}

impl Publisher {
    pub fn new(db: Database, publication: Publication) -> Self {
        let (extras, log, used) = Default::default();
        Self { db, publications: vec![publication], extras, streams: false, log, used, last_id: 0 }
    }

    /// The tables and their ancestors.
    fn describe(&self, tables: impl IntoIterator<Item = Oid>) -> Forest {
        let oids: BTreeSet<_> = tables.into_iter().flat_map(|oid| self.db.lineage(oid)).map(|it| it.oid).collect();
        let table = |oid| Table { reports_truncate: self.streams, ..Table::clone(&self.db.tables[oid]) };
        let description = Description::new(180_000, self.publications.clone(), oids.iter().map(table).collect());
        Forest::new(Description { extras: self.extras.clone(), ..description }).unwrap()
    }

    pub fn everything(&self) -> Forest {
        self.describe(self.db.tables.keys().copied())
    }

    /// What a read of the catalogs gives: the published tables, and those that are asked for.
    pub fn catalogs(&self, also: impl IntoIterator<Item = Oid>) -> Forest {
        let all = self.everything();
        self.describe(all.tables.iter().filter(|table| all.route(table).is_some()).map(|it| it.oid).chain(also))
    }

    /// What a read of the catalogs finds out about the rows.
    pub fn evidence(&self) -> Evidence {
        let unused = || self.db.tables.values().filter(|table| table.logs_rows() && !self.used.contains(&table.oid));
        Evidence {
            complete: unused().map(|table| table.oid).collect(),
            unused_defaults: unused().filter(|table| table.is_default()).filter_map(|table| table.parent).collect(),

            ..Evidence::default()
        }
    }

    /// Runs DDL, and sends one event for all of it.
    pub fn run(&mut self, ddl: impl FnOnce(&mut Database) -> Outcome) -> Outcome {
        let before = self.db.tables.clone();
        self.db.transaction(ddl)?;
        let db = &self.db;
        let is_linked = |oid: &Oid| {
            db.tables.get(oid).is_some_and(|now| now.attached_by != before.get(oid).and_then(|it| it.attached_by))
        };
        let moved: Vec<_> = db.tables.keys().copied().filter(is_linked).flat_map(|oid| db.subtree(oid)).collect();
        let altered = before.keys().chain(db.tables.keys()).filter(|oid| before.get(oid) != db.tables.get(oid));
        let changed: BTreeSet<_> = altered.chain(&moved).copied().collect();
        let left = changed.iter().filter_map(|oid| before.get(oid)?.parent);
        let forest = Box::new(self.describe(changed.iter().copied().chain(left)));
        let is_complete = |oid: &Oid| is_linked(&db.root(*oid).oid) || !self.used.contains(oid);
        let evidence = Evidence { complete: moved.into_iter().filter(is_complete).collect(), ..Evidence::default() };
        if self.streams {
            self.log.push_back(Change::Event { changed: changed.into_iter().collect(), evidence, forest });
        }
        Ok(())
    }

    pub fn insert(&mut self, table: Oid, a: u32, b: u32) -> Outcome {
        self.last_id += 1;
        let row = Row { id: self.last_id, a, b };
        let leaf = self.db.insert(table, row)?;
        self.used.insert(leaf);
        let forest = self.describe([leaf]);
        let table = &self.db.tables[&leaf];
        if let Some(route) = forest.route(table).filter(|_| table.logs_rows()) {
            let mut announced = vec![self.relation(route.target), self.relation(leaf)];
            announced.dedup();
            self.log.push_back(Change::Insert { announced, row });
        }
        Ok(())
    }

    pub fn truncate(&mut self, top: Oid) {
        let (tables, forest) = (self.db.subtree(top), self.everything());
        let mut announced = Vec::new();
        for table in tables.iter().filter_map(|&oid| forest.table(oid)) {
            let Some(route) = forest.route(table) else { continue };
            if forest.is_target(table) && route.actions.truncate {
                announced.push(self.relation(table.oid));
            } else if self.streams && table.logs_rows() && route.target != table.oid {
                let evidence = Evidence { truncated: [table.oid].into(), ..Evidence::default() };
                let forest = Box::new(self.describe([table.oid]));
                self.log.push_back(Change::Event { changed: vec![table.oid], evidence, forest });
            }
        }
        self.log.push_back(Change::Truncate { announced });
        self.db.delete(top, |_| true);
        for leaf in tables.into_iter().filter(|&oid| forest.table(oid).is_some_and(Table::logs_rows)) {
            self.db.edit(leaf).filenode = self.db.next_oid();
        }
    }

    /// The table as a Relation message announces it.
    pub fn relation(&self, oid: Oid) -> Relation {
        let (table, forest) = (&self.db.tables[&oid], self.describe([oid]));
        let (route, key) = (forest.route(table), table.identity_index());
        let sent = self.db.columns(oid).into_iter().filter(|it| route.as_ref().is_some_and(|route| route.sends(it)));
        let in_identity = |name: &String| key.is_some_and(|key| key.columns.contains(name));
        let columns = sent
            .map(|it| RelationColumn {
                in_identity: in_identity(&it.name),
                name: it.name,
                type_id: it.type_id,
                modifier: it.modifier,
            })
            .collect();
        Relation { oid, name: table.name.clone(), identity: table.identity, columns }
    }
}
