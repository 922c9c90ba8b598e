//! Tables, their ancestors and their columns.

use partrep_core::model::resolve::{Attribute, AttributeKind};
use partrep_core::model::{Identity, Kind, Name, Oid};
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use super::many::parents;
use super::row::{Row, cached, name};
use crate::pg::text;

/// A plain, partitioned or foreign table's row of `pg_class`.
#[derive(Debug, Clone)]
pub struct Class {
    pub oid: Oid,
    pub name: Name,
    pub schema: Oid,
    pub kind: Kind,
    /// Neither unlogged nor temporary.
    pub permanent: bool,
    /// True also while a concurrent detach is pending.
    pub is_partition: bool,
    pub identity: Identity,
    /// May stay true after the last child has gone.
    pub has_children: bool,
    /// `None` before the first VACUUM or ANALYZE.
    pub estimated_rows: Option<i64>,
}

impl Class {
    /// Whether pgoutput considers its changes at all.
    pub fn is_publishable(&self) -> bool {
        self.kind != Kind::Foreign && self.permanent && self.oid >= pg_sys::FirstNormalObjectId
    }

    pub(super) fn read(
        row: &Row<pg_sys::FormData_pg_class>,
        schema_name: impl FnOnce(Oid) -> Option<String>,
    ) -> Option<Self> {
        let kind = match row.relkind as u8 {
            pg_sys::RELKIND_RELATION => Kind::Plain,
            pg_sys::RELKIND_PARTITIONED_TABLE => Kind::Partitioned,
            pg_sys::RELKIND_FOREIGN_TABLE => Kind::Foreign,
            _ => return None,
        };
        let identity = match row.relreplident as u8 {
            pg_sys::REPLICA_IDENTITY_NOTHING => Identity::Nothing,
            pg_sys::REPLICA_IDENTITY_FULL => Identity::Full,
            pg_sys::REPLICA_IDENTITY_INDEX => Identity::Index,
            _ => Identity::Default,
        };
        let schema = row.relnamespace.into();
        Some(Self {
            oid: row.oid.into(),
            name: Name { schema: schema_name(schema)?, name: name(&row.relname) },
            schema,
            kind,
            permanent: row.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT,
            is_partition: row.relispartition,
            identity,
            has_children: row.relhassubclass,
            estimated_rows: (row.reltuples >= 0.0).then_some(row.reltuples as i64),
        })
    }
}

pub(super) fn schema_name(schema: Oid) -> Option<String> {
    // SAFETY: takes any OID, and gives null or a copy that is ours to free.
    unsafe {
        let copy = pg_sys::get_namespace_name(schema.into());
        (!copy.is_null()).then(|| {
            let name = text::from_server(copy);
            pg_sys::pfree(copy.cast());
            name
        })
    }
}

/// `None` if there is no such table.
pub fn class(oid: Oid) -> Option<Class> {
    // SAFETY: this cache holds `pg_class` by OID.
    unsafe { cached(SysCacheIdentifier::RELOID, [oid.into(), Datum::null()], |row| Class::read(row, schema_name)) }
        .flatten()
}

/// A partition's parent, and whether a concurrent detach from it is pending.
fn parent(table: &Class) -> Option<(Oid, bool)> {
    let edge = table.is_partition.then(|| parents(&[table.oid]).pop())??;
    Some((edge.parent, edge.detach_pending))
}

/// The table, then its ancestors. As for pgoutput, it ends at a partition whose detach is pending.
/// Empty if there is no such table.
pub fn lineage(oid: Oid) -> Vec<Class> {
    let mut lineage = Vec::from_iter(class(oid));
    while let Some((above, false)) = lineage.last().and_then(parent) {
        // Two steps may see different moments, and so a circle.
        match class(above).filter(|_| lineage.iter().all(|table| table.oid != above)) {
            Some(ancestor) => lineage.push(ancestor),
            None => break,
        }
    }
    lineage
}

pub(super) fn read_attribute(row: &Row<pg_sys::FormData_pg_attribute>) -> Attribute {
    let kind = match row.attgenerated as u8 {
        _ if row.attisdropped => AttributeKind::Dropped,
        0 => AttributeKind::Plain,
        pg_sys::ATTRIBUTE_GENERATED_STORED => AttributeKind::Stored,
        _ => AttributeKind::Virtual,
    };
    Attribute { number: row.attnum, name: name(&row.attname), kind }
}

pub(super) fn attribute(table: Oid, number: i16) -> Option<Attribute> {
    // SAFETY: this cache holds `pg_attribute` by table and number.
    unsafe { cached(SysCacheIdentifier::ATTNUM, [table.into(), number.into()], read_attribute) }
}

/// All of the table's columns in order, dropped ones too.
pub fn attributes(table: Oid) -> Vec<Attribute> {
    let read = |row: &Row<pg_sys::FormData_pg_class>| row.relnatts;
    // SAFETY: this cache holds `pg_class` by OID.
    let count = unsafe { cached(SysCacheIdentifier::RELOID, [table.into(), Datum::null()], read) };
    (1..=count.unwrap_or(0)).map_while(|number| attribute(table, number)).collect()
}
