//! The rows that this worker's transactions write, as PostgreSQL counts them for its statistics.

use std::cell::Cell;
use std::ptr::null;

use partrep_core::model::Oid;
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::pg::compat;
use crate::pg::sys::server;

/// Neither function may call the server.
#[derive(Clone, Copy)]
pub struct Counter {
    /// Gets the inserts, updates and deletes of each table, after a commit.
    pub add: fn(Oid, [i64; 3]),
    /// Is called after that, and while a leader is idle. With true, no other call may follow soon.
    pub publish: fn(bool),
}

thread_local! {
    static COUNTER: Cell<Option<Counter>> = const { Cell::new(None) };
    static TRANSACTION: Cell<*const server::PgStat_SubXactStatus> = const { Cell::new(null()) };
}

pub fn count_rows(counter: Counter) {
    extern "C-unwind" fn at_exit(_: i32, _: pg_sys::Datum) {
        publish(true);
    }
    if COUNTER.replace(Some(counter)).is_none() {
        // SAFETY: the function takes no argument.
        unsafe { pg_sys::on_proc_exit(Some(at_exit), pg_sys::Datum::null()) };
    }
}

pub(super) fn publish(is_last: bool) {
    COUNTER.get().inspect(|counter| (counter.publish)(is_last));
}

/// Finding the list can fail, which must not happen after the commit.
pub(super) fn before_commit() {
    if COUNTER.get().is_some() {
        // SAFETY: a transaction is running.
        TRANSACTION.set(unsafe { pg_guard_ffi_boundary(|| server::pgstat_get_xact_stack_level(1)) });
    }
}

/// For a transaction that has just committed or been prepared.
pub(super) fn after_commit(is_last: bool) {
    // SAFETY: `before_commit` has found the list. It and its entries last until the transaction is cleaned up.
    unsafe {
        let Some((counter, transaction)) = COUNTER.get().zip(TRANSACTION.replace(null()).as_ref()) else { return };
        let mut next = transaction.first;
        while let Some(table) = next.as_ref() {
            let counts = [
                table.tuples_inserted + table.inserted_pre_truncdrop,
                table.tuples_updated + table.updated_pre_truncdrop,
                table.tuples_deleted + table.deleted_pre_truncdrop,
            ];
            (counter.add)(compat::counted_table(&*table.parent).into(), counts);
            next = table.next;
        }
    }
    publish(is_last);
}
