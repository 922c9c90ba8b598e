//! Hands messages to the walsender or to the SQL function.

use partrep_core::error::Error;
use partrep_core::model::Lsn;
use partrep_core::wire::output::{Sink, json};
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::pg::sys::server;
use crate::pg::{Encoding, raise, sender};

/// The server's limit on one allocation, less room for its headers.
const LONGEST_LINE: usize = (1 << 30) - 1024;

const REST_OF_LINE: usize = 1 << 20;

pub struct ServerSink {
    /// Owns the plugin, and so outlasts this.
    context: *mut pg_sys::LogicalDecodingContext,
    /// The SQL functions return `text` in the database's encoding. Only ASCII is valid both in that and in UTF-8.
    ascii_only: bool,
    through_sql: bool,
}

impl ServerSink {
    /// # Safety
    /// The context outlasts the result.
    pub(super) unsafe fn new(context: *mut pg_sys::LogicalDecodingContext, encoding: &Encoding) -> Self {
        // SAFETY: as the caller promises. Only a walsender's stream reports progress.
        let through_sql = unsafe { (*context).update_progress.is_none() };
        sender::batch_for_plugin(!through_sql);
        Self { context, through_sql, ascii_only: through_sql && !encoding.is_utf8() }
    }

    #[inline]
    fn write(&mut self, message: &[u8], lsn: Lsn) {
        check_line_length(message.len());
        let context = self.context;
        // SAFETY: the server raises outside a callback that may write. The closure holds only calls.
        unsafe {
            let current = std::mem::replace(&mut (*context).write_location, lsn);
            pg_guard_ffi_boundary(|| {
                server::OutputPluginPrepareWrite(context, true);
                server::appendBinaryStringInfo((*context).out, message.as_ptr().cast(), message.len() as i32);
                server::OutputPluginWrite(context, true);
            });
            (*context).write_location = current;
        }
    }
}

impl Sink for ServerSink {
    fn send(&mut self, message: &[u8], lsn: Lsn) {
        if self.ascii_only && !message.is_ascii() {
            self.write(&json::to_ascii(message), lsn);
        } else {
            self.write(message, lsn);
        }
    }

    #[inline]
    fn finish(&mut self) {
        if !self.through_sql {
            sender::note_commit();
        }
    }

    #[inline]
    fn reserve(&self, message: &mut Vec<u8>) {
        if message.len() > REST_OF_LINE {
            make_room(message, 0);
        }
    }

    /// A WAL sender stamps a message when it is begun, and an SQL function when it is done.
    fn position_of(&self, first: Lsn, end: Lsn) -> Lsn {
        if self.through_sql { end } else { first }
    }
}

impl Drop for ServerSink {
    fn drop(&mut self) {
        sender::batch_for_plugin(false);
    }
}

#[inline]
pub(super) fn check_line_length(length: usize) {
    if length > LONGEST_LINE {
        let hint = "In format 1, pass write-in-chunks. Leave a huge value out with filter-tables, filter-msg-prefixes or a \
                    publication's column list.";
        raise(error!(PROGRAM_LIMIT_EXCEEDED, "cannot send a line of more than 1 GB").hint(hint));
    }
}

/// Reserves memory for a large value, or raises. A failed allocation in Rust would abort the process,
/// and so restart the server.
#[cold]
pub(super) fn make_room(out: &mut Vec<u8>, length: usize) {
    check_line_length(out.len() + length);
    if out.try_reserve(length + REST_OF_LINE).or_else(|_| out.try_reserve_exact(length + REST_OF_LINE)).is_err() {
        raise(Error::new("53200", "out of memory").detail(format!("Failed on a value of {length} bytes.")));
    }
}
