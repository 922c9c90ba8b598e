//! What the server calls, handed on to a safe [`Plugin`].

use std::ffi::{CStr, c_char, c_int};
use std::{ptr, slice};

use partrep_core::model::{Action, Lsn};
use partrep_core::wire::output::{LogicalMessage, PluginOptions, Syntax, Transaction, json};
use pgrx::pg_sys::{
    LogicalDecodingContext, OutputPluginOptions, Relation, ReorderBufferChange, ReorderBufferChangeType,
    ReorderBufferTXN,
};
use pgrx::{PgList, PgMemoryContexts, pg_sys};

use super::output::check_line_length;
use super::table::Descriptor;
use super::{OpenTable, ServerSink};
use crate::pg::error::guard;
use crate::pg::sys::server;
use crate::pg::{Encoding, OrRaise, compat, memory, text};

type Context = *mut LogicalDecodingContext;
type Txn = *mut ReorderBufferTXN;
type Change = *mut ReorderBufferChange;

const CHANGES_BETWEEN_PROGRESS_REPORTS: u32 = 100;
const TEMPORARY_BYTES: u32 = 32 << 10;

/// What the server allocates during a call is freed after it.
pub trait Plugin: Sized {
    /// Runs in a transaction, and sees the current catalogs, not those of the place in the log.
    fn start(options: PluginOptions, output: ServerSink, encoding: Encoding) -> Self;
    fn options(&self) -> &PluginOptions;
    fn begin(&mut self, transaction: Transaction, commit_time: i64);
    fn change(&mut self, change: &RowChange);
    fn truncate(&mut self, lsn: Lsn, tables: &[OpenTable]);

    /// One that is not transactional comes outside any transaction, where no catalog can be read.
    fn message(&mut self, lsn: Lsn, message: &LogicalMessage);
    /// Returns whether the transaction was sent.
    fn commit(&mut self, lsn: Lsn) -> bool;
}

pub struct RowChange {
    pub action: Action,
    pub lsn: Lsn,
    pub table: OpenTable,
    pub(super) descriptor: Descriptor,
    /// The old and the new tuple of the table, or null.
    pub(super) tuples: [pg_sys::HeapTuple; 2],
}

struct ServerSyntax;

impl Syntax for ServerSyntax {
    fn boolean(&self, text: &str) -> Option<bool> {
        let (text, mut value) = (text::to_c(text), false);
        // SAFETY: the text is only read.
        unsafe { pg_sys::parse_bool(text.as_ptr(), &mut value) }.then_some(value)
    }

    fn identifiers(&self, list: &str) -> Option<Vec<String>> {
        text::identifiers(list)
    }
}

/// In the ISO style, and the session's time zone.
pub fn timestamp_text(timestamp: i64) -> String {
    // SAFETY: the result is a static buffer.
    unsafe { CStr::from_ptr(pg_sys::timestamptz_to_str(timestamp)) }.to_string_lossy().into_owned()
}

struct Session<P> {
    plugin: P,
    encoding: Encoding,
    temporary: pg_sys::MemoryContext,
    changes: u32,
}

pub fn register<P: Plugin>(callbacks: &mut pg_sys::OutputPluginCallbacks) {
    callbacks.startup_cb = Some(startup::<P>);
    callbacks.begin_cb = Some(begin::<P>);
    callbacks.change_cb = Some(change::<P>);
    callbacks.truncate_cb = Some(truncate::<P>);
    callbacks.message_cb = Some(message::<P>);
    callbacks.commit_cb = Some(commit::<P>);
}

unsafe extern "C-unwind" fn startup<P: Plugin>(context: Context, format: *mut OutputPluginOptions, is_init: bool) {
    // SAFETY: the server passes a valid context. The session is dropped with that context's memory,
    // since no shutdown callback follows an error.
    unsafe {
        guard(|| {
            (*format).output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
            if is_init {
                return;
            }
            let temporary = memory::create((*context).context, c"pg_partrep decoding", TEMPORARY_BYTES);
            let session = with_present_catalogs(|| {
                let encoding = Encoding::of_database();
                let output = ServerSink::new(context, &encoding);
                let options = PluginOptions::parse(&options(context, &encoding), &ServerSyntax).or_raise();
                Session { plugin: P::start(options, output, encoding.clone()), encoding, temporary, changes: 0 }
            });
            // The server calls this for every record, so it is set only if some origin is filtered.
            if !session.plugin.options().filter_origins.is_empty() {
                (*context).callbacks.filter_by_origin_cb = Some(filters_origin::<P>);
            }
            (*context).output_plugin_private =
                PgMemoryContexts::For((*context).context).leak_and_drop_on_delete(session).cast();
        })
    }
}

fn with_present_catalogs<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: a transaction that is started here is committed here, or aborted after an error.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let outside = !pg_sys::IsTransactionOrTransactionBlock();
        if outside {
            pg_sys::StartTransactionCommand();
        }
        let value = body();
        if outside {
            pg_sys::CommitTransactionCommand();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        // Decoding reads older catalogs, and must not find current rows in the caches.
        pg_sys::InvalidateSystemCaches();
        value
    }
}

/// # Safety
/// The context is valid.
unsafe fn options(context: Context, encoding: &Encoding) -> Vec<(String, Option<String>)> {
    // SAFETY: the list is of options, with terminated names.
    unsafe {
        let read = |option: *mut pg_sys::DefElem| {
            let value = (!(*option).arg.is_null()).then(|| encoding.string(pg_sys::defGetString(option)));
            (encoding.string((*option).defname), value)
        };
        PgList::<pg_sys::DefElem>::from_pg((*context).output_plugin_options).iter_ptr().map(read).collect()
    }
}

/// # Safety
/// The context was started with this plugin, and no other callback is running.
#[inline(always)]
unsafe fn enter<P: Plugin>(context: Context, body: impl FnOnce(&mut Session<P>)) {
    // SAFETY: as the caller promises. Resetting a context raises nothing.
    unsafe {
        guard(|| {
            let Some(session) = (*context).output_plugin_private.cast::<Session<P>>().as_mut() else { return };
            let temporary = session.temporary;
            memory::within(temporary, || body(session));
            server::MemoryContextReset(temporary);
            if compat::PLUGIN_REPORTS_PROGRESS {
                session.changes += 1;
                if session.changes >= CHANGES_BETWEEN_PROGRESS_REPORTS && !(*context).end_xact {
                    session.changes = 0;
                    pg_sys::OutputPluginUpdateProgress(context, false);
                }
            }
        })
    }
}

unsafe extern "C-unwind" fn filters_origin<P: Plugin>(context: Context, origin: u16) -> bool {
    // SAFETY: this is registered only with a session.
    let session = unsafe { &*(*context).output_plugin_private.cast::<Session<P>>() };
    origin != 0 && session.plugin.options().filter_origins.contains(&origin)
}

unsafe extern "C-unwind" fn begin<P: Plugin>(context: Context, txn: Txn) {
    // SAFETY: the server passes a committed transaction.
    unsafe {
        let ReorderBufferTXN { xid, origin_id, first_lsn, final_lsn, end_lsn, xact_time, .. } = *txn;
        let transaction =
            Transaction { xid: xid.into_inner(), origin: origin_id, first_lsn, commit_lsn: final_lsn, end_lsn };
        enter::<P>(context, |session| session.plugin.begin(transaction, xact_time.commit_time));
    }
}

unsafe extern "C-unwind" fn change<P: Plugin>(context: Context, _: Txn, relation: Relation, change: Change) {
    // SAFETY: the server passes a change of one row, and holds its table open.
    unsafe {
        let action = match (*change).action {
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_INSERT => Action::Insert,
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_UPDATE => Action::Update,
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_DELETE => Action::Delete,
            _ => return,
        };
        enter::<P>(context, |session| {
            let (table, lsn, tuples) = (OpenTable(relation), (*change).lsn, compat::change_tuples(&*change));
            session.plugin.change(&RowChange { action, lsn, descriptor: table.descriptor(), table, tuples });
        });
    }
}

unsafe extern "C-unwind" fn truncate<P: Plugin>(
    context: Context,
    _: Txn,
    count: c_int,
    all: *mut Relation,
    change: Change,
) {
    // SAFETY: the server passes so many open tables, and an `OpenTable` is such a pointer.
    unsafe {
        let tables = if count > 0 { slice::from_raw_parts(all.cast::<OpenTable>(), count as usize) } else { &[] };
        enter::<P>(context, |session| session.plugin.truncate((*change).lsn, tables));
    }
}

unsafe extern "C-unwind" fn message<P: Plugin>(
    context: Context,
    _: Txn,
    lsn: Lsn,
    transactional: bool,
    prefix: *const c_char,
    size: usize,
    content: *const c_char,
) {
    // SAFETY: the server passes a terminated prefix, and so many bytes of content.
    unsafe {
        let bytes = ptr::slice_from_raw_parts(content.cast::<u8>(), size).as_ref().unwrap_or_default();
        enter::<P>(context, |Session { plugin, encoding, .. }| {
            let prefix = encoding.string(prefix);
            if plugin.options().wants_message(&prefix) {
                let (content, exact) = encoding.decode(bytes);
                let binary = (!exact).then_some(bytes);
                check_line_length(json::escaped_length(content.as_bytes()) + binary.map_or(0, |_| 2 * size));
                plugin.message(lsn, &LogicalMessage { transactional, prefix: &prefix, content: &content, binary });
            }
        });
    }
}

unsafe extern "C-unwind" fn commit<P: Plugin>(context: Context, _: Txn, lsn: Lsn) {
    // SAFETY: the server passes a valid context.
    unsafe {
        enter::<P>(context, |session| {
            let sent = session.plugin.commit(lsn);
            // A synchronous client must learn the position of a commit even if nothing of it was sent.
            if (*context).update_progress.is_some() {
                pg_sys::OutputPluginUpdateProgress(context, !sent);
            }
        });
    }
}
