//! Partition keys and bounds.

use partrep_core::model::{Key, KeyPart, Oid, Strategy};
use pgrx::pg_sys;
use rustc_hash::FxHashMap;

use super::CatalogSnapshot;
use super::index::{CLASS, PARTITION_KEY};
use super::table::name_of;
use crate::pg::sys::server;

impl CatalogSnapshot<'_> {
    /// As `pg_get_expr` prints them.
    pub fn bounds(self, partitions: &[Oid]) -> FxHashMap<Oid, String> {
        let mut found = FxHashMap::default();
        self.scan(&CLASS, partitions, None, |row| {
            // SAFETY: the column is a node tree, and names no column.
            let bound =
                unsafe { row.node_tree(pg_sys::Anum_pg_class_relpartbound).and_then(|it| self.deparse(&it, None)) };
            found.extend(bound.map(|bound| (row.oid.to_u32(), bound)));
        });
        found
    }

    /// Without collations and operator classes. `None` unless the table is partitioned.
    pub fn key(self, table: Oid) -> Option<Key> {
        self.find(&PARTITION_KEY, &[table], |row| {
            let strategy = Strategy::from_repr(row.partstrat as u8)?;
            // SAFETY: these are the types of the two columns, and the tree is this table's.
            let (numbers, expressions) = unsafe {
                let tree = row.node_tree(server::Anum_pg_partitioned_table_partexprs);
                let numbers = row.numbers(server::Anum_pg_partitioned_table_partattrs);
                (numbers.unwrap_or_default(), tree.and_then(|tree| self.deparse(&tree, Some(table))))
            };
            let columns = self.columns(table);
            let part = |number| KeyPart { column: name_of(&columns, number), ..KeyPart::default() };
            Some(Key { strategy, parts: numbers.into_iter().map(part).collect(), expressions })
        })?
    }
}
