//! What a worker logs: the error that ends it, and what it passes over.

use std::cell::OnceCell;
use std::ffi::{CStr, c_char};

use partrep_core::error::Error;
use partrep_core::model::Name;
use pgrx::pg_sys;

use super::omissions::{self, Omission};
use crate::pg::Encoding;
use crate::pg::error::unpack_sqlstate;

pub struct Logged {
    pub error: Error,
    pub context: String,
    /// These three are set for the violation of a constraint.
    pub table: Option<Name>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub domain: Option<Name>,
    pub routine: Option<String>,
}

/// These run while a message is being reported, so they must not call the server.
pub struct Listener {
    pub error: fn(Logged),
    pub omission: fn(Omission),
}

struct Hook {
    listener: Listener,
    encoding: Encoding,
    next: pg_sys::emit_log_hook_type,
}

thread_local! {
    static HOOK: OnceCell<Hook> = const { OnceCell::new() };
}

pub fn listen(listener: Listener) {
    let encoding = Encoding::of_database();
    // SAFETY: done once, and the earlier hook is still called.
    let install = || unsafe { (&raw mut pg_sys::emit_log_hook).replace(Some(on_log)) };
    HOOK.with(|hook| _ = hook.get_or_init(|| Hook { listener, encoding, next: install() }));
    keep_listening();
}

#[inline]
pub(super) fn keep_listening() {
    // SAFETY: reads a global.
    if unsafe { pg_sys::log_min_messages } > pg_sys::DEBUG1 as i32 && HOOK.with(|hook| hook.get().is_some()) {
        omissions::lower_log_level();
    }
}

unsafe extern "C-unwind" fn on_log(data: *mut pg_sys::ErrorData) {
    // SAFETY: the server passes the message that it is about to log, whose strings are null or terminated.
    let tell = |hook: &Hook| unsafe {
        let data = &*data;
        let text = |text: *mut c_char| (!text.is_null()).then(|| hook.encoding.string(text));
        if data.elevel == pg_sys::PGERROR as i32 {
            let error = Error::new(&unpack_sqlstate(data.sqlerrcode), text(data.message).unwrap_or_default());
            (hook.listener.error)(Logged {
                error: Error { detail: text(data.detail), hint: text(data.hint), ..error },
                context: text(data.context).unwrap_or_default(),
                table: text(data.schema_name).zip(text(data.table_name)).map(|(schema, name)| Name { schema, name }),
                column: text(data.column_name),
                constraint: text(data.constraint_name),
                domain: text(data.schema_name)
                    .zip(text(data.datatype_name))
                    .map(|(schema, name)| Name { schema, name }),
                routine: text(data.funcname.cast_mut()),
            });
        } else if !data.message_id.is_null() {
            let message = || text(data.message).unwrap_or_default();
            Omission::of(CStr::from_ptr(data.message_id).to_bytes(), message)
                .into_iter()
                .for_each(hook.listener.omission);
        }
    };
    // A second error must not take the place of the first. At exit, the thread's values may be gone.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| HOOK.try_with(|hook| hook.get().map(tell))));
    // SAFETY: as above. A hook may keep a message from the log.
    unsafe {
        if !omissions::is_to_be_logged((*data).elevel as u32) {
            return (*data).output_to_server = false;
        }
    }
    if let Ok(Some(next)) = HOOK.try_with(|hook| hook.get()?.next) {
        // SAFETY: the argument passes on unchanged, and this frame has nothing to drop.
        unsafe { next(data) }
    }
}
