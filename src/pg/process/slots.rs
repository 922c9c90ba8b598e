//! Who has the server's background worker slots.

use std::ffi::CStr;

use partrep_core::follow::Slots;
use pgrx::pg_sys;

use crate::pg::{settings, subscription};

/// The process ID and the `backend_type` of each background worker that has started.
pub fn running_workers() -> Vec<(i32, String)> {
    // SAFETY: the array is in shared memory, and at worst an ID has just gone. The type is null or a terminated string.
    unsafe {
        let all = std::slice::from_raw_parts((*pg_sys::ProcGlobal).allProcs, pg_sys::MaxBackends as usize);
        let kind = |pid| pg_sys::GetBackgroundWorkerTypeByPid(pid).as_ref().map(|kind| CStr::from_ptr(kind));
        let pids = all.iter().map(|process| (&raw const process.pid).read_volatile()).filter(|&pid| pid > 0);
        pids.filter_map(|pid| Some((pid, kind(pid)?.to_string_lossy().into_owned()))).collect()
    }
}

/// How many more workers we may start, if those of the kind `apart_from` were gone. It needs a transaction.
pub fn spare_slots(apart_from: Option<&str>) -> i32 {
    let number = |name| settings::value(name).and_then(|value| value.parse().ok()).unwrap_or(0);
    let mut slots = Slots {
        max_worker_processes: number("max_worker_processes"),
        max_logical_replication_workers: number("max_logical_replication_workers"),
        max_sync_workers_per_subscription: number("max_sync_workers_per_subscription"),
        subscriptions: subscription::of_all_databases().len() as i32,
        ..Slots::default()
    };
    for (_, kind) in running_workers() {
        match kind.as_str() {
            "logical replication launcher" | "parallel worker" => {}
            kind if kind.starts_with("logical replication") => slots.replication_workers += 1,
            kind => slots.other_workers += i32::from(Some(kind) != apart_from),
        }
    }
    slots.spare()
}
