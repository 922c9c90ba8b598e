//! Starting background workers.

use std::ffi::c_char;
use std::ptr::null_mut;

use partrep_core::error::Error;
use partrep_core::model::Oid;
use pgrx::pg_sys::{self, BgwHandleStatus, GucContext, GucSource};

use super::backend::own_pid;
use crate::pg::error::in_drop;
use crate::pg::{compat, memory, text};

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

    /// Starts one that outlives this process. Returns false if every worker slot is taken.
    pub fn start(&self, assignment: Assignment) -> bool {
        // SAFETY: the description is copied.
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut self.describe(assignment), null_mut()) }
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

pub fn no_worker_slot() -> Error {
    error!(INSUFFICIENT_RESOURCES, "no background worker slot is free").hint("Raise \"max_worker_processes\".")
}

/// Workers that a backend starts for one call. Dropping the group terminates those that still run.
pub struct WorkerGroup(pub(super) Vec<*mut pg_sys::BackgroundWorkerHandle>);

impl WorkerGroup {
    /// Starts as many of `count` as there are free slots for. This process is woken when one ends.
    pub fn start(worker: &Worker, assignment: Assignment, count: usize) -> Self {
        Self::register(worker.describe(assignment), count)
    }

    pub(super) fn register(mut description: pg_sys::BackgroundWorker, count: usize) -> Self {
        description.bgw_notify_pid = own_pid();
        let start = |_| {
            let mut handle = null_mut();
            // SAFETY: the description is copied.
            let register = || unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut description, &mut handle) };
            // SAFETY: the top context is always live. The handle has to outlast transactions.
            unsafe { memory::within(pg_sys::TopMemoryContext, register) }.then_some(handle)
        };
        Self((0..count).map_while(start).collect())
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
