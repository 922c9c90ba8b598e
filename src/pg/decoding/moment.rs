//! The catalogs as they were at an earlier command of the transaction that is being decoded.
//!
//! The system caches know only the current command, so these are scans with a snapshot of their own.

use std::ffi::CString;

use partrep_core::model::{Bound, Member, Name, Oid, Publication};
use partrep_core::wire::output::routing::Relative;
use pgrx::pg_sys;

use super::encoding::Encoding;
use super::table::expression_sql;
use crate::pg::error::allow_cancel;
use crate::pg::sys::server;
use crate::pg::{cache, settings, text, xact};

/// A command's number. What that command and later ones did is not seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u32);

/// A row of `pg_inherits`. Attaching again makes another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attachment {
    pub parent: Oid,
    pub detach_pending: bool,
    address: [u16; 3],
}

/// A table in a tree, the root too.
pub struct Partition {
    pub relative: Relative,
    pub permanent: bool,
    schema: Oid,
    bound_tree: Option<CString>,
}

impl Moment {
    pub const START: Self = Self(0);

    pub fn now() -> Self {
        Self(historic_snapshot().curcid)
    }

    pub fn attachment(self, table: Oid) -> Option<Attachment> {
        let read = |row: &server::FormData_pg_inherits, tuple: pg_sys::HeapTuple, _| {
            // SAFETY: the scan holds the tuple.
            let place = unsafe { (*tuple).t_self };
            let address = [place.ip_blkid.bi_hi, place.ip_blkid.bi_lo, place.ip_posid];
            Attachment { parent: row.inhparent.into(), detach_pending: row.inhdetachpending, address }
        };
        let (catalog, index) = (server::InheritsRelationId.into(), server::InheritsRelidSeqnoIndexId);
        // SAFETY: the form, the index and the column are this catalog's.
        unsafe { self.find(catalog, index, &[(server::Anum_pg_inherits_inhrelid, table)], read) }
    }

    /// The table, then its ancestors, also through a pending detach. Empty unless it is a table.
    pub fn lineage(self, table: Oid, encoding: &Encoding) -> Vec<Partition> {
        let parent = |below: &Partition| {
            below.bound_tree.as_ref()?;
            self.table(self.attachment(below.relative.oid)?.parent, encoding)
        };
        std::iter::successors(self.table(table, encoding), parent).collect()
    }

    fn table(self, oid: Oid, encoding: &Encoding) -> Option<Partition> {
        let schema_name = |schema: Oid| {
            // SAFETY: the form, the index and the column are this catalog's, and a name is terminated.
            unsafe {
                let read = |row: &pg_sys::FormData_pg_namespace, _, _| encoding.string(row.nspname.data.as_ptr());
                let key = [(pg_sys::Anum_pg_namespace_oid, schema)];
                self.find(pg_sys::NamespaceRelationId, pg_sys::NamespaceOidIndexId, &key, read)
            }
        };
        let read = |row: &pg_sys::FormData_pg_class, tuple, columns| {
            let partitioned = match row.relkind as u8 {
                pg_sys::RELKIND_PARTITIONED_TABLE => true,
                pg_sys::RELKIND_RELATION | pg_sys::RELKIND_FOREIGN_TABLE => false,
                _ => return None,
            };
            let (schema, mut null) = (row.relnamespace.into(), false);
            // SAFETY: the columns are the tuple's, and the bound is a text.
            let (name, bound_tree) = unsafe {
                let tree = pg_sys::SPI_getbinval(tuple, columns, pg_sys::Anum_pg_class_relpartbound as i32, &mut null);
                let tree = (!null).then(|| std::ffi::CStr::from_ptr(pg_sys::text_to_cstring(tree.cast_mut_ptr())));
                (encoding.string(row.relname.data.as_ptr()), tree.map(CString::from))
            };
            let relative = Relative { oid, name: Name { schema: schema_name(schema)?, name }, partitioned };
            let permanent = row.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT;
            Some(Partition { relative, permanent, schema, bound_tree })
        };
        // SAFETY: the form, the index and the column are this catalog's.
        unsafe {
            self.find(pg_sys::RelationRelationId, pg_sys::ClassOidIndexId, &[(pg_sys::Anum_pg_class_oid, oid)], read)
        }?
    }

    /// The publication as it is now, with those of `lineage` that it named at this moment.
    /// It has no row filters and no column lists.
    pub fn publication(self, name: &str, lineage: &[Partition]) -> Option<Publication> {
        let mut publication = cache::publication_for(name, &[])?;
        // SAFETY: the name is only read.
        let oid = unsafe { pg_sys::get_publication_oid(text::to_server(name).as_ptr(), false) }.into();
        for Partition { relative, schema, .. } in lineage {
            let by_table = [
                (server::Anum_pg_publication_rel_prrelid, relative.oid),
                (server::Anum_pg_publication_rel_prpubid, oid),
            ];
            if self.has(server::PublicationRelRelationId, server::PublicationRelPrrelidPrpubidIndexId, &by_table) {
                publication.tables.insert(relative.oid, Member::default());
            }
            let by_schema = [
                (server::Anum_pg_publication_namespace_pnnspid, *schema),
                (server::Anum_pg_publication_namespace_pnpubid, oid),
            ];
            let index = server::PublicationNamespacePnnspidPnpubidIndexId;
            if self.has(server::PublicationNamespaceRelationId, index, &by_schema) {
                publication.schemas.insert(relative.name.schema.clone());
            }
        }
        Some(publication)
    }

    pub fn has_table(self, oid: Oid) -> bool {
        self.has(pg_sys::RelationRelationId.into(), pg_sys::ClassOidIndexId, &[(pg_sys::Anum_pg_class_oid, oid)])
    }

    fn has(self, catalog: Oid, index: Oid, key: &[(u32, Oid)]) -> bool {
        // SAFETY: nothing of the row is read.
        unsafe { self.find(catalog.into(), index, key, |(): &(), _, _| ()) }.is_some()
    }

    /// Reads the first row whose columns have these OIDs.
    ///
    /// # Safety
    /// `F` is the catalog's `FormData`, and the key's columns are OIDs that lead the index.
    unsafe fn find<F, T>(
        self,
        catalog: pg_sys::Oid,
        index: Oid,
        key: &[(u32, Oid)],
        read: impl FnOnce(&F, pg_sys::HeapTuple, pg_sys::TupleDesc) -> T,
    ) -> Option<T> {
        allow_cancel();
        let mut snapshot = pg_sys::SnapshotData { curcid: self.0, ..historic_snapshot() };
        let (lock, equal) = (pg_sys::AccessShareLock as pg_sys::LOCKMODE, pg_sys::BTEqualStrategyNumber as u16);
        let mut keys = vec![pg_sys::ScanKeyData::default(); key.len()];
        // SAFETY: as the caller promises. The server does not keep a snapshot that it is given here.
        // After an error, the abort ends the scan.
        unsafe {
            for (key, &(column, oid)) in keys.iter_mut().zip(key) {
                pg_sys::ScanKeyInit(key, column as i16, equal, pg_sys::F_OIDEQ.into(), oid.into());
            }
            let table = pg_sys::table_open(catalog, lock);
            let scan = pg_sys::systable_beginscan(
                table,
                index.into(),
                true,
                &mut snapshot,
                key.len() as i32,
                keys.as_mut_ptr(),
            );
            let tuple = pg_sys::systable_getnext(scan);
            let value =
                (!tuple.is_null()).then(|| read(&*pg_sys::heap_tuple_get_struct(tuple), tuple, (*table).rd_att));
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(table, lock);
            value
        }
    }
}

fn historic_snapshot() -> pg_sys::SnapshotData {
    // SAFETY: there is always a snapshot for a catalog. Its arrays last until the callback ends.
    unsafe {
        assert!(pg_sys::HistoricSnapshotActive(), "no transaction is being decoded");
        *pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId)
    }
}

impl Partition {
    /// `None` for a root, and where the values' type has been dropped along with `parent`.
    pub fn bound(&self, parent: &Self, encoding: &Encoding) -> Option<Bound> {
        let tree = self.bound_tree.as_ref()?;
        // SAFETY: a bound names no column.
        let print = || unsafe { expression_sql(tree, encoding) };
        let has_types = Moment::now().has_table(parent.relative.oid);
        let sql = settings::pinned(|| if has_types { print() } else { xact::subtransaction(print).ok()? });
        sql?.parse().ok()
    }
}
