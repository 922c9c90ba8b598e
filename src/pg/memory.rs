//! Memory contexts.

use std::ffi::CStr;

use pgrx::pg_sys::{self, MemoryContext};

use super::error::in_drop;

/// # Safety
/// The parent is a live context.
pub(super) unsafe fn create(parent: MemoryContext, name: &'static CStr, first_block: u32) -> MemoryContext {
    let largest_block = pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize;
    // SAFETY: as the caller promises. The name is not copied, and is static.
    unsafe { pg_sys::AllocSetContextCreateInternal(parent, name.as_ptr(), 0, first_block as usize, largest_block) }
}

/// Runs `body` with its allocations in `context`. After an error, the abort chooses the context.
///
/// # Safety
/// The context is live.
#[inline(always)]
pub(super) unsafe fn within<T>(context: pg_sys::MemoryContext, body: impl FnOnce() -> T) -> T {
    // SAFETY: as the caller promises.
    unsafe {
        let outer = (&raw mut pg_sys::CurrentMemoryContext).replace(context);
        let value = body();
        pg_sys::CurrentMemoryContext = outer;
        value
    }
}

/// A context that lasts as long as this value.
///
/// It is not a child of the decoding context, because the server deletes those before it drops the plugin.
pub(super) struct OwnedContext(pub pg_sys::MemoryContext);

impl OwnedContext {
    pub fn new() -> Self {
        // SAFETY: the top context is always live.
        Self(unsafe { create(pg_sys::TopMemoryContext, c"pg_partrep decoding cache", pg_sys::ALLOCSET_SMALL_INITSIZE) })
    }

    /// What is needed to call a function, kept in this context.
    pub fn function(&self, function: pg_sys::Oid) -> *mut pg_sys::FmgrInfo {
        // SAFETY: the context is live, and the lookup raises for an unknown function.
        unsafe {
            let info = pg_sys::MemoryContextAllocZero(self.0, size_of::<pg_sys::FmgrInfo>()).cast();
            pg_sys::fmgr_info_cxt(function, info, self.0);
            info
        }
    }
}

impl Drop for OwnedContext {
    fn drop(&mut self) {
        // SAFETY: it is deleted only here. It is still current if an error came from `within`.
        in_drop(|| unsafe {
            if pg_sys::CurrentMemoryContext == self.0 {
                pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext;
            }
            pg_sys::MemoryContextDelete(self.0);
        });
    }
}
