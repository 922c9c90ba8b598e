//! Server calls that differ between the supported major versions.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Node, Oid};

use super::sys::server;

pub const SERVER_VERSION: u32 = pg_sys::PG_VERSION_NUM;

pub(super) fn can_set_role(member: Oid, role: Oid) -> bool {
    // SAFETY: takes any OIDs.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::is_member_of_role(member, role);
        #[cfg(not(feature = "pg15"))]
        return pg_sys::member_can_set_role(member, role);
    }
}

pub(super) fn has_schema_right(role: Oid, schema: Oid, right: u32) -> bool {
    // SAFETY: raises for an unknown schema.
    unsafe {
        #[cfg(feature = "pg15")]
        let result = pg_sys::pg_namespace_aclcheck(schema, role, right);
        #[cfg(not(feature = "pg15"))]
        let result = pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, right.into());
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

pub(super) fn add_subscription_table(subscription: Oid, table: Oid, state: std::ffi::c_char) {
    // SAFETY: raises if the table is already there. The closure holds only the call.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        pg_guard_ffi_boundary(|| server::AddSubscriptionRelState(subscription, table, state, 0));
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        pg_guard_ffi_boundary(|| server::AddSubscriptionRelState(subscription, table, state, 0, true));
    }
}

/// SIGTERM then ends this process at its next check for interrupts, and SIGHUP asks it to reload its settings.
pub(super) fn handle_worker_signals() {
    // SAFETY: both handlers are the server's own. The bindings wrap them, so they are looked up raw.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        use pg_sys::pqsignal;
        #[cfg(feature = "pg18")]
        use pg_sys::pqsignal_be as pqsignal;
        pqsignal(pg_sys::SIGTERM as i32, Some(server::die));
        pqsignal(pg_sys::SIGHUP as i32, Some(server::SignalHandlerForConfigReload));
    }
}

/// Ends the subscription's apply worker and waits for that. The launcher starts another.
pub fn stop_apply_worker(subscription: partrep_core::model::Oid) {
    let subscription = subscription.into();
    // SAFETY: each takes any OID. Each closure holds only the call.
    unsafe {
        pg_guard_ffi_boundary(|| server::logicalrep_worker_stop(subscription, pg_sys::InvalidOid));
        allow_restart_at_once(subscription.into());
        pg_guard_ffi_boundary(|| server::ApplyLauncherWakeupAtCommit());
    }
}

/// On 15, the launcher waits for `wal_retrieve_retry_interval` in any case.
#[cfg_attr(feature = "pg15", allow(unused_variables))]
pub(super) fn allow_restart_at_once(subscription: partrep_core::model::Oid) {
    #[cfg(not(feature = "pg15"))]
    // SAFETY: takes any OID. The closure holds only the call.
    unsafe {
        pg_guard_ffi_boundary(|| server::ApplyLauncherForgetWorkerStartTime(subscription.into()));
    }
}

/// The leader's process ID, for a parallel apply worker.
#[cfg_attr(feature = "pg15", allow(unused_variables))]
pub(super) fn leader_of(worker: &server::LogicalRepWorker) -> Option<i32> {
    #[cfg(feature = "pg15")]
    return None;
    #[cfg(not(feature = "pg15"))]
    return Some(worker.leader_pid).filter(|&pid| pid > 0);
}

pub(super) fn counted_table(counts: &pg_sys::PgStat_TableStatus) -> Oid {
    #[cfg(feature = "pg15")]
    return counts.t_id;
    #[cfg(not(feature = "pg15"))]
    return counts.id;
}

/// For a leader. It holds for the transactions that begin from now on.
pub fn forbid_parallel_apply() {
    #[cfg(not(feature = "pg15"))]
    // SAFETY: the global is null or this worker's entry. No other process uses this field.
    if let Some(worker) = unsafe { server::MyLogicalRepWorker.as_mut() } {
        worker.parallel_apply = false;
    }
}

/// The values of these two options of pgoutput, where they are set.
///
/// # Safety
/// The options are those of a logical stream.
pub(super) unsafe fn streaming_and_origin(options: &pg_sys::WalRcvStreamOptions) -> (Option<&CStr>, Option<&CStr>) {
    // SAFETY: as the caller promises. The strings are null or terminated.
    unsafe {
        let logical = &options.proto.logical;
        #[cfg(feature = "pg15")]
        return (logical.streaming.then_some(c"on"), None);
        #[cfg(not(feature = "pg15"))]
        return [logical.streaming_str, logical.origin].map(|it| it.as_ref().map(|it| CStr::from_ptr(it))).into();
    }
}

/// An executor state whose range table is this one table. It also sets up `recheck`.
///
/// # Safety
/// The table is open for writing.
pub(super) unsafe fn executor_state(table: pg_sys::Relation, recheck: &mut pg_sys::EPQState) -> *mut pg_sys::EState {
    // SAFETY: as the caller promises. The parser's lists are what the executor takes.
    unsafe {
        let (parser, state) = (pg_sys::make_parsestate(null_mut()), pg_sys::CreateExecutorState());
        pg_sys::addRangeTableEntryForRelation(parser, table, pg_sys::RowExclusiveLock as _, null_mut(), false, false);
        let tables = (*parser).p_rtable;
        #[cfg(feature = "pg15")]
        pg_sys::ExecInitRangeTable(state, tables);
        #[cfg(any(feature = "pg16", feature = "pg17"))]
        pg_sys::ExecInitRangeTable(state, tables, (*parser).p_rteperminfos);
        #[cfg(feature = "pg18")]
        pg_sys::ExecInitRangeTable(state, tables, (*parser).p_rteperminfos, pg_sys::bms_make_singleton(1));
        #[cfg(feature = "pg15")]
        pg_sys::EvalPlanQualInit(recheck, state, null_mut(), null_mut(), -1);
        #[cfg(not(feature = "pg15"))]
        pg_sys::EvalPlanQualInit(recheck, state, null_mut(), null_mut(), -1, null_mut());
        state
    }
}

/// Inserts the slot's row, or puts it in place of the one at `replaced`, and makes the index entries that this needs.
///
/// # Safety
/// `target` is a result relation of `state` whose indexes are open, and the slot has its columns.
pub(super) unsafe fn write_row(
    state: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    replaced: Option<pg_sys::ItemPointer>,
    slot: *mut pg_sys::TupleTableSlot,
) {
    #[cfg(feature = "pg15")]
    let (none, mut indexes) = (false, true);
    #[cfg(not(feature = "pg15"))]
    let (none, mut indexes) = (pg_sys::TU_UpdateIndexes::TU_None, pg_sys::TU_UpdateIndexes::TU_All);
    // SAFETY: as the caller promises. A row that has been changed meanwhile raises.
    unsafe {
        let table = (*target).ri_RelationDesc;
        match replaced {
            Some(tid) => pg_sys::simple_table_tuple_update(table, tid, slot, (*state).es_snapshot, &mut indexes),
            None => pg_sys::simple_table_tuple_insert(table, slot),
        }
        if indexes != none {
            #[cfg(feature = "pg15")]
            let only_summarizing = false;
            #[cfg(not(feature = "pg15"))]
            let only_summarizing = indexes == pg_sys::TU_UpdateIndexes::TU_Summarizing;
            insert_index_entries(state, target, slot, only_summarizing);
        }
    }
}

/// Inserts the rows at once, and makes their index entries. `each` sees each row afterwards. The rows are freed.
///
/// # Safety
/// As for `write_row`. There is a heap slot for each row.
pub(super) unsafe fn insert_rows(
    state: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    rows: &[pg_sys::HeapTuple],
    slots: &mut [*mut pg_sys::TupleTableSlot],
    mut each: impl FnMut(*mut pg_sys::TupleTableSlot),
) {
    // SAFETY: as the caller promises. An error jumps over the closures, which hold nothing to drop.
    unsafe {
        let (table, command) = ((*target).ri_RelationDesc, pg_sys::GetCurrentCommandId(true));
        pg_guard_ffi_boundary(|| {
            rows.iter().zip(&*slots).for_each(|(&row, &slot)| _ = server::ExecStoreHeapTuple(row, slot, true))
        });
        pg_sys::heap_multi_insert(table, slots.as_mut_ptr(), rows.len() as _, command, 0, null_mut());
        for &slot in &*slots {
            if (*target).ri_NumIndices > 0 {
                insert_index_entries(state, target, slot, false);
            }
            each(slot);
        }
        pg_guard_ffi_boundary(|| slots.iter().for_each(|&slot| (*(*slot).tts_ops).clear.unwrap_unchecked()(slot)));
    }
}

#[inline]
#[cfg_attr(feature = "pg15", allow(unused_variables))]
unsafe fn insert_index_entries(
    state: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    slot: *mut pg_sys::TupleTableSlot,
    only_summarizing: bool,
) {
    // SAFETY: the row has just been written to the target.
    unsafe {
        #[cfg(feature = "pg15")]
        pg_sys::ExecInsertIndexTuples(target, slot, state, false, false, null_mut(), null_mut());
        #[cfg(not(feature = "pg15"))]
        pg_sys::ExecInsertIndexTuples(target, slot, state, false, false, null_mut(), null_mut(), only_summarizing);
    }
}

/// Runs `body` as the role that apply writes to this table as.
///
/// # Safety
/// This is an apply worker, and the table is open.
#[inline(always)]
#[cfg_attr(feature = "pg15", allow(unused_variables))]
pub(super) unsafe fn as_apply_role<T>(table: pg_sys::Relation, body: impl FnOnce() -> T) -> T {
    #[cfg(not(feature = "pg15"))]
    // SAFETY: as the caller promises. The role is restored below, or by the abort after an error.
    unsafe {
        let (subscription, owner) = (&*server::MySubscription, (*(*table).rd_rel).relowner);
        if !subscription.runasowner && owner != subscription.owner {
            let mut context = std::mem::zeroed();
            pg_guard_ffi_boundary(|| server::SwitchToUntrustedUser(owner, &mut context));
            let value = body();
            pg_guard_ffi_boundary(|| server::RestoreUserContext(&mut context));
            return value;
        }
    }
    body()
}

/// Null if the leaf has its root's layout.
///
/// # Safety
/// Routing in `state` has opened the leaf.
#[cfg_attr(feature = "pg15", allow(unused_variables))]
pub(super) unsafe fn root_to_leaf_map(
    leaf: *mut pg_sys::ResultRelInfo,
    state: *mut pg_sys::EState,
) -> *mut pg_sys::TupleConversionMap {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(feature = "pg15")]
        return (*leaf).ri_RootToPartitionMap;
        #[cfg(not(feature = "pg15"))]
        return pg_sys::ExecGetRootToChildMap(leaf, state);
    }
}

/// # Safety
/// The table is open.
pub(super) unsafe fn identity_or_primary_key(table: pg_sys::Relation) -> Oid {
    // SAFETY: as the caller promises. The call fills in both fields.
    unsafe {
        let identity = pg_sys::RelationGetReplicaIndex(table);
        if identity == pg_sys::InvalidOid { (*table).rd_pkindex } else { identity }
    }
}

/// # Safety
/// Both are open, and the snapshot outlasts the scan.
pub(super) unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: usize,
) -> pg_sys::IndexScanDesc {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        return pg_sys::index_beginscan(table, index, snapshot, keys as _, 0);
        #[cfg(feature = "pg18")]
        return pg_sys::index_beginscan(table, index, snapshot, null_mut(), keys as _, 0);
    }
}

/// During a long run of changes that are not sent, the plugin must keep the client alive. From 16 on the server does.
pub(super) const PLUGIN_REPORTS_PROGRESS: bool = cfg!(feature = "pg15");

/// The old and the new tuple. Either may be null.
///
/// # Safety
/// The change is an insert, an update or a delete.
#[inline]
pub(super) unsafe fn change_tuples(change: &pg_sys::ReorderBufferChange) -> [pg_sys::HeapTuple; 2] {
    // SAFETY: those changes use this member of the union.
    let tuples = unsafe { [change.data.tp.oldtuple, change.data.tp.newtuple] };
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    let tuples = tuples.map(|buffer| {
        // SAFETY: a buffer that is there holds a tuple.
        unsafe { buffer.as_mut() }.map_or(std::ptr::null_mut(), |buffer| &raw mut buffer.tuple)
    });
    tuples
}

/// # Safety
/// The descriptor outlasts the result.
#[inline]
pub(super) unsafe fn attributes<'a>(columns: pg_sys::TupleDesc) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor ends with `natts` attributes, which 18 puts after as many compact ones.
    unsafe {
        let count = (*columns).natts as usize;
        #[cfg(not(feature = "pg18"))]
        let first = (&raw const (*columns).attrs).cast();
        #[cfg(feature = "pg18")]
        let first = (&raw const (*columns).compact_attrs).cast::<pg_sys::CompactAttribute>().add(count).cast();
        std::slice::from_raw_parts(first, count)
    }
}

/// # Safety
/// The expression is over the open table, as its first relation.
#[cfg_attr(not(feature = "pg18"), allow(unused_variables))]
pub(super) unsafe fn expand_virtual_columns(expression: *mut Node, table: pg_sys::Relation) -> *mut Node {
    #[cfg(feature = "pg18")]
    // SAFETY: as the caller promises.
    let expression = unsafe { pg_sys::expand_generated_columns_in_expr(expression, table, 1) };
    expression
}

#[cfg_attr(not(feature = "pg18"), allow(unused_variables))]
pub(super) fn publishes_generated_columns(publication: &pg_sys::FormData_pg_publication) -> bool {
    #[cfg(feature = "pg18")]
    return publication.pubgencols as u8 == b's';
    #[cfg(not(feature = "pg18"))]
    return false;
}

/// Has the decoder keep in memory whatever `body` queues.
pub(super) fn without_streaming(body: impl FnOnce()) {
    // SAFETY: the globals are this process's own, and are restored after an error too.
    let set = |global: *mut i32, value| unsafe {
        scopeguard::guard(global.replace(value), move |earlier| global.write(earlier))
    };
    let _memory = set(&raw mut pg_sys::logical_decoding_work_mem, i32::MAX);
    #[cfg(not(feature = "pg15"))]
    let _mode = set(&raw mut pg_sys::debug_logical_replication_streaming, 0);
    body()
}
