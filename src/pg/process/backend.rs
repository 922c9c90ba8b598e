//! Waiting, waking other processes, and facts about this one.

use std::time::Duration;

use partrep_core::model::Oid;
use pgrx::pg_sys;

use crate::pg::allow_cancel;

/// What a worker is started for.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Assignment {
    /// Zero for the shared catalogs only.
    pub database: Oid,
    pub subscription: Oid,
}

/// Waits for the time to pass, or less if this process is woken.
pub fn pause(time: Duration) {
    wait(time, None);
}

/// The same, and for a socket to be ready for these events. Returns whether it is.
pub(in crate::pg) fn wait(time: Duration, socket: Option<(i32, u32)>) -> bool {
    let (socket, ready) = socket.unwrap_or((-1, 0));
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | ready;
    let milliseconds = time.as_millis().clamp(1, i32::MAX as u128) as _;
    // SAFETY: the latch is this process's own.
    let happened = unsafe {
        let happened =
            pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, events as i32, socket, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        happened
    };
    allow_cancel();
    happened as u32 & ready != 0
}

pub fn own_pid() -> i32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyProcPid }
}

pub fn own_database() -> Oid {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyDatabaseId }.into()
}

/// Whether a process with this ID is connected to this database.
pub fn is_running(pid: i32) -> bool {
    // SAFETY: the entry is in shared memory, which stays mapped. At worst it has just been reused.
    unsafe { pg_sys::BackendPidGetProc(pid).as_ref().is_some_and(|process| process.databaseId == pg_sys::MyDatabaseId) }
}

pub fn wake(pid: i32) {
    // SAFETY: as above, and waking the wrong process does no harm.
    unsafe {
        let process = pg_sys::BackendPidGetProc(pid);
        if !process.is_null() {
            pg_sys::SetLatch(&raw mut (*process).procLatch);
        }
    }
}

/// Differs from the last value if any catalog of this database may have changed since.
pub fn catalog_activity() -> u64 {
    // SAFETY: reads a global.
    unsafe { pg_sys::SharedInvalidMessageCounter }
}

/// Differs after `pg_upgrade`, and is the same on a physical standby.
pub fn system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// When the postmaster started.
pub fn server_start() -> i64 {
    // SAFETY: reads a global.
    unsafe { pg_sys::PgStartTime }
}

pub fn is_standby() -> bool {
    // SAFETY: reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}
