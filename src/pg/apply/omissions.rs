//! What apply passes over without an error. It says so only in log messages, some of which are for debugging.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    /// An update or a delete has found no row. The message names the table, in whatever language.
    Row(String),
    /// `ALTER SUBSCRIPTION ... SKIP`
    Transaction,
}

impl Omission {
    /// `id` is the format of the message, before translation.
    pub(super) fn of(id: &[u8], message: impl Fn() -> String) -> Option<Self> {
        let is_about_row = || {
            id.starts_with(b"logical replication did not find row")
                || id.starts_with(b"conflict detected on relation") && message().contains("_missing")
        };
        if id.starts_with(b"logical replication starts skipping") {
            return Some(Self::Transaction);
        }
        is_about_row().then(|| Self::Row(message()))
    }
}

/// Has the server pass those messages to our hook. A reload can undo this, so it is repeated.
#[inline]
pub(super) fn lower_log_level() {
    // SAFETY: the global is this process's own. The hook keeps from the log what the setting excludes.
    unsafe { pg_sys::log_min_messages = pg_sys::log_min_messages.min(pg_sys::DEBUG1 as c_int) }
}

/// Whether `log_min_messages`, as it is configured, admits a message of this level.
pub(super) fn is_to_be_logged(level: u32) -> bool {
    use pg_sys::{DEBUG1, FATAL, INFO, LOG, LOG_SERVER_ONLY, NOTICE, PANIC, PGERROR, WARNING};
    // SAFETY: the setting exists, and its value is a static name.
    let configured = unsafe { CStr::from_ptr(pg_sys::GetConfigOptionResetString(c"log_min_messages".as_ptr())) };
    let least = match configured.to_bytes() {
        b"info" => INFO,
        b"notice" => NOTICE,
        b"warning" => WARNING,
        b"error" => PGERROR,
        b"log" => LOG,
        b"fatal" => FATAL,
        b"panic" => PANIC,
        _ => return true,
    };
    // In the server's log, LOG ranks between ERROR and FATAL.
    let rank = |level| if matches!(level, LOG | LOG_SERVER_ONLY) { 2 * PGERROR + 1 } else { 2 * level };
    level > DEBUG1 && rank(level) >= rank(least)
}
