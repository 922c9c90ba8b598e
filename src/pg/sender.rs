//! Has a WAL sender write several messages at once, where its client asks for that or our plugin is decoding.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{c_char, c_int, c_void};

use partrep_core::apply::SendBuffer;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::sys::server::{self, PQcommMethods};

/// A server without this library takes it for a setting that it does not know yet.
pub const REQUEST: &std::ffi::CStr = c"SET partrep.batch_writes = on";

static BATCH_WRITES: GucSetting<bool> = GucSetting::<bool>::new(false);

thread_local! {
    static ORIGINAL: OnceCell<&'static PQcommMethods> = const { OnceCell::new() };
    static IS_PLUGIN: Cell<bool> = const { Cell::new(false) };
    static BUFFER: RefCell<SendBuffer> = RefCell::default();
}

pub fn define_setting() {
    let (name, flags) = (c"partrep.batch_writes", GucFlags::DISALLOW_IN_FILE | GucFlags::NO_SHOW_ALL);
    let description = c"Has a logical WAL sender write several messages at once. Fast apply sets it.";
    // SAFETY: the hook does not panic.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            description,
            c"",
            &BATCH_WRITES,
            GucContext::Userset,
            flags,
            None,
            Some(install),
            None,
        );
    }
}

/// Its messages wait until it calls `note_commit`.
pub(super) fn batch_for_plugin(is_on: bool) {
    IS_PLUGIN.set(is_on);
    // SAFETY: the hook does not use its second argument.
    unsafe { install(is_on, std::ptr::null_mut()) }
}

pub(super) fn note_commit() {
    BUFFER.with_borrow_mut(SendBuffer::note_commit);
}

unsafe extern "C-unwind" fn install(is_on: bool, _: *mut c_void) {
    // SAFETY: the pointer is this process's own, and points to a static table.
    unsafe {
        if is_on && pg_sys::am_db_walsender && ORIGINAL.with(|it| it.set(&*server::PqCommMethods)).is_ok() {
            let (flush_if_writable, is_send_pending) = (Some(flush_if_writable as _), Some(is_send_pending as _));
            let wrapped = PQcommMethods {
                flush_if_writable,
                is_send_pending,
                putmessage_noblock: Some(queue),
                ..*server::PqCommMethods
            };
            server::PqCommMethods = Box::leak(Box::new(wrapped));
        }
    }
}

// An error of the server jumps over these frames, which hold nothing to drop or borrowed while they call it. Only a sender
// that is streaming calls them.

unsafe fn original() -> &'static PQcommMethods {
    // SAFETY: it is set before any function is replaced.
    ORIGINAL.with(|it| unsafe { *it.get().unwrap_unchecked() })
}

unsafe extern "C-unwind" fn queue(tag: c_char, bytes: *const c_char, length: usize) {
    // SAFETY: the server passes a message of this length, and has every function.
    unsafe {
        let frame = if tag as u8 == b'd' && (IS_PLUGIN.get() || BATCH_WRITES.get()) {
            std::slice::from_raw_parts(bytes.cast(), length)
        } else {
            b"?"
        };
        BUFFER.with_borrow_mut(|buffer| if IS_PLUGIN.get() { buffer.add_text(frame) } else { buffer.add(frame) });
        original().putmessage_noblock.unwrap_unchecked()(tag, bytes, length);
    }
}

unsafe extern "C-unwind" fn flush_if_writable() -> c_int {
    // SAFETY: a sender has an entry, in which only it writes its position. A standby has no flush position.
    unsafe {
        let undecoded = || match pg_sys::am_cascading_walsender {
            true => 0,
            false => server::GetFlushRecPtr(std::ptr::null_mut()).saturating_sub((*pg_sys::MyWalSnd).sentPtr),
        };
        if BUFFER.with_borrow_mut(|buffer| buffer.can_wait(undecoded)) {
            return 0;
        }
        let result = original().flush_if_writable.unwrap_unchecked()();
        if !original().is_send_pending.unwrap_unchecked()() {
            BUFFER.take();
        }
        result
    }
}

unsafe extern "C-unwind" fn is_send_pending() -> bool {
    // SAFETY: the server has every function.
    !BUFFER.with_borrow(SendBuffer::is_waiting) && unsafe { original().is_send_pending.unwrap_unchecked()() }
}
