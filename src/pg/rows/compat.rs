//! What differs between major versions.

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
