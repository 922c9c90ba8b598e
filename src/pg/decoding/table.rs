//! An open table, as it was at this point of the log. No lock is taken on it.

use std::ffi::{CStr, CString, c_char};

use partrep_core::model::{Name, Oid};
use partrep_core::wire::output::layout::Attribute;
use partrep_core::wire::output::options::Include;
use pgrx::{direct_function_call_as_datum, pg_sys};

use super::compat;
use super::encoding::Encoding;
use crate::pg::error::raise;

/// Only ever lent, while the relation is open.
#[repr(transparent)]
pub struct Table(pub(super) pg_sys::Relation);

/// A column that is sent, with all that its text and its encoder are made from.
#[derive(PartialEq, Eq, Hash)]
pub struct Column {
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

impl Table {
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

    #[inline]
    fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: the relation is open.
        unsafe { &*self.0 }
    }

    fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its row of `pg_class`.
        unsafe { &*self.data().rd_rel }
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        self.data().rd_id.into()
    }

    pub fn name(&self, encoding: &Encoding) -> Name {
        // SAFETY: both are terminated.
        unsafe {
            let schema = pg_sys::get_namespace_name(self.class().relnamespace);
            let schema = if schema.is_null() { String::new() } else { encoding.string(schema) };
            Name { schema, name: encoding.string(self.class().relname.data.as_ptr()) }
        }
    }

    pub fn is_partition(&self) -> bool {
        self.class().relispartition
    }

    pub fn is_partitioned(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    #[inline]
    pub(super) fn descriptor(&self) -> pg_sys::TupleDesc {
        self.data().rd_att
    }

    #[inline]
    pub(super) fn attributes(&self) -> &[pg_sys::FormData_pg_attribute] {
        // SAFETY: the descriptor lasts while the relation is open.
        unsafe { compat::attributes(self.descriptor()) }
    }

    /// This table's columns that have a value in the rows of `leaf`, which may be the same table.
    pub fn columns(&self, leaf: &Self, include: &Include) -> Vec<Column> {
        // This comes first, since a catalog lookup can rebuild a descriptor.
        let key = if include.pk { self.key(|relation| relation.rd_pkindex) } else { Vec::new() };
        let (sources, mut next) = (leaf.attributes(), 0);
        let column = |attribute: &pg_sys::FormData_pg_attribute| {
            let name = attribute.attname.data;
            // Columns mostly come in the same order.
            let source = (next..sources.len()).chain(0..next).find(|&at| sources[at].attname.data == name)?;
            next = source + 1;
            let has_default = include.default && attribute.atthasdef && attribute.attgenerated == 0;
            Some(Column {
                name,
                type_oid: attribute.atttypid,
                modifier: attribute.atttypmod,
                number: attribute.attnum,
                not_null: attribute.attnotnull,
                in_primary_key: key.contains(&attribute.attnum),
                default_tree: has_default.then(|| self.default_tree(attribute.attnum)).flatten(),
                source: source as u16,
            })
        };
        let stored =
            self.attributes().iter().filter(|column| !column.attisdropped && column.attgenerated as u8 != b'v');
        stored.filter_map(column).collect()
    }

    /// The indexes in its rows of the columns whose old values are logged.
    pub fn identity(&self) -> Vec<u16> {
        if self.class().relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL {
            return (0..self.attributes().len() as u16).collect();
        }
        self.key(|relation| relation.rd_replidindex).into_iter().map(|number| number as u16 - 1).collect()
    }

    /// The numbers of an index's key columns. A deferrable key counts as none.
    fn key(&self, index: impl FnOnce(&pg_sys::RelationData) -> pg_sys::Oid) -> Vec<i16> {
        // SAFETY: the relation is open. This fills in which its special indexes are.
        unsafe { pg_sys::RelationGetIndexList(self.0) };
        let index = index(self.data());
        // SAFETY: an open index has its row of `pg_index`, with at least so many columns.
        unsafe {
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

    fn default_tree(&self, number: i16) -> Option<CString> {
        // SAFETY: the descriptor has so many defaults, each a terminated string.
        unsafe {
            let constraints = (*self.descriptor()).constr.as_ref()?;
            let mut defaults = (0..usize::from(constraints.num_defval)).map(|at| &*constraints.defval.add(at));
            Some(CStr::from_ptr(defaults.find(|default| default.adnum == number)?.adbin).into())
        }
    }
}

impl Column {
    pub fn name(&self, encoding: &Encoding) -> String {
        // SAFETY: a name is terminated.
        unsafe { encoding.string(self.name.as_ptr()) }
    }

    pub fn describe(&self, include: &Include, encoding: &Encoding) -> Attribute {
        Attribute {
            name: self.name(encoding),
            source: self.source,
            position: self.number,
            type_oid: self.type_oid.into(),
            type_name: self.type_name(include.domain_data_type, encoding),
            not_null: self.not_null,
            // SAFETY: a default names no column.
            default: self.default_tree.as_ref().and_then(|tree| unsafe { expression_sql(tree, encoding) }),
            in_primary_key: self.in_primary_key,
        }
    }

    /// As in wal2json, the base of a domain over a domain is the inner one.
    fn type_name(&self, base_of_domain: bool, encoding: &Encoding) -> String {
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
            encoding.string(pg_sys::format_type_with_typemod(oid, modifier))
        }
    }
}

/// It is printed with no table, which also takes no lock.
///
/// # Safety
/// The text is a node tree that names no column.
pub(super) unsafe fn expression_sql(tree: &CStr, encoding: &Encoding) -> Option<String> {
    // SAFETY: as the caller promises.
    unsafe {
        let arguments = [Some(pg_sys::cstring_to_text(tree.as_ptr()).into()), Some(0.into())];
        let sql = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?;
        Some(encoding.string(pg_sys::text_to_cstring(sql.cast_mut_ptr())))
    }
}
