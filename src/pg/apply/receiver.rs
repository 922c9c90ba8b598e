//! A wrapper around the functions with which the apply worker receives its stream.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::ptr::null;

use partrep_core::apply::Kind;
use partrep_core::copy::Resources;
use partrep_core::model::{Name, Oid, format_lsn};
use partrep_core::wire::spool::Spool;
use pgrx::PgList;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, WalRcvExecStatus, WalReceiverConn, WalReceiverFunctionsType};

use super::incoming::{Incoming, copied};
use super::written;
use crate::pg::error::guard;
use crate::pg::rows::TemporaryFile;
use crate::pg::sys::server;
use crate::pg::{allow_cancel, compat, raise, sender, text};

/// Each streamed transaction takes 384 kB of this, and goes to a file beyond that.
const SPOOL_MEMORY: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Wrapper {
    /// Sees each frame from the publisher, and may return those that apply is to get in its place. It can be called
    /// outside a transaction.
    pub read: fn(&[u8]) -> VecDeque<Vec<u8>>,
    /// If not, the leader applies a streamed transaction itself, once it has committed.
    pub allows_parallel_apply: bool,
    /// With this, a streamed transaction reaches apply at its end, as one that was not streamed.
    pub fast_path: Option<FastPath>,
}

/// These see each frame just before apply would. They return true to keep it from apply.
#[derive(Clone, Copy)]
pub struct FastPath {
    pub takes: fn(&[u8]) -> bool,
    pub takes_commit: fn(&[u8], &mut Incoming) -> bool,
}

thread_local! {
    static INSTALLED: OnceCell<(Wrapper, &'static WalReceiverFunctionsType)> = const { OnceCell::new() };
    static ADDED: RefCell<VecDeque<Vec<u8>>> = RefCell::default();
    /// It is never dropped, since its files cannot be closed once the server has shut this process down.
    static FAST: RefCell<Option<ManuallyDrop<(Incoming, Spool)>>> = const { RefCell::new(None) };
    /// The frame of ours that apply is reading.
    static LENT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// For a leader, before it starts streaming. The stream then includes logical decoding messages.
pub fn wrap_receiver(wrapper: Wrapper) {
    // SAFETY: the worker has loaded libpqwalreceiver, whose table is static. The pointer is this process's own.
    unsafe {
        let original = pg_sys::WalReceiverFunctions.as_ref().expect("libpqwalreceiver is loaded");
        if INSTALLED.with(|installed| installed.set((wrapper, original))).is_ok() {
            let (walrcv_startstreaming, walrcv_receive) = (Some(start_streaming as _), Some(receive as _));
            let wrapped = WalReceiverFunctionsType { walrcv_startstreaming, walrcv_receive, ..*original };
            pg_sys::WalReceiverFunctions = Box::leak(Box::new(wrapped));
        }
    }
}

fn installed() -> (Wrapper, &'static WalReceiverFunctionsType) {
    INSTALLED.with(|installed| *installed.get().expect("set before the functions are replaced"))
}

/// The options have no field for `messages`, so the command is written here as libpqwalreceiver writes it.
unsafe extern "C-unwind" fn start_streaming(
    connection: *mut WalReceiverConn,
    options: *const pg_sys::WalRcvStreamOptions,
) -> bool {
    // SAFETY: the server calls this directly, with the options of a logical stream. libpqwalreceiver has every function.
    unsafe {
        guard(|| {
            let (wrapper, original) = installed();
            let server_version = original.walrcv_server_version.expect("a function");
            let version = pg_guard_ffi_boundary(|| server_version(connection));
            if !wrapper.allows_parallel_apply {
                compat::forbid_parallel_apply();
            }
            let run = original.walrcv_exec.expect("a function");
            let command = command(&*options, version);
            if wrapper.fast_path.is_some() {
                let incoming = Incoming::new(connection, original.walrcv_receive);
                let resources = Resources { memory: SPOOL_MEMORY, create_file: TemporaryFile::create, allow_cancel };
                FAST.set(Some(ManuallyDrop::new((incoming, Spool::new(resources)))));
                // A publisher that refuses this only sends more slowly.
                pg_guard_ffi_boundary(|| run(connection, sender::REQUEST.as_ptr(), 0, null()));
            }
            let result = &*pg_guard_ffi_boundary(|| run(connection, command.as_ptr().cast(), 0, null()));
            if result.status == WalRcvExecStatus::WALRCV_ERROR {
                let cause = CStr::from_ptr(result.err).to_string_lossy();
                raise(error!(PROTOCOL_VIOLATION, "could not start WAL streaming: {cause}"));
            }
            result.status == WalRcvExecStatus::WALRCV_OK_COPY_BOTH
        })
    }
}

/// In the database's encoding, and terminated. The replication grammar knows no escapes but doubled quotes.
///
/// # Safety
/// The options are those of a logical stream.
unsafe fn command(options: &pg_sys::WalRcvStreamOptions, version: i32) -> Vec<u8> {
    let quoted = |text: &[u8], quote: u8| {
        let parts: Vec<_> = text.split(|&byte| byte == quote).collect();
        [&[quote][..], &parts.join(&[quote; 2][..]), &[quote]].concat()
    };
    // SAFETY: as the caller promises. The list holds String nodes, and every string is terminated.
    unsafe {
        let (logical, name) = (&options.proto.logical, |name| quoted(CStr::from_ptr(name).to_bytes(), b'"'));
        let publications = PgList::<pg_sys::String>::from_pg(logical.publication_names);
        let publications: Vec<_> = publications.iter_ptr().map(|it| name((*it).sval)).collect();
        let (streaming, origin) = compat::streaming_and_origin(options);
        let since = |first: i32, is_set: bool| (is_set && version >= first).then_some(c"on");
        let optional = [
            ("streaming", streaming.filter(|_| version >= 140000)),
            ("origin", origin.filter(|_| version >= 160000)),
            ("two_phase", since(150000, logical.twophase)),
            ("binary", since(140000, logical.binary)),
            ("messages", since(140000, true)),
        ];
        let (start, protocol) = (format_lsn(options.startpoint), logical.proto_version);
        let mut command = [&b"START_REPLICATION SLOT "[..], &name(options.slotname)].concat();
        command.extend(format!(" LOGICAL {start} (proto_version '{protocol}', publication_names ").bytes());
        command.extend(quoted(&publications.join(&b','), b'\''));
        for (option, value) in optional.into_iter().filter_map(|(option, value)| Some((option, value?))) {
            command.extend([b", ", option.as_bytes(), b" ", &quoted(value.to_bytes(), b'\'')].concat());
        }
        command.extend(b")\0");
        command
    }
}

unsafe extern "C-unwind" fn receive(
    connection: *mut WalReceiverConn,
    buffer: *mut *mut c_char,
    socket: *mut pg_sys::pgsocket,
) -> c_int {
    // SAFETY: the server calls this directly. A frame stays valid until the next call, and like libpq's is followed by a
    // zero byte, which apply may overwrite.
    unsafe {
        guard(|| {
            let (wrapper, original) = installed();
            let Some(fast_path) = wrapper.fast_path else {
                let next = original.walrcv_receive.expect("a function");
                return read(wrapper, buffer, || pg_guard_ffi_boundary(|| next(connection, buffer, socket)));
            };
            FAST.with_borrow_mut(|fast| {
                let (incoming, spool) = &mut **fast.as_mut().expect("set when streaming starts");
                let is_replayed = spool.is_replaying();
                let length = if is_replayed {
                    let mut frame = LENT.take();
                    spool.replay(&mut frame);
                    lend(frame, buffer)
                } else {
                    read(wrapper, buffer, || {
                        incoming
                            .take_peeked()
                            .map_or_else(|| incoming.receive(buffer, socket), |frame| lend(frame, buffer))
                    })
                };
                if length <= 0 {
                    return length;
                }
                let frame = std::slice::from_raw_parts((*buffer).cast(), length as usize);
                let is_taken = match Kind::of(frame) {
                    _ if !is_replayed && spool.takes(frame) => true,
                    Kind::Commit => {
                        // Looking ahead frees libpq's copy.
                        let commit = copied(frame);
                        let is_taken = (fast_path.takes_commit)(&commit, incoming);
                        lend(commit, buffer);
                        is_taken
                    }
                    _ => (fast_path.takes)(frame),
                };
                // Apply passes over a frame of an unknown kind, but checks for interrupts and restarts its timeout.
                if is_taken {
                    **buffer = 0;
                }
                length
            })
        })
    }
}

/// A frame that the wrapper has added, or else the next one from the publisher.
///
/// # Safety
/// `receive` does what libpqwalreceiver does, with this `buffer`.
#[inline]
unsafe fn read(wrapper: Wrapper, buffer: *mut *mut c_char, receive: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: as the caller promises.
    ADDED.with_borrow_mut(|added| unsafe {
        if let Some(frame) = added.pop_front() {
            return lend(frame, buffer);
        }
        let length = receive();
        super::log::keep_listening();
        if length > 0 {
            *added = (wrapper.read)(std::slice::from_raw_parts((*buffer).cast(), length as usize));
        } else {
            written::publish(false);
        }
        added.pop_front().map_or(length, |frame| lend(frame, buffer))
    })
}

/// Returns its length. The frame that was lent before is freed.
unsafe fn lend(mut frame: Vec<u8>, buffer: *mut *mut c_char) -> c_int {
    let length = c_int::try_from(frame.len()).expect("a frame below 2 GB");
    frame.push(0);
    // SAFETY: the caller passes a place to write to.
    unsafe { *buffer = frame.as_mut_ptr().cast() };
    LENT.set(frame);
    length
}

/// Has this worker apply inserts for `remote_oid` to the table, whose one column is a `bytea`. The table is then ready
/// for this process alone, with no row in `pg_subscription_rel` that a refresh could remove.
pub fn accept_inserts(remote_oid: Oid, table: &Name, column: &str) {
    let [schema, name, column] = [&table.schema, &table.name, column].map(text::to_server);
    let (mut columns, mut types) = ([column.as_ptr().cast_mut()], [pg_sys::BYTEAOID]);
    let mut relation = server::LogicalRepRelation {
        remoteid: remote_oid,
        nspname: schema.as_ptr().cast_mut(),
        relname: name.as_ptr().cast_mut(),
        natts: 1,
        attnames: columns.as_mut_ptr(),
        atttyps: types.as_mut_ptr(),
        replident: pg_sys::REPLICA_IDENTITY_NOTHING as c_char,
        relkind: pg_sys::RELKIND_RELATION as c_char,
        attkeys: std::ptr::null_mut(),
    };
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: the description is copied. The entry lasts as long as the process, and keeps a state that is "ready".
    unsafe {
        pg_guard_ffi_boundary(|| server::logicalrep_relmap_update(&mut relation));
        let entry = pg_guard_ffi_boundary(|| server::logicalrep_rel_open(remote_oid, lock));
        (*entry).state = b'r' as c_char;
        pg_guard_ffi_boundary(|| server::logicalrep_rel_close(entry, lock));
    }
}
