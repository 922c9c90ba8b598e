//! A wrapper around the functions with which the apply worker receives its stream.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use partrep_core::model::format_lsn;
use partrep_core::model::{Name, Oid};
use pgrx::PgList;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, WalRcvExecStatus, WalReceiverConn, WalReceiverFunctionsType};

use crate::pg::error::guard;
use crate::pg::sys::server;
use crate::pg::{compat, raise, text};

#[derive(Clone, Copy)]
pub struct Wrapper {
    /// Sees each frame from the publisher, and may return those that apply is to get in its place. It can be called
    /// outside a transaction.
    pub read: fn(&[u8]) -> VecDeque<Vec<u8>>,
    /// If not, the leader applies a streamed transaction itself, once it has committed.
    pub allows_parallel_apply: bool,
}

thread_local! {
    static INSTALLED: OnceCell<(Wrapper, &'static WalReceiverFunctionsType)> = const { OnceCell::new() };
    static ADDED: RefCell<VecDeque<Vec<u8>>> = RefCell::default();
    /// The added frame that apply is reading.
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
            let (command, run) = (command(&*options, version), original.walrcv_exec.expect("a function"));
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
            if ADDED.with_borrow(VecDeque::is_empty) {
                let (wrapper, original) = installed();
                let next = original.walrcv_receive.expect("a function");
                let length = pg_guard_ffi_boundary(|| next(connection, buffer, socket));
                super::log::keep_listening();
                let frame = (length > 0).then(|| std::slice::from_raw_parts((*buffer).cast(), length as usize));
                let Some(added) = frame.map(wrapper.read).filter(|added| !added.is_empty()) else { return length };
                ADDED.set(added);
            }
            let mut frame = ADDED.with_borrow_mut(VecDeque::pop_front).unwrap_or_default();
            let length = c_int::try_from(frame.len()).expect("a frame below 2 GB");
            frame.push(0);
            *buffer = frame.as_mut_ptr().cast();
            LENT.set(frame);
            length
        })
    }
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
