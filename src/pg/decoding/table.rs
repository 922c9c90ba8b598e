//! An open table, as it was at this point of the log. No lock is taken on it.

use std::ffi::CStr;

use partrep_core::model::{Identity, Kind, Name, Oid, Table};
use partrep_core::wire::output::{Include, OutputColumn};
use pgrx::pg_sys;

use crate::pg::error::in_drop;
use crate::pg::{CatalogSnapshot, compat, raise};

/// Only ever lent, while the relation is open.
#[repr(transparent)]
pub struct OpenTable(pub(super) pg_sys::Relation);

/// A table's tuple descriptor, pinned.
///
/// Any catalog lookup can process invalidations and rebuild the table's cache entry. The server then
/// frees the old descriptor, unless something else counts as a reference to it.
pub struct Descriptor(pub(super) pg_sys::TupleDesc);

impl Descriptor {
    #[inline]
    pub(super) fn attributes(&self) -> &[pg_sys::FormData_pg_attribute] {
        // SAFETY: the descriptor is pinned.
        unsafe { compat::attributes(self.0) }
    }

    fn default_sql(&self, number: i16, catalog: CatalogSnapshot) -> Option<String> {
        // SAFETY: the descriptor has so many defaults. Each is a node tree that names no column.
        unsafe {
            let constraints = (*self.0).constr.as_ref()?;
            let mut defaults = (0..usize::from(constraints.num_defval)).map(|at| &*constraints.defval.add(at));
            catalog.deparse(CStr::from_ptr(defaults.find(|default| default.adnum == number)?.adbin), None)
        }
    }
}

impl Drop for Descriptor {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that was counted.
        unsafe {
            (*self.0).tdrefcount -= 1;
            if (*self.0).tdrefcount == 0 {
                in_drop(|| pg_sys::FreeTupleDesc(self.0));
            }
        }
    }
}

impl OpenTable {
    pub fn with<T>(oid: Oid, body: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: takes any OID.
        let table = Self(unsafe { pg_sys::RelationIdGetRelation(oid.into()) });
        if table.0.is_null() {
            raise(error!(INTERNAL_ERROR, "could not open relation with OID {oid}"));
        }
        let value = body(&table);
        // SAFETY: it was opened above. After an error, the abort closes it.
        unsafe { pg_sys::RelationClose(table.0) };
        value
    }

    /// A copy, since a catalog lookup can rewrite the original.
    fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its row of `pg_class`.
        unsafe { *(*self.0).rd_rel }
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id.into() }
    }

    /// Its OID, name and kind, and whether it is a partition. A materialized view counts as a plain table.
    pub fn to_table(&self, catalog: CatalogSnapshot) -> Table {
        let class = self.class();
        let schema = catalog.schema_name(class.relnamespace.into()).unwrap_or_default();
        let (name, kind) = (Name { schema, name: catalog.name(&class.relname) }, Kind::from_repr(class.relkind as u8));
        let mut table = Table { oid: self.oid(), name, kind: kind.unwrap_or_default(), ..Table::default() };
        table.cached.is_partition = class.relispartition;
        table
    }

    #[inline]
    pub(super) fn descriptor(&self) -> Descriptor {
        // SAFETY: an open relation's descriptor counts its references. The count is raised directly, as
        // the type cache does it, since a resource owner would cost two calls for each row.
        unsafe {
            (*(*self.0).rd_att).tdrefcount += 1;
            Descriptor((*self.0).rd_att)
        }
    }

    /// This table's columns that have a value in the rows of `leaf`, which may be the same table.
    /// Their types' names are left empty, since most leaves share a layout that has been built before.
    pub fn columns(&self, leaf: &Self, include: &Include, catalog: CatalogSnapshot) -> Vec<OutputColumn> {
        let key = if include.pk { catalog.identity_key(self.oid(), Identity::Default) } else { Vec::new() };
        let (own, leaf) = (self.descriptor(), leaf.descriptor());
        let (sources, mut next) = (leaf.attributes(), 0);
        let column = |attribute: &pg_sys::FormData_pg_attribute| {
            // The columns mostly come in the same order.
            let is_source = |&at: &usize| sources[at].attname.data == attribute.attname.data;
            let source = (next..sources.len()).chain(0..next).find(is_source)?;
            next = source + 1;
            let has_default = include.default && attribute.atthasdef && attribute.attgenerated == 0;
            Some(OutputColumn {
                name: catalog.name(&attribute.attname),
                source: source as u16,
                number: attribute.attnum,
                type_oid: attribute.atttypid.into(),
                type_modifier: attribute.atttypmod,
                type_name: String::new(),
                not_null: attribute.attnotnull,
                default: has_default.then(|| own.default_sql(attribute.attnum, catalog)).flatten(),
                in_primary_key: key.contains(&attribute.attnum),
            })
        };
        let stored = own.attributes().iter().filter(|column| !column.attisdropped && column.attgenerated as u8 != b'v');
        stored.filter_map(column).collect()
    }

    /// The indexes in its rows of the columns whose old values are logged.
    pub fn identity(&self, catalog: CatalogSnapshot) -> Vec<u16> {
        match Identity::from_repr(self.class().relreplident as u8).unwrap_or_default() {
            Identity::Full => (0..self.descriptor().attributes().len() as u16).collect(),
            identity => {
                catalog.identity_key(self.oid(), identity).into_iter().map(|number| number as u16 - 1).collect()
            }
        }
    }
}
