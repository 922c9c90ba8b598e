//! Background workers that a backend starts for one call, and waits for.

use pgrx::pg_sys::{self, BgwHandleStatus};

use super::{Assignment, Worker, own_pid};

/// Dropping it ends the workers that are left.
pub struct Crew(Vec<*mut pg_sys::BackgroundWorkerHandle>);

impl Crew {
    /// As many of `count` as there are free slots for. This process is woken when one ends.
    pub fn start(worker: &Worker, assignment: Assignment, count: usize) -> Self {
        let mut description = pg_sys::BackgroundWorker { bgw_notify_pid: own_pid(), ..worker.describe(assignment) };
        let start = |_| {
            let mut handle = std::ptr::null_mut();
            // SAFETY: the description is copied. The handle has to outlast transactions.
            unsafe {
                let outer = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
                let started = pg_sys::RegisterDynamicBackgroundWorker(&mut description, &mut handle);
                pg_sys::MemoryContextSwitchTo(outer);
                started.then_some(handle)
            }
        };
        Self((0..count).map_while(start).collect())
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn is_working(&self) -> bool {
        // SAFETY: the handles are valid until the drop.
        self.0
            .iter()
            .any(|&handle| unsafe { pg_sys::GetBackgroundWorkerPid(handle, &mut 0) } != BgwHandleStatus::BGWH_STOPPED)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for &handle in &self.0 {
            // SAFETY: neither raises, and a worker that has ended is left alone.
            unsafe {
                pg_sys::TerminateBackgroundWorker(handle);
                pg_sys::pfree(handle.cast());
            }
        }
    }
}
