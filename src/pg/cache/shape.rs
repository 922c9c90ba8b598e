//! What the plugin's `ddl` lines need of a table, as of any command.

use partrep_core::model::{Identity, Oid};
use partrep_core::wire::output::{CommandId, Include, OutputColumn};
use pgrx::pg_sys;

use super::CatalogSnapshot;
use super::index::{CLASS, COLUMNS, DEFAULTS, SCHEMA};

impl CatalogSnapshot<'_> {
    /// `None` also for the copy that a rewrite makes of a table.
    pub fn own_file(self, table: Oid) -> Option<Oid> {
        self.find(&CLASS, &[table], |row| (row.relrewrite == pg_sys::InvalidOid).then(|| row.relfilenode.into()))?
    }

    /// False for a relation whose row in `pg_class` or `pg_attribute` seems to be gone. Up to 18.6, a block sees that if a
    /// subtransaction has changed the row and aborted, and a part of the transaction that is not yet decoded changes it again.
    pub fn is_whole(self, relation: Oid) -> bool {
        let mut count = 0;
        self.scan(&COLUMNS, &[relation], None, |row| count += i16::from(row.attnum > 0));
        self.find(&CLASS, &[relation], |row| row.relnatts).unwrap_or(0) == count
    }

    /// The stored ones. Their types have no names, and their defaults are node trees.
    pub fn output_columns(self, table: Oid, include: &Include) -> Vec<OutputColumn> {
        let (key, mut columns) = (self.identity_key(table, Identity::Default), Vec::new());
        self.scan(&COLUMNS, &[table], None, |row| {
            if row.attnum > 0 && !row.attisdropped && row.attgenerated as u8 != b'v' {
                let tree = (include.default && row.atthasdef && row.attgenerated == 0).then_some(row.attnum);
                columns.push(OutputColumn {
                    name: self.name(&row.attname),
                    source: 0,
                    number: row.attnum,
                    type_oid: row.atttypid.into(),
                    type_modifier: row.atttypmod,
                    type_name: String::new(),
                    not_null: row.attnotnull,
                    default: tree.and_then(|it| Some(self.default_tree(table, it)?.to_string_lossy().into_owned())),
                    in_primary_key: key.contains(&row.attnum),
                });
            }
        });
        columns.sort_by_key(|column| column.number);
        columns
    }

    fn default_tree(self, table: Oid, number: i16) -> Option<std::ffi::CString> {
        let mut found = None;
        self.scan(&DEFAULTS, &[table], None, |row| {
            if row.adnum == number {
                // SAFETY: that is the column's type.
                found = unsafe { row.node_tree(pg_sys::Anum_pg_attrdef_adbin) };
            }
        });
        found
    }

    /// Not for a generated column.
    pub fn default_sql(self, table: Oid, number: i16) -> Option<String> {
        // SAFETY: a default names no column.
        unsafe { self.deparse(&self.default_tree(table, number)?, None) }
    }

    /// The tables of the schemas that were renamed between two commands. That invalidates none of them.
    pub fn in_renamed_schemas(self, [before, now]: [CommandId; 2]) -> Vec<Oid> {
        let [earlier, later] = [before, now].map(|command| {
            let mut names = rustc_hash::FxHashMap::<Oid, _>::default();
            self.as_of(command)
                .search(&SCHEMA, &mut [], |row| _ = names.insert(row.oid.into(), self.name(&row.nspname)));
            names
        });
        let is_renamed = |schema: Oid| earlier.get(&schema).zip(later.get(&schema)).is_some_and(|(a, b)| a != b);
        if !earlier.keys().copied().any(is_renamed) {
            return Vec::new();
        }
        self.as_of(now).user_tables(|schema, _| is_renamed(schema)).iter().map(|table| table.oid).collect()
    }
}
