//! What differs between major versions.

use std::ptr::null_mut;

use partrep_core::model::Oid;
use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use crate::pg::sys::server;

/// Ends the subscription's apply worker and waits for that. The launcher starts another.
pub fn stop_apply_worker(subscription: Oid) {
    let subscription = subscription.into();
    // SAFETY: each takes any OID. Each closure holds only the call.
    unsafe {
        pg_guard_ffi_boundary(|| server::logicalrep_worker_stop(subscription, pg_sys::InvalidOid));
        #[cfg(not(feature = "pg15"))]
        pg_guard_ffi_boundary(|| server::ApplyLauncherForgetWorkerStartTime(subscription));
        pg_guard_ffi_boundary(|| server::ApplyLauncherWakeupAtCommit());
    }
}

/// An executor whose range table is this one table.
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
