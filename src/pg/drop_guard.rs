//! Refuses to drop one table. An event trigger could not, since it goes with the same extension.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use partrep_core::error::Error;
use partrep_core::model::Oid;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ObjectAccessType as Access, Oid as PgOid};

use super::error::guard;
use super::raise;

thread_local! {
    /// `None` until our hook is installed.
    static NEXT_HOOK: Cell<Option<pg_sys::object_access_hook_type>> = const { Cell::new(None) };
    static PROTECTED: RefCell<Option<(Oid, Error)>> = const { RefCell::new(None) };
}

/// From now on, dropping the table in this process raises the error.
pub fn protect(table: Option<(Oid, Error)>) {
    if table.is_some() && NEXT_HOOK.get().is_none() {
        // SAFETY: done once, and the earlier hook is still called.
        NEXT_HOOK.set(Some(unsafe { (&raw mut pg_sys::object_access_hook).replace(Some(on_access)) }));
    }
    PROTECTED.set(table);
}

unsafe extern "C-unwind" fn on_access(access: Access::Type, class: PgOid, id: PgOid, part: i32, arg: *mut c_void) {
    // SAFETY: the arguments are the server's, and pass on unchanged.
    unsafe {
        guard(|| {
            if let Some(next) = NEXT_HOOK.get().flatten() {
                pg_guard_ffi_boundary(|| next(access, class, id, part, arg));
            }
            let is_dropped = |table| (access, class, id) == (Access::OAT_DROP, pg_sys::RelationRelationId, table);
            let refusal = PROTECTED.with_borrow(|it| it.as_ref().filter(|it| is_dropped(it.0.into())).cloned());
            if let Some((_, error)) = refusal {
                raise(error);
            }
        });
    }
}
