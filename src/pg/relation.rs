//! Opening relations, and looking them up in the system caches.

use std::ffi::CStr;

use partrep_core::model::{Name, Oid};
use pgrx::pg_sys;

use super::error::in_drop;

use super::text;

/// An open relation. Only `to_read` and `catalog` release their lock before the end of the transaction.
pub(super) struct Open {
    pub relation: pg_sys::Relation,
    release: pg_sys::LOCKMODE,
}

impl Open {
    /// `None` if it has been dropped.
    pub fn to_read(oid: Oid) -> Option<Self> {
        let release = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        // SAFETY: takes any OID.
        let relation = unsafe { pg_sys::try_relation_open(oid.into(), release) };
        (!relation.is_null()).then(|| Self { relation, release })
    }

    /// Also in a process that is in no database.
    pub fn catalog(oid: Oid) -> Self {
        let mut catalog = Self::table(oid, pg_sys::AccessShareLock);
        catalog.release = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        catalog
    }

    pub fn to_write(oid: Oid) -> Self {
        Self::table(oid, pg_sys::RowExclusiveLock)
    }

    pub fn table(oid: Oid, lock: u32) -> Self {
        // SAFETY: raises unless the OID is a table's.
        let relation = unsafe { pg_sys::table_open(oid.into(), lock as pg_sys::LOCKMODE) };
        Self { relation, release: pg_sys::NoLock as pg_sys::LOCKMODE }
    }

    pub fn kind(&self) -> u8 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_rel).relkind as u8 }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // After an error, the abort closes it.
        if !std::thread::panicking() {
            // SAFETY: it is open, and closed only here.
            in_drop(|| unsafe { pg_sys::relation_close(self.relation, self.release) });
        }
    }
}

fn valid(oid: pg_sys::Oid) -> Option<Oid> {
    (oid != pg_sys::InvalidOid).then(|| oid.into())
}

pub fn schema_named(name: &str) -> Option<Oid> {
    let name = text::to_server(name);
    // SAFETY: the name is only read.
    valid(unsafe { pg_sys::get_namespace_oid(name.as_ptr(), true) })
}

pub fn named(name: &Name) -> Option<Oid> {
    let (schema, name) = (schema_named(&name.schema)?, text::to_server(&name.name));
    // SAFETY: the name is only read.
    valid(unsafe { pg_sys::get_relname_relid(name.as_ptr(), schema.into()) })
}

/// A type that keeps a table from having this name. An array type does not, since the server renames it.
pub fn type_named(name: &Name) -> Option<Oid> {
    let (schema, name) = (schema_named(&name.schema)?, text::to_server(&name.name));
    let (cache, column, none) =
        (pg_sys::SysCacheIdentifier::TYPENAMENSP as i32, pg_sys::Anum_pg_type_oid as i16, pg_sys::Datum::null());
    // SAFETY: the keys are those of this cache.
    unsafe {
        let oid = pg_sys::GetSysCacheOid(cache, column, name.as_ptr().into(), schema.into(), none, none);
        valid(oid).filter(|_| pg_sys::get_element_type(oid) == pg_sys::InvalidOid)
    }
}

/// A type's name as this server prints it. Raises unless the text is the name of a type.
pub fn canonical_type(name: &str) -> String {
    let name = text::to_server(name);
    let (mut oid, mut modifier) = (pg_sys::InvalidOid, -1);
    // SAFETY: the parser takes a type name and nothing else, and raises otherwise.
    unsafe {
        pg_sys::parseTypeString(name.as_ptr(), &mut oid, &mut modifier, Default::default());
        text::from_server(pg_sys::format_type_with_typemod(oid, modifier))
    }
}

/// False after `REFRESH MATERIALIZED VIEW ... WITH NO DATA`.
pub fn is_populated(oid: Oid) -> bool {
    // SAFETY: the relation is open.
    Open::to_read(oid).is_some_and(|view| unsafe { (*(*view.relation).rd_rel).relispopulated })
}

pub fn extension_named(name: &CStr) -> Option<Oid> {
    // SAFETY: the name is only read.
    valid(unsafe { pg_sys::get_extension_oid(name.as_ptr(), true) })
}

/// The extension that the relation is a member of.
pub fn extension_of(oid: Oid) -> Option<Oid> {
    // SAFETY: takes any OID.
    valid(unsafe { pg_sys::getExtensionOfObject(pg_sys::RelationRelationId, oid.into()) })
}

/// `None` unless it is a plain table.
pub fn pages(oid: Oid) -> Option<u32> {
    let table = Open::to_read(oid).filter(|table| table.kind() == pg_sys::RELKIND_RELATION)?;
    // SAFETY: a plain table has storage.
    Some(unsafe { pg_sys::RelationGetNumberOfBlocksInFork(table.relation, pg_sys::ForkNumber::MAIN_FORKNUM) })
}

/// Whether it is a plain table without a single page.
pub fn has_no_pages(oid: Oid) -> bool {
    pages(oid) == Some(0)
}

pub fn has_column(table: Oid, column: &str) -> bool {
    let column = text::to_server(column);
    // SAFETY: takes any OID, and the name is only read.
    unsafe { pg_sys::get_attnum(table.into(), column.as_ptr()) > 0 }
}
