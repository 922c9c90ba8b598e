//! Many tables at once, with one scan of each catalog.

use std::collections::BTreeMap;

use partrep_core::model::Oid;
use partrep_core::model::resolve::Attribute;
use pgrx::pg_sys;

use super::class::{Class, read_attribute, schema_name};
use super::row::{By, Row, scan, scan_all};
use crate::pg::sys::server;

pub(super) type ClassRow = Row<pg_sys::FormData_pg_class>;

pub(super) const CLASS_BY_OID: By = By::new(pg_sys::ClassOidIndexId, pg_sys::Anum_pg_class_oid);
pub(super) const INDEX_BY_TABLE: By = By::new(pg_sys::IndexIndrelidIndexId, pg_sys::Anum_pg_index_indrelid);

#[derive(Default)]
struct Classes {
    found: Vec<Class>,
    schemas: BTreeMap<Oid, Option<String>>,
}

impl Classes {
    fn add(&mut self, row: &ClassRow) {
        let schema = |oid| self.schemas.entry(oid).or_insert_with(|| schema_name(oid)).clone();
        self.found.extend(Class::read(row, schema));
    }
}

/// Those that exist and are tables.
pub fn classes(oids: &[Oid]) -> Vec<Class> {
    let mut classes = Classes::default();
    scan(CLASS_BY_OID, oids, |row| classes.add(row));
    classes.found
}

/// The users' tables that are not temporary, as chosen by their schema and by whether they are partitions.
pub fn user_classes(wanted: impl Fn(Oid, bool) -> bool) -> Vec<Class> {
    let mut classes = Classes::default();
    scan_all(|row: &ClassRow| {
        let lasting = row.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP;
        let users = row.oid.to_u32() >= pg_sys::FirstNormalObjectId;
        if lasting && users && wanted(row.relnamespace.into(), row.relispartition) {
            classes.add(row);
        }
    });
    classes.found
}

/// A row of `pg_inherits`.
#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub child: Oid,
    pub parent: Oid,
    pub detach_pending: bool,
}

fn edges(by: By, oids: &[Oid]) -> Vec<Edge> {
    let mut edges = Vec::new();
    scan(by, oids, |row: &Row<server::FormData_pg_inherits>| {
        let (child, parent) = (row.inhrelid.into(), row.inhparent.into());
        edges.push(Edge { child, parent, detach_pending: row.inhdetachpending });
    });
    edges
}

pub fn parents(children: &[Oid]) -> Vec<Edge> {
    edges(By::new(server::InheritsRelidSeqnoIndexId, server::Anum_pg_inherits_inhrelid), children)
}

pub fn children(parents: &[Oid]) -> Vec<Edge> {
    edges(By::new(server::InheritsParentIndexId, server::Anum_pg_inherits_inhparent), parents)
}

/// Visits the tables' columns, dropped ones too.
pub fn each_attribute(tables: &[Oid], mut visit: impl FnMut(Oid, Attribute)) {
    let by = By::new(pg_sys::AttributeRelidNumIndexId, pg_sys::Anum_pg_attribute_attrelid);
    let by = By { positive: Some(pg_sys::Anum_pg_attribute_attnum), ..by };
    scan(by, tables, |row: &Row<pg_sys::FormData_pg_attribute>| visit(row.attrelid.into(), read_attribute(row)));
}

/// A primary key or a chosen index that can serve as a replica identity.
pub struct IdentityIndex {
    pub table: Oid,
    pub primary: bool,
    pub chosen: bool,
    pub columns: Vec<i16>,
}

pub fn identity_indexes(tables: &[Oid]) -> Vec<IdentityIndex> {
    let mut found = Vec::new();
    scan(INDEX_BY_TABLE, tables, |row: &Row<pg_sys::FormData_pg_index>| {
        let (primary, chosen) = (row.indisprimary, row.indisreplident);
        if (primary || chosen) && row.indislive && row.indisvalid && row.indimmediate {
            // SAFETY: that is the column's type.
            let mut columns = unsafe { row.numbers(pg_sys::Anum_pg_index_indkey) }.unwrap_or_default();
            columns.truncate(row.indnkeyatts as usize);
            found.push(IdentityIndex { table: row.indrelid.into(), primary, chosen, columns });
        }
    });
    found
}
