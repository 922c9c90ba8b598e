//! Starting background workers.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::time::Duration;

use partrep_core::error::Error;
use pgrx::pg_sys::{self, BgwHandleStatus, GucContext, GucSource};

use super::backend::{Assignment, own_pid, pause};
use super::slots::{running_workers, spare_slots};
use crate::pg::error::in_drop;
use crate::pg::{Purpose, SessionLock, compat, memory, text};

pub struct Worker<'a> {
    /// The symbol given to `worker_main!`.
    pub function: &'a str,
    /// `backend_type` in `pg_stat_activity`.
    pub kind: &'a str,
    /// Whether it is started again after it fails or is terminated.
    pub restart: bool,
}

const RESTART_SECONDS: i32 = 2;
const WITH_SERVER: usize = 1;

impl Worker<'_> {
    pub(super) fn describe(&self, assignment: Assignment) -> pg_sys::BackgroundWorker {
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

    /// Starts it with the server, if this library is being preloaded.
    pub fn start_with_server(&self) {
        // SAFETY: reads globals, and the description is copied.
        unsafe {
            if pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade {
                let description = self.describe(Assignment::default());
                pg_sys::RegisterBackgroundWorker(&mut pg_sys::BackgroundWorker {
                    bgw_main_arg: WITH_SERVER.into(),
                    ..description
                });
            }
        }
    }
}

pub fn no_worker_slot() -> Error {
    error!(INSUFFICIENT_RESOURCES, "no background worker slot is free")
        .detail("pg_partrep takes none that logical replication may need.")
        .hint("Raise \"max_worker_processes\".")
}

/// Workers that a backend starts for one call. Dropping the group terminates those that still run.
pub struct WorkerGroup(pub(super) Vec<*mut pg_sys::BackgroundWorkerHandle>);

impl WorkerGroup {
    /// Starts as many of `count` as there are slots that replication does not need. This process is woken when one ends.
    pub fn start(worker: &Worker, assignment: Assignment, count: usize) -> Self {
        Self::register(worker.describe(assignment), count)
    }

    pub(super) fn register(mut description: pg_sys::BackgroundWorker, count: usize) -> Self {
        // A worker is counted only once it runs, so the next one to count has to wait for that.
        let _only_one = SessionLock::acquire(Purpose::Slots, 0);
        let count = count.min(spare_slots(None).try_into().unwrap_or(0));
        description.bgw_notify_pid = own_pid();
        let start = |_| {
            let mut handle = null_mut();
            // SAFETY: the description is copied.
            let register = || unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut description, &mut handle) };
            // SAFETY: the top context is always live. The handle has to outlast transactions.
            unsafe { memory::within(pg_sys::TopMemoryContext, register) }.then_some(handle)
        };
        let group = Self((0..count).map_while(start).collect());
        while group.0.iter().any(|&handle| is_starting(handle)) {
            pause(Duration::from_millis(1));
        }
        group
    }

    /// Lets them outlive this process. Returns whether there are any.
    pub fn release(mut self) -> bool {
        // SAFETY: each handle is taken out of the group, and so freed only here.
        self.0.drain(..).map(|handle| unsafe { pg_sys::pfree(handle.cast()) }).count() > 0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn is_working(&self) -> bool {
        // SAFETY: the handles are valid until the drop.
        let status = |&handle| unsafe { pg_sys::GetBackgroundWorkerPid(handle, &mut 0) };
        self.0.iter().map(status).any(|status| status != BgwHandleStatus::BGWH_STOPPED)
    }
}

impl Drop for WorkerGroup {
    fn drop(&mut self) {
        for &handle in &self.0 {
            // SAFETY: the handle is freed only here, and a worker that has ended is left alone.
            in_drop(|| unsafe {
                pg_sys::TerminateBackgroundWorker(handle);
                pg_sys::pfree(handle.cast());
            });
        }
    }
}

fn is_starting(handle: *mut pg_sys::BackgroundWorkerHandle) -> bool {
    let mut pid = 0;
    // SAFETY: the handle belongs to a group.
    match unsafe { pg_sys::GetBackgroundWorkerPid(handle, &mut pid) } {
        BgwHandleStatus::BGWH_NOT_YET_STARTED => true,
        BgwHandleStatus::BGWH_STARTED => running_workers().iter().all(|(running, _)| *running != pid),
        _ => false,
    }
}

/// Copies a name into a field of the description, and leaves the last byte zero.
fn fill(field: &mut [c_char], text: &str) {
    let room = field.len() - 1;
    field[..room].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

/// Sets up signals and connects, as the bootstrap superuser. `worker_main!` calls this.
pub fn begin_worker() -> Assignment {
    /// Exits with 0 if connecting fails. Otherwise a worker whose database was dropped would be restarted for ever.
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
            pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE);
        }
        assignment
    }
}

/// Whether this worker was started by the postmaster, and not by another process.
pub fn started_with_server() -> bool {
    // SAFETY: the global is null, or this worker's description.
    unsafe { pg_sys::MyBgworkerEntry.as_ref() }.is_some_and(|entry| entry.bgw_main_arg.value() == WITH_SERVER)
}

/// For a worker of a [`WorkerGroup`]: whether the process that started it has gone.
pub fn is_orphan() -> bool {
    // SAFETY: the global is null, or this worker's description. The lookup takes any ID.
    unsafe { pg_sys::MyBgworkerEntry.as_ref().is_some_and(|it| pg_sys::BackendPidGetProc(it.bgw_notify_pid).is_null()) }
}

/// Reads the configuration files again if the server was told to. For workers, between transactions.
pub fn reload_settings() {
    // SAFETY: as the server's own workers do it.
    unsafe {
        if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
            pg_sys::ConfigReloadPending = 0;
            pg_sys::ProcessConfigFile(GucContext::PGC_SIGHUP);
        }
    }
}
