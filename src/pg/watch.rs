//! Tells this process that one of a few tables may have changed, and has other processes told.

use std::cell::{Cell, RefCell};
use std::sync::Once;

use partrep_core::model::Oid;
use pgrx::pg_sys;

thread_local! {
    /// Leaked, since invalidations still arrive while the process exits.
    static WATCHED: RefCell<Option<&'static mut Vec<Oid>>> = const { RefCell::new(None) };
    static HAS_CHANGED: Cell<bool> = const { Cell::new(false) };
}

extern "C-unwind" fn table_changed(_: pg_sys::Datum, table: pg_sys::Oid) {
    let is_watched = WATCHED.with_borrow(|all| all.as_ref().is_some_and(|all| all.contains(&table.into())));
    HAS_CHANGED.set(HAS_CHANGED.get() || is_watched || table == pg_sys::InvalidOid);
}

/// In place of those that were watched before.
pub fn tables(tables: Vec<Oid>) {
    static REGISTER: Once = Once::new();
    // SAFETY: the callback calls nothing of the server's, and does not panic.
    REGISTER.call_once(|| unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(table_changed), pg_sys::Datum::null()) });
    WATCHED.with_borrow_mut(|watched| **watched.get_or_insert_with(|| Box::leak(Box::default())) = tables);
}

#[inline]
pub fn take_change() -> bool {
    HAS_CHANGED.replace(false)
}

/// Every process that watches the table is told when this transaction commits.
pub fn announce_change(table: Oid) {
    // SAFETY: raises for an unknown table.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(table.into()) }
}
