//! The tables as apply knows them, and the Relation messages that keep their names right.
//!
//! Apply goes by names. A running sender does not announce the new name of a root whose leaves it has announced, nor
//! before 16 that of a schema. So we do, in the transaction that renames the table. Until that commits, the other
//! transactions need the old name.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::model::{Name, Oid};

/// A change to a table that is not yet committed, and may have renamed it.
struct Pending {
    top: u32,
    subtransaction: u32,
    table: Oid,
    /// `None` if apply did not know the table.
    before: Option<Name>,
    after: Name,
}

#[derive(Default)]
pub struct Announced {
    /// The name of each table, and what its last Relation message has after the name.
    pub tables: FxHashMap<Oid, (Name, Vec<u8>)>,
    pending: Vec<Pending>,
}

impl Announced {
    /// Returns whether apply knows the table by another name. `within` is the top transaction and the subtransaction, unless
    /// it is known to commit.
    pub fn rename(&mut self, table: Oid, name: &Name, within: Option<(u32, u32)>) -> bool {
        let before = self.tables.get_mut(&table).map(|(known, _)| std::mem::replace(known, name.clone()));
        let is_renamed = before.as_ref().is_some_and(|before| before != name);
        if let Some((top, subtransaction)) = within.filter(|_| is_renamed || before.is_none()) {
            self.pending.push(Pending { top, subtransaction, table, before, after: name.clone() });
        }
        is_renamed
    }

    /// At the start of a block. Returns the tables that its transaction may have renamed.
    pub fn resume(&mut self, top: u32) -> Vec<Oid> {
        let last = self.pending.iter().rev().filter(|it| it.top == top).unique_by(|it| it.table);
        self.set_names(last.map(|it| (it.table, it.after.clone())).collect())
    }

    /// After a block or a prepare. Returns the tables that apply is to know by their committed names again.
    pub fn suspend(&mut self, top: u32) -> Vec<Oid> {
        let first = self.pending.iter().filter(|it| it.top == top).unique_by(|it| it.table);
        let names = first.filter_map(|it| Some((it.table, it.before.clone()?))).collect();
        self.set_names(names)
    }

    /// Returns the tables that apply is to know by new names.
    pub fn commit(&mut self, top: u32) -> Vec<Oid> {
        let tables = self.resume(top);
        self.pending.retain(|it| it.top != top);
        tables
    }

    /// Returns whether apply has first learnt of a table under a name that may have gone with this.
    pub fn roll_back(&mut self, top: u32, subtransaction: u32) -> bool {
        let mut is_undone = top == subtransaction;
        let undone = self.pending.extract_if(.., |it| {
            is_undone |= it.top == top && it.subtransaction == subtransaction;
            is_undone && it.top == top
        });
        undone.filter(|it| it.before.is_none() && self.tables.contains_key(&it.table)).count() > 0
    }

    fn set_names(&mut self, names: Vec<(Oid, Name)>) -> Vec<Oid> {
        let set = |(table, name)| self.tables.get_mut(&table).map(|known| (known.0 = name, table).1);
        names.into_iter().filter_map(set).collect()
    }
}
