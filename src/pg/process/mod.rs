//! Background workers, waiting, and other processes.

mod crew;
mod errand;

use std::ffi::c_char;
use std::time::Duration;

use partrep_core::model::Oid;
use pgrx::pg_sys;

pub use self::crew::Crew;
pub use self::errand::{answer, no_worker_slot};
use super::error::allow_cancel;
use super::{compat, text};

pub struct Worker<'a> {
    /// The symbol given to `worker_main!`.
    pub function: &'a str,
    /// `backend_type` in `pg_stat_activity`.
    pub kind: &'a str,
    /// Whether it is started again after it fails or is terminated.
    pub restart: bool,
}

/// What a worker is started for.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Assignment {
    /// Zero for the shared catalogs only.
    pub database: Oid,
    pub subscription: Oid,
}

const RESTART_SECONDS: i32 = 2;

impl Worker<'_> {
    fn describe(&self, assignment: Assignment) -> pg_sys::BackgroundWorker {
        let mut worker = pg_sys::BackgroundWorker {
            bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
            bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
            bgw_restart_time: if self.restart { RESTART_SECONDS } else { pg_sys::BGW_NEVER_RESTART },
            ..Default::default()
        };
        let name = match assignment.subscription {
            0 => self.kind.to_owned(),
            subscription => format!("{} for subscription {subscription}", self.kind),
        };
        fill(&mut worker.bgw_name, &name);
        fill(&mut worker.bgw_type, self.kind);
        fill(&mut worker.bgw_library_name, "pg_partrep");
        fill(&mut worker.bgw_function_name, self.function);
        const { assert!(size_of::<Assignment>() <= pg_sys::BGW_EXTRALEN as usize) };
        // SAFETY: it fits, as just checked.
        unsafe { worker.bgw_extra.as_mut_ptr().cast::<Assignment>().write_unaligned(assignment) };
        worker
    }

    /// Returns false if every worker slot is taken.
    pub fn start(&self, assignment: Assignment) -> bool {
        // SAFETY: the description is copied.
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut self.describe(assignment), std::ptr::null_mut()) }
    }

    /// Starts it with the server, if this library is being preloaded.
    pub fn start_with_server(&self) {
        // SAFETY: reads globals, and the description is copied.
        unsafe {
            if pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade {
                pg_sys::RegisterBackgroundWorker(&mut self.describe(Assignment::default()));
            }
        }
    }
}

/// Leaves the last byte zero.
fn fill(field: &mut [c_char], text: &str) {
    let room = field.len() - 1;
    field[..room].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

/// Sets up signals and connects, as the bootstrap superuser. `worker_main!` calls this.
pub fn begin_worker() -> Assignment {
    /// A failure would have the worker restarted for ever in a database that has been dropped.
    extern "C-unwind" fn stay_down_if_unconnected(code: i32, _: pg_sys::Datum) {
        // SAFETY: the server allows an exit callback to exit again.
        unsafe {
            if code != 0 && pg_sys::Mode != pg_sys::ProcessingMode::NormalProcessing {
                pg_sys::proc_exit(0);
            }
        }
    }
    // SAFETY: this process is a worker that `describe` set up.
    unsafe {
        let entry = &*pg_sys::MyBgworkerEntry;
        let assignment = entry.bgw_extra.as_ptr().cast::<Assignment>().read_unaligned();
        compat::handle_worker_signals();
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::on_proc_exit(Some(stay_down_if_unconnected), pg_sys::Datum::null());
        pg_sys::BackgroundWorkerInitializeConnectionByOid(assignment.database.into(), pg_sys::InvalidOid, 0);
        let session = [
            ("application_name", "pg_partrep"),
            ("default_transaction_isolation", "read committed"),
            ("default_transaction_read_only", "off"),
            // Nothing that a worker writes has to wait for a standby.
            ("synchronous_commit", "off"),
        ];
        for (name, value) in session {
            let (name, value) = (text::to_c(name), text::to_c(value));
            pg_sys::SetConfigOption(
                name.as_ptr(),
                value.as_ptr(),
                pg_sys::GucContext::PGC_SUSET,
                pg_sys::GucSource::PGC_S_OVERRIDE,
            );
        }
        assignment
    }
}

/// Reads the configuration files again if the server was told to. For workers, between transactions.
pub fn reload_settings() {
    // SAFETY: as the server's own workers do it.
    unsafe {
        if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
            pg_sys::ConfigReloadPending = 0;
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Waits for the time to pass, or less if this process is woken.
pub fn pause(time: Duration) {
    wait(time, None);
}

/// The same, and for a socket to be ready for these events. Returns whether it is.
pub(super) fn wait(time: Duration, socket: Option<(i32, u32)>) -> bool {
    let (socket, ready) = socket.unwrap_or((-1, 0));
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | ready;
    let milliseconds = time.as_millis().clamp(1, i32::MAX as u128) as _;
    // SAFETY: the latch is this process's own.
    let happened = unsafe {
        let happened =
            pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, events as i32, socket, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        happened
    };
    allow_cancel();
    happened as u32 & ready != 0
}

pub fn own_pid() -> i32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyProcPid }
}

pub fn own_database() -> Oid {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyDatabaseId }.into()
}

/// Whether a process with this ID is connected to this database.
pub fn is_running(pid: i32) -> bool {
    // SAFETY: the entry is in shared memory, which stays mapped. At worst it has just been reused.
    unsafe { pg_sys::BackendPidGetProc(pid).as_ref().is_some_and(|process| process.databaseId == pg_sys::MyDatabaseId) }
}

pub fn wake(pid: i32) {
    // SAFETY: as above, and waking the wrong process does no harm.
    unsafe {
        let process = pg_sys::BackendPidGetProc(pid);
        if !process.is_null() {
            pg_sys::SetLatch(&raw mut (*process).procLatch);
        }
    }
}

/// Differs from the last value if any catalog of this database may have changed since.
pub fn catalog_activity() -> u64 {
    // SAFETY: reads a global.
    unsafe { pg_sys::SharedInvalidMessageCounter }
}

/// Differs after `pg_upgrade`, and is the same on a physical standby.
pub fn system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

pub fn is_standby() -> bool {
    // SAFETY: reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}
