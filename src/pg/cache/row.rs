//! Rows of a catalog, from a cache or a scan.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use partrep_core::model::Oid;
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use crate::pg::error::allow_cancel;
use crate::pg::sys::server;
use crate::pg::text;

/// The fixed part of a catalog's rows.
///
/// # Safety
/// The type is the `FormData` of that catalog.
pub(super) unsafe trait Form {
    const CATALOG: Oid;
}

macro_rules! forms {
    ($($form:ty => $catalog:expr,)*) => {$(
        // SAFETY: each pair below comes from one header.
        unsafe impl Form for $form {
            const CATALOG: Oid = $catalog;
        }
    )*};
}

forms! {
    pg_sys::FormData_pg_attribute => pg_sys::AttributeRelationId.to_u32(),
    pg_sys::FormData_pg_class => pg_sys::RelationRelationId.to_u32(),
    pg_sys::FormData_pg_index => pg_sys::IndexRelationId.to_u32(),
    pg_sys::FormData_pg_publication => pg_sys::PublicationRelationId.to_u32(),
    server::FormData_pg_inherits => server::InheritsRelationId,
    server::FormData_pg_partitioned_table => server::PartitionedRelationId,
    server::FormData_pg_publication_namespace => server::PublicationNamespaceRelationId,
    server::FormData_pg_publication_rel => server::PublicationRelRelationId,
}

enum Source {
    Cache(c_int),
    Scan(pg_sys::TupleDesc),
}

pub(super) struct Row<F> {
    tuple: pg_sys::HeapTuple,
    source: Source,
    form: PhantomData<F>,
}

impl<F: Form> std::ops::Deref for Row<F> {
    type Target = F;

    fn deref(&self) -> &F {
        // SAFETY: the tuple is of this form's catalog, and is held while the row is lent.
        unsafe {
            let header = (*self.tuple).t_data;
            &*header.byte_add(usize::from((*header).t_hoff)).cast()
        }
    }
}

impl<F: Form> Row<F> {
    /// A column past the fixed part. The datum lives as long as the row.
    pub fn datum(&self, column: u32) -> Option<Datum> {
        let mut null = false;
        // SAFETY: the source is the tuple's own.
        let datum = unsafe {
            match self.source {
                Source::Cache(cache) => pg_sys::SysCacheGetAttr(cache, self.tuple, column as i16, &mut null),
                Source::Scan(columns) => pg_sys::SPI_getbinval(self.tuple, columns, column as c_int, &mut null),
            }
        };
        (!null).then_some(datum)
    }

    /// # Safety
    /// The column is a `text` or a `pg_node_tree`.
    pub unsafe fn text(&self, column: u32) -> Option<String> {
        // SAFETY: as the caller promises. The conversion detoasts.
        self.datum(column).map(|datum| unsafe { text::from_server(pg_sys::text_to_cstring(datum.cast_mut_ptr())) })
    }

    /// # Safety
    /// The column is an `int2vector`.
    pub unsafe fn numbers(&self, column: u32) -> Option<Vec<i16>> {
        // SAFETY: once detoasted, a vector holds `dim1` values and no null.
        self.datum(column).map(|datum| unsafe {
            let vector = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::int2vector>();
            (*vector).values.as_slice((*vector).dim1 as usize).to_vec()
        })
    }
}

pub(super) fn name(name: &pg_sys::NameData) -> String {
    // SAFETY: a name is terminated.
    unsafe {
        match CStr::from_ptr(name.data.as_ptr()).to_str() {
            Ok(plain) if plain.is_ascii() => plain.to_owned(),
            _ => text::from_server(name.data.as_ptr()),
        }
    }
}

/// # Safety
/// The cache is one of this form's catalog, and the keys are of its types.
pub(super) unsafe fn cached<F: Form, T>(
    cache: SysCacheIdentifier::Type,
    [first, second]: [Datum; 2],
    read: impl FnOnce(&Row<F>) -> T,
) -> Option<T> {
    let cache = cache as c_int;
    // SAFETY: as the caller promises. After an error, the abort releases the tuple.
    unsafe {
        let tuple = pg_sys::SearchSysCache(cache, first, second, Datum::null(), Datum::null());
        if tuple.is_null() {
            return None;
        }
        let value = read(&Row { tuple, source: Source::Cache(cache), form: PhantomData });
        pg_sys::ReleaseSysCache(tuple);
        Some(value)
    }
}

/// An index, and the column of OIDs that leads it.
#[derive(Clone, Copy)]
pub(super) struct By {
    pub index: Oid,
    pub column: u32,
    /// The index's next column, a `smallint`, if only its positive values are wanted.
    pub positive: Option<u32>,
}

impl By {
    pub const fn new(index: Oid, column: u32) -> Self {
        Self { index, column, positive: None }
    }
}

/// Visits every row of the catalog.
pub(super) fn scan_all<F: Form>(visit: impl FnMut(&Row<F>)) {
    scan_keys(None, &mut [], visit);
}

/// Visits the rows of these OIDs in one pass over the index. It leaves nothing in the caches.
pub(super) fn scan<F: Form>(by: By, oids: &[Oid], mut visit: impl FnMut(&Row<F>)) {
    // SAFETY: reads a global. Only an index can search for an array.
    let at_once = if unsafe { pg_sys::IgnoreSystemIndexes } { 1 } else { 50_000 };
    for oids in oids.chunks(at_once) {
        let mut keys = [pg_sys::ScanKeyData::default(); 2];
        let mut elements: Vec<Datum> = oids.iter().map(|&oid| oid.into()).collect();
        let [equal, greater] = [pg_sys::BTEqualStrategyNumber, pg_sys::BTGreaterStrategyNumber].map(|it| it as u16);
        // SAFETY: the values are compared by value, and the array is of OIDs as they are stored.
        unsafe {
            pg_sys::ScanKeyInit(&mut keys[0], by.column as i16, equal, pg_sys::F_OIDEQ.into(), elements[0]);
            if elements.len() > 1 {
                let (count, alignment) = (elements.len() as i32, pg_sys::TYPALIGN_INT as std::ffi::c_char);
                let array = pg_sys::construct_array(elements.as_mut_ptr(), count, pg_sys::OIDOID, 4, true, alignment);
                keys[0].sk_flags = pg_sys::SK_SEARCHARRAY as c_int;
                keys[0].sk_argument = array.into();
            }
            if let Some(column) = by.positive {
                pg_sys::ScanKeyInit(&mut keys[1], column as i16, greater, pg_sys::F_INT2GT.into(), 0.into());
            }
        }
        scan_keys(Some(by.index), &mut keys[..1 + usize::from(by.positive.is_some())], &mut visit);
    }
}

fn scan_keys<F: Form>(index: Option<Oid>, keys: &mut [pg_sys::ScanKeyData], mut visit: impl FnMut(&Row<F>)) {
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    let (indexed, index, count) = (index.is_some(), index.unwrap_or(0).into(), keys.len() as c_int);
    // SAFETY: a key on a column that is not in the index raises. After an error, the abort ends the scan.
    unsafe {
        let catalog = pg_sys::table_open(F::CATALOG.into(), lock);
        let scan = pg_sys::systable_beginscan(catalog, index, indexed, std::ptr::null_mut(), count, keys.as_mut_ptr());
        loop {
            let tuple = pg_sys::systable_getnext(scan);
            if tuple.is_null() {
                break;
            }
            visit(&Row { tuple, source: Source::Scan((*catalog).rd_att), form: PhantomData });
            allow_cancel();
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, lock);
    }
}
