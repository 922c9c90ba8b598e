//! The start of a logical replication worker, and what it is for.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::written;
use crate::pg::error::guard;
use crate::pg::sys::server;
use crate::pg::{compat, process, role, spi, subscription, xact};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// It receives the stream.
    Leader,
    /// It applies a streamed transaction for the leader with this process ID.
    Parallel(i32),
    TableSync(Oid),
}

type AtStart = fn(Oid, Duty);

static IS_PRELOADED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static AT_START: Cell<Option<AtStart>> = const { Cell::new(None) };
    static BEFORE_COMMIT: Cell<Option<fn()>> = const { Cell::new(None) };
}

pub fn is_preloaded() -> bool {
    IS_PRELOADED.load(Ordering::Relaxed)
}

/// If this library is being preloaded, each worker will call this with its subscription. It does so in the transaction
/// in which it has read that subscription, before it connects to the publisher.
pub fn call_at_start(function: AtStart) {
    // SAFETY: reads a global. The server's processes inherit the callback.
    unsafe {
        if pg_sys::process_shared_preload_libraries_in_progress {
            IS_PRELOADED.store(true, Ordering::Relaxed);
            AT_START.set(Some(function));
            pg_sys::RegisterXactCallback(Some(on_transaction_end), std::ptr::null_mut());
        }
    }
}

/// Once, before this worker next commits or prepares a transaction. This itself does not call the server.
pub fn call_before_commit(function: fn()) {
    BEFORE_COMMIT.set(Some(function));
}

extern "C-unwind" fn on_transaction_end(event: pg_sys::XactEvent::Type, _: *mut c_void) {
    // SAFETY: the server calls this directly, at a point where a transaction may still run queries and fail.
    let run = |function: &dyn Fn()| unsafe { guard(|| xact::querying(function)) };
    if matches!(event, pg_sys::XactEvent::XACT_EVENT_PRE_COMMIT | pg_sys::XactEvent::XACT_EVENT_PRE_PREPARE)
        && let Some(((subscription, _), duty)) = subscription::being_applied().zip(duty())
    {
        if let Some(function) = AT_START.take() {
            run(&|| function(subscription, duty));
        }
        if let Some(function) = BEFORE_COMMIT.take() {
            run(&function);
        }
        // SAFETY: as above.
        unsafe { guard(written::before_commit) };
        super::log::keep_listening();
    } else if matches!(event, pg_sys::XactEvent::XACT_EVENT_COMMIT | pg_sys::XactEvent::XACT_EVENT_PREPARE) {
        written::after_commit(duty() != Some(Duty::Leader));
    }
}

/// `None` outside a logical replication worker.
fn duty() -> Option<Duty> {
    // SAFETY: the global is null, or this process's own entry in shared memory.
    let worker = unsafe { server::MyLogicalRepWorker.as_ref() }?;
    Some(match (worker.relid.to_u32(), compat::leader_of(worker)) {
        (0, None) => Duty::Leader,
        (0, Some(leader)) => Duty::Parallel(leader),
        (table, _) => Duty::TableSync(table),
    })
}

/// Gives up the transaction and its locks, and has the launcher start apply again. Unlike an error, this is not counted
/// and does not fire `disable_on_error`.
pub fn restart() -> ! {
    let leader = if let Some(Duty::Parallel(leader)) = duty() { leader } else { process::own_pid() };
    role::as_superuser(|| spi::query("SELECT pg_terminate_backend($1::int)", &[&leader.to_string()]));
    loop {
        process::pause(Duration::from_secs(1));
    }
}

/// The same for a leader that has caught an error. `last` runs once the transaction has been given up.
pub fn leave(subscription: Oid, last: impl FnOnce()) -> ! {
    // SAFETY: this is how the server ends a worker, which may happen at any time.
    unsafe {
        pg_sys::error_context_stack = std::ptr::null_mut();
        pg_sys::AbortOutOfAnyTransaction();
        last();
        compat::allow_restart_at_once(subscription);
        pg_sys::proc_exit(0);
    }
    #[allow(unreachable_code, reason = "only some versions' bindings say that it does not return")]
    std::process::abort()
}
