//! Finding the row that an update or a delete is about. Wherever PostgreSQL would wait, log or fail, we find none.

use std::ptr::null_mut;

use partrep_core::apply::{Place, Places};
use pgrx::PgBox;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ItemPointerData, TupleTableSlot};
use rustc_hash::FxHashMap;

use super::values::Values;
use crate::pg::sys::server;
use crate::pg::{allow_cancel, compat, memory};

const MOST_HOT_ROWS: usize = 1000;

enum Method {
    /// Each key with the position of its column.
    Index {
        scan: pg_sys::IndexScanDesc,
        keys: Vec<pg_sys::ScanKeyData>,
        columns: Vec<usize>,
    },
    /// The columns that are compared, with their types and collations.
    WholeRow(Vec<(usize, *mut pg_sys::TypeCacheEntry, pg_sys::Oid)>),
    None,
}

pub struct Lookup {
    table: pg_sys::Relation,
    method: Method,
    /// It sees uncommitted rows too, and then says whose they are.
    snapshot: pg_sys::Snapshot,
    found: *mut TupleTableSlot,
    /// The newest version of the rows that this transaction keeps updating. The index leads through all the others first.
    newest: FxHashMap<Vec<u8>, ItemPointerData>,
}

// Every method needs the table and its indexes to be open, and slots with the table's columns.
impl Lookup {
    /// `is_identity` says whether the column at a position is sent as part of the identity.
    pub unsafe fn new(
        state: *mut pg_sys::EState,
        info: *mut pg_sys::ResultRelInfo,
        is_full: bool,
        is_identity: impl Fn(usize) -> bool,
    ) -> Self {
        // SAFETY: all is allocated in the state's context. The choice is that of `FindReplTupleInLocalRel`.
        unsafe {
            memory::within((*state).es_query_cxt, || {
                let (table, mut snapshot) = ((*info).ri_RelationDesc, PgBox::<pg_sys::SnapshotData>::alloc0());
                snapshot.snapshot_type = pg_sys::SnapshotType::SNAPSHOT_DIRTY;
                let (snapshot, key) = (snapshot.into_pg(), compat::identity_or_primary_key(table));
                let mut indexes = (0..(*info).ri_NumIndices as usize).map(|at| *(*info).ri_IndexRelationDescs.add(at));
                let may_use_other_index = compat::SERVER_VERSION >= 160000 && (*info).ri_NumIndices > 0;
                let method = match indexes.find(|&index| (*index).rd_id == key) {
                    Some(index) => by_index(table, index, snapshot, is_identity),
                    None if is_full && !may_use_other_index => by_whole_row(table),
                    None => None,
                };
                let found = pg_sys::table_slot_create(table, &raw mut (*state).es_tupleTable);
                Self { table, method: method.unwrap_or(Method::None), snapshot, found, newest: FxHashMap::default() }
            })
        }
    }

    /// The slot pins a buffer until it is cleared. `key` is as for `note_newest`.
    pub unsafe fn find(
        &mut self,
        wanted: *mut TupleTableSlot,
        key: Option<&[u8]>,
        places: &mut Places,
    ) -> Option<*mut TupleTableSlot> {
        // SAFETY: the keys are of the index's types. A row that this transaction has written cannot have been pruned.
        unsafe {
            let newest = key.filter(|_| !self.newest.is_empty()).and_then(|key| self.newest.get(key).copied());
            let is_found = newest.is_some_and(|tid| self.fetch(tid))
                || match &mut self.method {
                    Method::Index { scan, keys, columns } => {
                        let wanted = Values::of(wanted);
                        keys.iter_mut().zip(&*columns).for_each(|(key, &at)| key.sk_argument = wanted.datums[at]);
                        // The scan allocates as it goes, and outlasts the row.
                        columns.iter().all(|&at| !wanted.nulls[at])
                            && memory::within((*self.found).tts_mcxt, || {
                                let (scan, count, found) = (*scan, keys.len() as _, self.found);
                                pg_guard_ffi_boundary(|| {
                                    server::index_rescan(scan, keys.as_mut_ptr(), count, null_mut(), 0);
                                    let is_found = server::index_getnext_slot(
                                        scan,
                                        pg_sys::ScanDirection::ForwardScanDirection,
                                        found,
                                    );
                                    // This releases the scan's buffers, of which thousands of leaves would hold too many.
                                    server::index_rescan(scan, null_mut(), count, null_mut(), 0);
                                    is_found
                                })
                            })
                    }
                    Method::WholeRow(_) => self.find_whole_row(wanted, places),
                    Method::None => false,
                };
            let writers = [(*self.snapshot).xmin, (*self.snapshot).xmax];
            let writer = writers.into_iter().find(|&xid| is_found && xid != pg_sys::InvalidTransactionId);
            if !is_found || writer.is_some() || !self.is_of_our_origin() {
                pg_sys::ExecClearTuple(self.found);
                // PostgreSQL would wait for it too, but here the wait can be limited.
                writer.into_iter().for_each(|xid| {
                    pg_sys::XactLockTableWait(xid, null_mut(), null_mut(), pg_sys::XLTW_Oper::XLTW_None)
                });
                return None;
            }
            if self.has_found_own_row() {
                pg_sys::CommandCounterIncrement();
            }
            Some(self.found)
        }
    }

    unsafe fn fetch(&self, mut tid: ItemPointerData) -> bool {
        // SAFETY: the block is one of the table's.
        unsafe { pg_sys::table_tuple_fetch_row_version(self.table, &mut tid, self.snapshot, self.found) }
    }

    unsafe fn xmin(&self) -> pg_sys::TransactionId {
        // SAFETY: the slot holds a row of a heap.
        unsafe { (*(*(*self.found.cast::<pg_sys::HeapTupleTableSlot>()).tuple).t_data).t_choice.t_heap.t_xmin }
    }

    /// After `find`.
    pub unsafe fn has_found_own_row(&self) -> bool {
        // SAFETY: a row has been found.
        unsafe { self.xmin() == pg_sys::GetTopTransactionIdIfAny() }
    }

    /// From 18 on, PostgreSQL logs a conflict for any other.
    unsafe fn is_of_our_origin(&self) -> bool {
        let (mut time, mut origin) = (0, 0);
        // SAFETY: as `GetTupleTransactionInfo` does it.
        unsafe {
            !(pg_sys::track_commit_timestamp
                && pg_sys::TransactionIdGetCommitTsData(self.xmin(), &mut time, &mut origin))
                || origin == pg_sys::replorigin_session_origin
        }
    }

    /// `key` is the bytes of the row's key, as they were sent.
    pub unsafe fn note_newest(&mut self, key: Option<&[u8]>, row: *mut TupleTableSlot) {
        let Some(key) = key.filter(|_| matches!(self.method, Method::Index { .. })) else { return };
        // SAFETY: the slot is live.
        let tid = unsafe { (*row).tts_tid };
        let has_room = self.newest.len() < MOST_HOT_ROWS;
        match self.newest.get_mut(key) {
            Some(known) => *known = tid,
            None if has_room => _ = self.newest.insert(key.to_vec(), tid),
            None => {}
        }
    }

    /// For a row that has just been written.
    pub unsafe fn note(&self, row: *mut TupleTableSlot, places: &mut Places) {
        if matches!(self.method, Method::WholeRow(_)) {
            // SAFETY: the table is open, and the slot has its columns.
            unsafe { places.add((*self.table).rd_id.into(), self.hash(row), place_of(row)) }
        }
    }

    unsafe fn find_whole_row(&self, wanted: *mut TupleTableSlot, places: &mut Places) -> bool {
        // SAFETY: a place is only read if the table still has its block.
        unsafe {
            let (table, hash) = ((*self.table).rd_id.into(), self.hash(wanted));
            let blocks = pg_sys::RelationGetNumberOfBlocksInFork(self.table, pg_sys::ForkNumber::MAIN_FORKNUM);
            let is_found = |places: &mut Places| {
                let mut candidates = std::iter::from_fn(|| places.take(table, hash)).filter(|place| place.0 < blocks);
                let is_found = candidates.any(|(block, offset)| {
                    let mut tid = ItemPointerData::default();
                    pg_sys::ItemPointerSet!((&raw mut tid), block, offset);
                    self.fetch(tid) && self.has_values_of(wanted)
                });
                if is_found {
                    places.note_hit(table);
                }
                is_found
            };
            is_found(places)
                || places.note_miss(table).is_some_and(|room| {
                    places.set(table, self.scan(room));
                    is_found(places)
                })
        }
    }

    /// The hash and the place of the table's first rows.
    unsafe fn scan(&self, most: usize) -> Vec<(u32, Place)> {
        let mut rows = Vec::new();
        // SAFETY: each row's values are freed before the next is read.
        unsafe {
            let context =
                memory::create(pg_sys::CurrentMemoryContext, c"pg_partrep row", pg_sys::ALLOCSET_DEFAULT_INITSIZE);
            let scan = pg_sys::table_beginscan_strat(self.table, self.snapshot, 0, null_mut(), true, false);
            while rows.len() < most
                && pg_sys::table_scan_getnextslot(scan, pg_sys::ScanDirection::ForwardScanDirection, self.found)
            {
                allow_cancel();
                rows.push((memory::within(context, || self.hash(self.found)), place_of(self.found)));
                pg_sys::MemoryContextReset(context);
            }
            pg_sys::table_endscan(scan);
            pg_sys::MemoryContextDelete(context);
        }
        rows
    }

    fn compared_columns(&self) -> &[(usize, *mut pg_sys::TypeCacheEntry, pg_sys::Oid)] {
        if let Method::WholeRow(columns) = &self.method { columns } else { &[] }
    }

    /// A type without a hash function is left out.
    unsafe fn hash(&self, row: *mut TupleTableSlot) -> u32 {
        // SAFETY: the server never frees a type's entry. A type's hash function agrees with its equality.
        unsafe {
            pg_sys::slot_getallattrs(row);
            let row = Values::of(row);
            let has_hash = |it: &&(usize, *mut pg_sys::TypeCacheEntry, _)| {
                !row.nulls[it.0] && (*it.1).hash_proc_finfo.fn_oid != pg_sys::InvalidOid
            };
            self.compared_columns().iter().filter(has_hash).fold(0, |hash: u32, &(at, entry, collation)| {
                let part = pg_sys::FunctionCall1Coll(&raw mut (*entry).hash_proc_finfo, collation, row.datums[at]);
                hash.wrapping_mul(31).wrapping_add(part.value() as u32)
            })
        }
    }

    /// Stricter than `tuples_equal`. Of two equal rows, such as with 1.0 and 1.00, we may know only the wrong one.
    unsafe fn has_values_of(&self, wanted: *mut TupleTableSlot) -> bool {
        // SAFETY: both values are of the entry's type.
        unsafe {
            pg_sys::slot_getallattrs(self.found);
            let (found, wanted) = (Values::of(self.found), Values::of(wanted));
            self.compared_columns().iter().all(|&(at, entry, _)| {
                let is_same = || {
                    pg_sys::datum_image_eq(
                        found.datums[at],
                        wanted.datums[at],
                        (*entry).typbyval,
                        (*entry).typlen.into(),
                    )
                };
                found.nulls[at] == wanted.nulls[at] && (found.nulls[at] || is_same())
            })
        }
    }

    pub unsafe fn close(self) {
        if let Method::Index { scan, .. } = self.method {
            // SAFETY: it is ended only here.
            unsafe { pg_sys::index_endscan(scan) }
        }
    }
}

unsafe fn place_of(row: *mut TupleTableSlot) -> Place {
    // SAFETY: the slot is live.
    let ItemPointerData { ip_blkid, ip_posid } = unsafe { (*row).tts_tid };
    (u32::from(ip_blkid.bi_hi) << 16 | u32::from(ip_blkid.bi_lo), ip_posid)
}

unsafe fn by_index(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    is_identity: impl Fn(usize) -> bool,
) -> Option<Method> {
    // SAFETY: as `build_replindex_scan_key` does it. Each array of the index has an entry for each part of its key.
    unsafe {
        let count = (*(*index).rd_index).indnkeyatts as usize;
        let numbers = std::slice::from_raw_parts((&raw const (*(*index).rd_index).indkey.values).cast::<i16>(), count);
        let columns = numbers.iter().map(|number| usize::try_from(number - 1).ok().filter(|&at| is_identity(at)));
        let columns: Vec<_> =
            columns.collect::<Option<_>>().filter(|_| (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID)?;
        let key = |part: usize| {
            let (family, of_type, equal) =
                (*(*index).rd_opfamily.add(part), *(*index).rd_opcintype.add(part), pg_sys::BTEqualStrategyNumber);
            let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(family, of_type, of_type, equal as _));
            let mut key = pg_sys::ScanKeyData::default();
            pg_sys::ScanKeyInit(&mut key, part as i16 + 1, equal as _, function, pg_sys::Datum::null());
            pg_sys::ScanKeyData { sk_collation: *(*index).rd_indcollation.add(part), ..key }
        };
        let keys = (0..count).map(key).collect();
        Some(Method::Index { scan: compat::begin_index_scan(table, index, snapshot, count), keys, columns })
    }
}

unsafe fn by_whole_row(table: pg_sys::Relation) -> Option<Method> {
    // SAFETY: the table is open.
    unsafe {
        let columns = compat::attributes((*table).rd_att).iter().enumerate();
        let compared = columns.filter(|(_, it)| !it.attisdropped && it.attgenerated == 0).map(|(at, column)| {
            let entry = pg_sys::lookup_type_cache(
                column.atttypid,
                (pg_sys::TYPECACHE_EQ_OPR_FINFO | pg_sys::TYPECACHE_HASH_PROC_FINFO) as _,
            );
            ((*entry).eq_opr_finfo.fn_oid != pg_sys::InvalidOid).then_some((at, entry, column.attcollation))
        });
        compared.collect::<Option<_>>().map(Method::WholeRow)
    }
}
