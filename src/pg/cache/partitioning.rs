//! Partition keys and bounds, as text.

use std::collections::HashMap;

use partrep_core::model::{Key, KeyPart, Oid, Strategy};
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use super::class::attribute;
use super::expression;
use super::many::{CLASS_BY_OID, ClassRow};
use super::row::{Row, cached, scan};
use crate::pg::sys::server;

/// As `pg_get_expr` prints them.
pub fn bounds(partitions: &[Oid]) -> HashMap<Oid, String> {
    let mut found = HashMap::new();
    scan(CLASS_BY_OID, partitions, |row: &ClassRow| {
        // SAFETY: the column is a node tree, and names no column.
        let bound = unsafe { row.text(pg_sys::Anum_pg_class_relpartbound).and_then(|tree| expression::sql(&tree, 0)) };
        found.extend(bound.map(|bound| (row.oid.to_u32(), bound)));
    });
    found
}

/// Without collations and operator classes.
fn key(table: Oid) -> Option<Key> {
    let read = |row: &Row<server::FormData_pg_partitioned_table>| {
        let strategy = match row.partstrat as u8 {
            b'r' => Strategy::Range,
            b'l' => Strategy::List,
            _ => Strategy::Hash,
        };
        // SAFETY: these are the types of the two columns, and the tree is this table's.
        let (numbers, expressions) = unsafe {
            let tree = row.text(server::Anum_pg_partitioned_table_partexprs);
            let numbers = row.numbers(server::Anum_pg_partitioned_table_partattrs);
            (numbers.unwrap_or_default(), tree.and_then(|tree| expression::sql(&tree, table)))
        };
        let part =
            |number| KeyPart { column: attribute(table, number).map(|column| column.name), ..KeyPart::default() };
        Key { strategy, parts: numbers.into_iter().map(part).collect(), expressions }
    };
    // SAFETY: this cache holds `pg_partitioned_table` by OID.
    unsafe { cached(SysCacheIdentifier::PARTRELID, [table.into(), Datum::null()], read) }
}

/// Such as `RANGE (id)`. `None` unless the table is partitioned.
pub fn key_text(table: Oid) -> Option<String> {
    key(table).map(|key| key.to_string())
}

pub fn key_expressions(table: Oid) -> Option<String> {
    key(table)?.expressions
}
