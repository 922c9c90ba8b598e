//! An open table, as it was at this point of the log. No lock is taken on it.

use std::ffi::{CStr, CString, c_char};

use partrep_core::model::{Kind, Name, Oid, Table};
use partrep_core::wire::output::layout::OutputColumn;
use partrep_core::wire::output::options::Include;
use pgrx::pg_sys;

use super::compat;
use crate::pg::cache::CatalogSnapshot;
use crate::pg::error::raise;

/// Only ever lent, while the relation is open.
#[repr(transparent)]
pub struct OpenTable(pub(super) pg_sys::Relation);

/// A table's tuple descriptor, pinned.
///
/// Any catalog lookup can process invalidations and rebuild the table's cache entry. The server then
/// frees the old descriptor, unless something else counts as a reference to it.
pub struct Descriptor(pg_sys::TupleDesc);

impl Descriptor {
    #[inline]
    pub(super) fn as_ptr(&self) -> pg_sys::TupleDesc {
        self.0
    }

    #[inline]
    pub(super) fn attributes(&self) -> &[pg_sys::FormData_pg_attribute] {
        // SAFETY: the descriptor is pinned.
        unsafe { compat::attributes(self.0) }
    }

    fn default_tree(&self, number: i16) -> Option<CString> {
        // SAFETY: the descriptor has so many defaults, each a terminated string.
        unsafe {
            let constraints = (*self.0).constr.as_ref()?;
            let mut defaults = (0..usize::from(constraints.num_defval)).map(|at| &*constraints.defval.add(at));
            Some(CStr::from_ptr(defaults.find(|default| default.adnum == number)?.adbin).into())
        }
    }
}

impl Drop for Descriptor {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that was counted. Freeing raises nothing.
        unsafe {
            (*self.0).tdrefcount -= 1;
            if (*self.0).tdrefcount == 0 {
                pg_sys::FreeTupleDesc(self.0);
            }
        }
    }
}

/// A column that is sent, with all that its text and its encoder are made from. It is cheap to make
/// and to compare, so that each of thousands of leaves can look for a layout to share.
#[derive(PartialEq, Eq, Hash)]
pub struct RawColumn {
    name: [c_char; pg_sys::NAMEDATALEN as usize],
    pub(super) type_oid: pg_sys::Oid,
    modifier: i32,
    pub(super) number: i16,
    not_null: bool,
    in_primary_key: bool,
    default_tree: Option<CString>,
    /// Its index in the leaf's rows.
    pub(super) source: u16,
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
        let (name, kind) =
            (Name { schema, name: catalog.name(&class.relname) }, Kind::from_relkind((class.relkind as u8).into()));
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
    pub fn columns(&self, leaf: &Self, include: &Include) -> Vec<RawColumn> {
        let key = if include.pk { self.key(|relation| relation.rd_pkindex) } else { Vec::new() };
        let (own, leaf) = (self.descriptor(), leaf.descriptor());
        let (sources, mut next) = (leaf.attributes(), 0);
        let column = |attribute: &pg_sys::FormData_pg_attribute| {
            let name = attribute.attname.data;
            // DeformedTuple mostly come in the same order.
            let source = (next..sources.len()).chain(0..next).find(|&at| sources[at].attname.data == name)?;
            next = source + 1;
            let has_default = include.default && attribute.atthasdef && attribute.attgenerated == 0;
            Some(RawColumn {
                name,
                type_oid: attribute.atttypid,
                modifier: attribute.atttypmod,
                number: attribute.attnum,
                not_null: attribute.attnotnull,
                in_primary_key: key.contains(&attribute.attnum),
                default_tree: has_default.then(|| own.default_tree(attribute.attnum)).flatten(),
                source: source as u16,
            })
        };
        let stored = own.attributes().iter().filter(|column| !column.attisdropped && column.attgenerated as u8 != b'v');
        stored.filter_map(column).collect()
    }

    /// The indexes in its rows of the columns whose old values are logged.
    pub fn identity(&self) -> Vec<u16> {
        if self.class().relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL {
            return (0..self.descriptor().attributes().len() as u16).collect();
        }
        self.key(|relation| relation.rd_replidindex).into_iter().map(|number| number as u16 - 1).collect()
    }

    /// The numbers of an index's key columns. A deferrable key counts as none.
    fn key(&self, index: impl FnOnce(&pg_sys::RelationData) -> pg_sys::Oid) -> Vec<i16> {
        // SAFETY: listing the open relation's indexes fills in which are its special ones. An open index
        // has its row of `pg_index`, with at least so many columns.
        unsafe {
            pg_sys::RelationGetIndexList(self.0);
            let index = index(&*self.0);
            let index =
                if index == pg_sys::InvalidOid { return Vec::new() } else { pg_sys::RelationIdGetRelation(index) };
            if index.is_null() {
                return Vec::new();
            }
            let form = (*index).rd_index;
            let count = if (*form).indimmediate { (*form).indnkeyatts as usize } else { 0 };
            let key = (*form).indkey.values.as_slice(count).iter().copied().filter(|&number| number > 0).collect();
            pg_sys::RelationClose(index);
            key
        }
    }
}

impl RawColumn {
    pub fn name(&self, catalog: CatalogSnapshot) -> String {
        catalog.name(&pg_sys::NameData { data: self.name })
    }

    pub fn describe(&self, include: &Include, catalog: CatalogSnapshot) -> OutputColumn {
        OutputColumn {
            name: self.name(catalog),
            source: self.source,
            position: self.number,
            type_oid: self.type_oid.into(),
            type_name: self.type_name(include.domain_data_type, catalog),
            not_null: self.not_null,
            // SAFETY: a default names no column.
            default: self.default_tree.as_ref().and_then(|tree| unsafe { catalog.deparse(tree, None) }),
            in_primary_key: self.in_primary_key,
        }
    }

    /// As in wal2json, the base of a domain over a domain is the inner one.
    fn type_name(&self, base_of_domain: bool, catalog: CatalogSnapshot) -> String {
        let (mut oid, mut modifier) = (self.type_oid, self.modifier);
        // SAFETY: this cache holds `pg_type` by OID, and the row is read before it is released.
        unsafe {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::TYPEOID as i32, oid.into());
            if !row.is_null() {
                let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_type>(row);
                if base_of_domain && form.typtype as u8 == pg_sys::TYPTYPE_DOMAIN {
                    (oid, modifier) = (form.typbasetype, form.typtypmod);
                }
                pg_sys::ReleaseSysCache(row);
            }
            catalog.string(pg_sys::format_type_with_typemod(oid, modifier))
        }
    }
}
