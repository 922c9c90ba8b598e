//! What the server calls, handed on to a safe [`Plugin`].

use std::ffi::{CStr, c_char, c_int};
use std::{ptr, slice};

use partrep_core::model::{Action, Lsn};
use partrep_core::wire::output::{LogicalMessage, Outcome, PluginOptions, Syntax, Transaction, json};
use pgrx::pg_sys::{
    LogicalDecodingContext, OutputPluginOptions, Relation, ReorderBufferChange, ReorderBufferChangeType,
    ReorderBufferTXN,
};
use pgrx::{PgList, PgMemoryContexts, pg_sys};

use super::output::check_line_length;
use super::table::Descriptor;
use super::{OpenTable, ServerSink, running};
use crate::pg::error::guard;
use crate::pg::sys::server;
use crate::pg::{Encoding, OrRaise, compat, memory, raise, text};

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
    /// A transaction with a global identifier has been prepared, and ends with an outcome.
    fn begin(&mut self, gid: Option<String>, transaction: Transaction, time: i64);
    fn begin_block(&mut self, transaction: Transaction);
    fn change(&mut self, change: &RowChange);
    fn truncate(&mut self, place: Place, tables: &[OpenTable]);

    /// One that is not transactional comes outside any transaction, where no catalog can be read.
    fn message(&mut self, place: Place, message: &LogicalMessage);
    /// Returns whether the transaction was sent.
    fn commit(&mut self, lsn: Lsn) -> bool;
    fn end_block(&mut self, lsn: Lsn);
    /// Returns whether it was sent.
    fn outcome(&mut self, outcome: &Outcome, transaction: Transaction, time: i64) -> bool;
    /// Whether a streamed transaction has lines left that only a block can give.
    fn needs_block(&self, xid: u32) -> bool;
}

/// Where a change is in its transaction.
#[derive(Clone, Copy)]
pub struct Place {
    pub lsn: Lsn,
    /// The transaction's own ID outside any subtransaction.
    pub subtransaction: u32,
}

pub struct RowChange {
    pub action: Action,
    pub place: Place,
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
    callbacks.stream_start_cb = Some(begin_block::<P>);
    callbacks.stream_change_cb = callbacks.change_cb;
    callbacks.stream_truncate_cb = callbacks.truncate_cb;
    callbacks.stream_message_cb = callbacks.message_cb;
    callbacks.stream_stop_cb = Some(end_block::<P>);
    callbacks.stream_abort_cb = Some(abort_streamed::<P>);
    callbacks.stream_commit_cb = Some(commit_streamed::<P>);
    callbacks.stream_prepare_cb = Some(prepare::<P>);
    callbacks.begin_prepare_cb = Some(begin_prepared::<P>);
    callbacks.prepare_cb = Some(prepare::<P>);
    callbacks.commit_prepared_cb = Some(commit_prepared::<P>);
    callbacks.rollback_prepared_cb = Some(roll_back_prepared::<P>);
}

unsafe extern "C-unwind" fn startup<P: Plugin>(context: Context, format: *mut OutputPluginOptions, is_init: bool) {
    // SAFETY: the server passes a valid context. The session is dropped with that context's memory,
    // since no shutdown callback follows an error.
    unsafe {
        guard(|| {
            (*format).output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
            ((*context).streaming, (*context).twophase) = (false, false);
            if is_init {
                return;
            }
            let slot = &(*(*context).slot).data;
            let is_named_wal2json = CStr::from_ptr(slot.plugin.data.as_ptr()) == c"wal2json";
            let temporary = memory::create((*context).context, c"pg_partrep decoding", TEMPORARY_BYTES);
            let session = with_present_catalogs(|| {
                let encoding = Encoding::of_database();
                let output = ServerSink::new(context, &encoding);
                let options =
                    PluginOptions::parse(&options(context, &encoding), is_named_wal2json, &ServerSyntax).or_raise();
                Session { plugin: P::start(options, output, encoding.clone()), encoding, temporary, changes: 0 }
            });
            let PluginOptions { streaming, two_phase, .. } = *session.plugin.options();
            // A reader that passed over a PREPARE would leave the next one only its commit.
            if slot.two_phase && two_phase.is_none() && !is_named_wal2json {
                let error =
                    error!(NOT_IN_PREREQUISITE_STATE, "option \"two-phase\" is required for a slot that has two_phase");
                raise(
                    error.hint("Pass two-phase=on. If no reader of this slot ever does, you can pass two-phase=off."),
                );
            }
            let two_phase = two_phase == Some(true);
            ((*context).streaming, (*context).twophase, (*context).twophase_opt_given) =
                (streaming, two_phase, two_phase);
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

/// With the time of its commit, its prepare or its abort.
///
/// # Safety
/// The transaction is valid.
#[inline]
unsafe fn transaction(txn: Txn) -> (Transaction, i64) {
    // SAFETY: as the caller promises. All members of the union are times.
    unsafe {
        let ReorderBufferTXN { xid, origin_id: origin, first_lsn, final_lsn, end_lsn, xact_time, .. } = *txn;
        (
            Transaction { xid: xid.into_inner(), origin, first_lsn, commit_lsn: final_lsn, end_lsn },
            xact_time.commit_time,
        )
    }
}

unsafe extern "C-unwind" fn begin<P: Plugin>(context: Context, txn: Txn) {
    // SAFETY: the server passes a committed transaction.
    unsafe {
        let (transaction, time) = transaction(txn);
        enter::<P>(context, |session| session.plugin.begin(None, transaction, time));
    }
}

unsafe extern "C-unwind" fn begin_prepared<P: Plugin>(context: Context, txn: Txn) {
    // SAFETY: the server passes a prepared transaction, which has a terminated identifier.
    unsafe {
        let (transaction, time) = transaction(txn);
        enter::<P>(context, |it| it.plugin.begin(Some(it.encoding.string((*txn).gid)), transaction, time));
    }
}

unsafe extern "C-unwind" fn begin_block<P: Plugin>(context: Context, txn: Txn) {
    // SAFETY: the server passes a valid transaction, and has set the position of the block's first change.
    unsafe {
        enter::<P>(context, |session| {
            running::repeat_invalidations(txn);
            session.plugin.begin_block(Transaction { first_lsn: (*context).write_location, ..transaction(txn).0 });
        });
    }
}

unsafe extern "C-unwind" fn end_block<P: Plugin>(context: Context, _: Txn) {
    // SAFETY: the server has set the position of the block's last change.
    unsafe { enter::<P>(context, |session| session.plugin.end_block((*context).write_location)) }
}

/// # Safety
/// The server has passed both to a callback that ends a transaction.
unsafe fn end<P: Plugin>(context: Context, txn: Txn, outcome: impl FnOnce(&dyn Fn() -> String) -> Outcome) {
    // SAFETY: as the caller promises. Only a prepared transaction's identifier is asked for.
    unsafe {
        enter::<P>(context, |Session { plugin, encoding, .. }| {
            let (transaction, time) = transaction(txn);
            report_progress(context, plugin.outcome(&outcome(&|| encoding.string((*txn).gid)), transaction, time));
        });
    }
}

unsafe extern "C-unwind" fn commit_streamed<P: Plugin>(context: Context, txn: Txn, _: Lsn) {
    // SAFETY: the server calls this directly.
    unsafe { end::<P>(context, txn, |_| Outcome::StreamCommit) }
}

unsafe extern "C-unwind" fn prepare<P: Plugin>(context: Context, txn: Txn, _: Lsn) {
    // SAFETY: the server calls this directly.
    unsafe { end::<P>(context, txn, |gid| Outcome::Prepare(gid())) }
}

unsafe extern "C-unwind" fn commit_prepared<P: Plugin>(context: Context, txn: Txn, _: Lsn) {
    // SAFETY: the server calls this directly.
    unsafe { end::<P>(context, txn, |gid| Outcome::CommitPrepared(gid())) }
}

unsafe extern "C-unwind" fn roll_back_prepared<P: Plugin>(context: Context, txn: Txn, _: Lsn, _: i64) {
    // SAFETY: the server calls this directly.
    unsafe { end::<P>(context, txn, |gid| Outcome::RollbackPrepared(gid())) }
}

unsafe extern "C-unwind" fn abort_streamed<P: Plugin>(context: Context, txn: Txn, lsn: Lsn) {
    // SAFETY: the server passes a transaction or a subtransaction. After a crash it has no position.
    unsafe {
        let top = if (*txn).toptxn.is_null() { txn } else { (*txn).toptxn };
        let outcome = Outcome::StreamAbort { subtransaction: (*txn).xid.into_inner() };
        let transaction = Transaction { commit_lsn: lsn, end_lsn: lsn, ..transaction(top).0 };
        enter::<P>(context, |session| {
            session.plugin.outcome(&outcome, transaction, 0);
            if session.plugin.needs_block(transaction.xid) && lsn != 0 {
                running::ask_for_block((*context).reorder, (*top).xid, lsn);
            }
        });
    }
}

/// # Safety
/// The change is valid.
#[inline(always)]
unsafe fn place(change: Change) -> Place {
    // SAFETY: a change that is decoded belongs to a transaction.
    unsafe { Place { lsn: (*change).lsn, subtransaction: (*(*change).txn).xid.into_inner() } }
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
            let (table, place, tuples) = (OpenTable(relation), place(change), compat::change_tuples(&*change));
            session.plugin.change(&RowChange { action, place, descriptor: table.descriptor(), table, tuples });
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
        enter::<P>(context, |session| session.plugin.truncate(place(change), tables));
    }
}

unsafe extern "C-unwind" fn message<P: Plugin>(
    context: Context,
    txn: Txn,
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
                // The server passes only the top transaction, and none for a message outside of one.
                let top = txn.as_ref().map_or(0, |txn| txn.xid.into_inner());
                let place = Place { lsn, subtransaction: running::current_subtransaction().unwrap_or(top) };
                plugin.message(place, &LogicalMessage { transactional, prefix: &prefix, content: &content, binary });
            }
        });
    }
}

unsafe extern "C-unwind" fn commit<P: Plugin>(context: Context, _: Txn, lsn: Lsn) {
    // SAFETY: the server passes a valid context.
    unsafe { enter::<P>(context, |session| report_progress(context, session.plugin.commit(lsn))) }
}

/// A synchronous client must learn the position of a commit even if nothing of it was sent.
///
/// # Safety
/// The context is valid.
#[inline]
unsafe fn report_progress(context: Context, is_sent: bool) {
    // SAFETY: as the caller promises.
    unsafe {
        if (*context).update_progress.is_some() {
            pg_sys::OutputPluginUpdateProgress(context, !is_sent);
        }
    }
}
