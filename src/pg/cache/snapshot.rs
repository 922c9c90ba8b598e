//! Finds rows of a catalog, as of the latest command or of an earlier one.

use std::ffi::{CStr, CString, c_char, c_int};
use std::marker::PhantomData;
use std::ptr;

use partrep_core::model::Oid;
use partrep_core::wire::output::CommandId;
use pgrx::pg_sys::{self, Datum, ScanKeyData};

use super::index::Index;
use crate::pg::{Encoding, allow_cancel, text};

/// The state of the catalogs that is read. The other files of this module add the methods that read it.
#[derive(Clone, Copy)]
pub struct CatalogSnapshot<'a> {
    /// A command of the transaction that is being decoded. The system caches know only the latest.
    pub(super) command: Option<CommandId>,
    /// With it, a name that is not valid text is converted with a loss. Without it, that is an error.
    encoding: Option<&'a Encoding>,
}

pub(super) struct CatalogRow<'a, Form> {
    pub tuple: pg_sys::HeapTuple,
    origin: RowOrigin,
    form: PhantomData<&'a Form>,
}

enum RowOrigin {
    Cache(c_int),
    Scan(pg_sys::Relation),
}

/// The fixed part of the row.
impl<Form> std::ops::Deref for CatalogRow<'_, Form> {
    type Target = Form;

    fn deref(&self) -> &Form {
        // SAFETY: the tuple is of this form's catalog, and is pinned while the row is lent.
        unsafe {
            let header = (*self.tuple).t_data;
            &*header.byte_add(usize::from((*header).t_hoff)).cast()
        }
    }
}

impl<Form> CatalogRow<'_, Form> {
    /// A column past the fixed part.
    fn datum(&self, column: u32) -> Option<Datum> {
        let mut null = false;
        // SAFETY: the origin is the tuple's own, and a scanned catalog is open.
        let datum = unsafe {
            match self.origin {
                RowOrigin::Cache(cache) => pg_sys::SysCacheGetAttr(cache, self.tuple, column as i16, &mut null),
                RowOrigin::Scan(table) => {
                    pg_sys::SPI_getbinval(self.tuple, (*table).rd_att, column as c_int, &mut null)
                }
            }
        };
        (!null).then_some(datum)
    }

    /// # Safety
    /// The column is a `pg_node_tree`.
    pub unsafe fn node_tree(&self, column: u32) -> Option<CString> {
        // SAFETY: as the caller promises. The conversion detoasts.
        self.datum(column).map(|datum| unsafe { CStr::from_ptr(pg_sys::text_to_cstring(datum.cast_mut_ptr())).into() })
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

impl<'a> CatalogSnapshot<'a> {
    pub const LATEST: Self = Self { command: None, encoding: None };

    /// For the output plugin, where an error over a name would block the slot for good.
    pub fn decoding(encoding: &'a Encoding) -> Self {
        Self { command: None, encoding: Some(encoding) }
    }

    /// What this command and later ones did is not seen.
    pub fn as_of(self, command: CommandId) -> Self {
        Self { command: Some(command), ..self }
    }

    pub(super) fn latest(self) -> Self {
        Self { command: None, ..self }
    }

    /// # Safety
    /// The text is terminated, and in the database's encoding.
    pub(super) unsafe fn string(self, text: *const c_char) -> String {
        // SAFETY: as the caller promises.
        unsafe {
            match (CStr::from_ptr(text).to_str(), self.encoding) {
                (Ok(plain), _) if plain.is_ascii() => plain.to_owned(),
                (_, Some(encoding)) => encoding.string(text),
                (_, None) => text::from_server(text),
            }
        }
    }

    pub(in crate::pg) fn name(self, name: &pg_sys::NameData) -> String {
        // SAFETY: a name is terminated.
        unsafe { self.string(name.data.as_ptr()) }
    }

    /// Reads the first row that has this key.
    pub(super) fn find<F, T>(self, index: &Index<F>, key: &[Oid], read: impl Fn(&CatalogRow<F>) -> T) -> Option<T> {
        let Some(cache) = index.cache.filter(|_| self.command.is_none()).map(|cache| cache as c_int) else {
            let keys = index.columns.iter().zip(key).map(|(&column, &oid)| equal_to(column, &[oid]));
            let mut found = None;
            self.search(index, &mut Vec::from_iter(keys), |row| _ = found.get_or_insert_with(|| read(row)));
            return found;
        };
        let [first, second, none] = [0, 1, 2].map(|at| key.get(at).map_or(Datum::null(), |&oid| oid.into()));
        // SAFETY: the cache is of this form's catalog, and its keys are OIDs. After an error, the abort releases the row.
        unsafe {
            let tuple = ptr::NonNull::new(pg_sys::SearchSysCache(cache, first, second, none, none))?.as_ptr();
            let value = read(&CatalogRow { tuple, origin: RowOrigin::Cache(cache), form: PhantomData });
            pg_sys::ReleaseSysCache(tuple);
            Some(value)
        }
    }

    /// Visits the rows of these OIDs that also meet `condition`, in one pass over the index.
    /// It leaves nothing in the system caches.
    pub(super) fn scan<F>(
        self,
        index: &Index<F>,
        oids: &[Oid],
        condition: Option<ScanKeyData>,
        mut visit: impl FnMut(&CatalogRow<F>),
    ) {
        // SAFETY: reads a global. Only an index can search for an array.
        let at_once = if unsafe { pg_sys::IgnoreSystemIndexes } { 1 } else { 50_000 };
        for oids in oids.chunks(at_once) {
            let keys = [equal_to(index.columns[0], oids)].into_iter().chain(condition);
            self.search(index, &mut Vec::from_iter(keys), &mut visit);
        }
    }

    /// With no key, it visits every row of the index's catalog.
    pub(super) fn search<F>(self, index: &Index<F>, keys: &mut [ScanKeyData], mut visit: impl FnMut(&CatalogRow<F>)) {
        let (lock, count) = (pg_sys::AccessShareLock as pg_sys::LOCKMODE, keys.len() as c_int);
        let mut snapshot = self.command.map(|curcid| pg_sys::SnapshotData { curcid, ..historic_snapshot() });
        let snapshot = snapshot.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
        // SAFETY: a key on a column that is not in the index raises. The server does not keep a
        // snapshot that it is given here. After an error, the abort ends the scan.
        unsafe {
            let catalog = pg_sys::table_open(index.catalog.into(), lock);
            let scan =
                pg_sys::systable_beginscan(catalog, index.oid.into(), count > 0, snapshot, count, keys.as_mut_ptr());
            loop {
                allow_cancel();
                let tuple = pg_sys::systable_getnext(scan);
                if tuple.is_null() {
                    break;
                }
                // While a running transaction is decoded, the end of an inner scan would forbid the rest of this one.
                let is_scanning = pg_sys::bsysscan;
                visit(&CatalogRow { tuple, origin: RowOrigin::Scan(catalog), form: PhantomData });
                pg_sys::bsysscan = is_scanning;
            }
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(catalog, lock);
        }
    }
}

/// The condition that a column of type `oid` has one of these values, of which there is at least one.
fn equal_to(column: u32, oids: &[Oid]) -> ScanKeyData {
    let (mut key, equal) = (ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
    let mut values: Vec<Datum> = oids.iter().map(|&oid| oid.into()).collect();
    // SAFETY: OIDs are passed by value, and the array is laid out as one of OIDs is.
    unsafe {
        pg_sys::ScanKeyInit(&mut key, column as i16, equal, pg_sys::F_OIDEQ.into(), values[0]);
        if values.len() > 1 {
            let (count, alignment) = (values.len() as i32, pg_sys::TYPALIGN_INT as c_char);
            let array = pg_sys::construct_array(values.as_mut_ptr(), count, pg_sys::OIDOID, 4, true, alignment);
            (key.sk_flags, key.sk_argument) = (pg_sys::SK_SEARCHARRAY as c_int, array.into());
        }
    }
    key
}

/// The command that logical decoding has reached in its transaction.
pub fn current_command() -> CommandId {
    historic_snapshot().curcid
}

fn historic_snapshot() -> pg_sys::SnapshotData {
    // SAFETY: there is always a snapshot for a catalog. Its arrays last until the plugin's callback ends.
    unsafe {
        assert!(pg_sys::HistoricSnapshotActive(), "no transaction is being decoded");
        *pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId)
    }
}
