//! Asking the launcher for a worker, or for a free slot.

use std::time::Duration;

use partrep_core::error::Result;
use partrep_core::follow::Moment;
use partrep_core::model::Oid;

use crate::catalog::apply_monitor;
use crate::pg::{Assignment, OrRaise, Purpose, SessionLock, Worker, WorkerGroup, process, raise, xact};
use crate::state::{Note, report};

pub const LAUNCHER: Worker = Worker { function: "partrep_launcher_main", kind: report::LAUNCHER, restart: true };
/// Longer than the turn of a worker that is in the middle of something.
const SLOT_WAIT: Duration = Duration::from_secs(10);

/// Returns false if there is no slot for it now. A launcher that runs goes on trying.
pub fn ask_for_worker(subscription: Oid) -> bool {
    if let Err(error) = Note::WorkerWanted.write(subscription, &()) {
        raise(error!(INSUFFICIENT_RESOURCES, "could not write to directory \"pg_stat_tmp\": {error}"));
    }
    let spare = process::spare_slots(Some(report::WORKER));
    if SessionLock::try_acquire(Purpose::Launcher, 0).is_some() {
        // A second launcher ends at once.
        return spare >= 2 && WorkerGroup::start(&LAUNCHER, Assignment::default(), 1).release();
    }
    wake_launcher();
    spare >= 1
}

fn wake_launcher() {
    report::launcher().into_iter().for_each(process::wake);
}

/// Starts one such worker, or asks for a slot for a later try. It fails only if none is going to be free.
pub fn start_or_ask(worker: &Worker, subscription: Oid) -> Result<()> {
    if WorkerGroup::start(worker, Assignment { database: process::own_database(), subscription }, 1).release() {
        Note::SlotWanted.remove(subscription);
        return Ok(());
    }
    ask_for_slot(subscription);
    if could_get_slot() { Ok(()) } else { Err(process::no_worker_slot()) }
}

/// Has the launcher make room for a later try.
pub fn ask_for_slot(subscription: Oid) {
    if Note::SlotWanted.write(subscription, &Moment::now()).is_ok() {
        wake_launcher();
    }
}

/// Repeats `start` while it finds no slot, unless none is going to be free.
pub fn with_slot<T>(subscription: Oid, start: impl Fn() -> T) -> T {
    let attempt = || match xact::subtransaction(&start) {
        Err(error) if error == process::no_worker_slot() && could_get_slot() => {
            ask_for_slot(subscription);
            None
        }
        result => Some(result),
    };
    apply_monitor::wait(SLOT_WAIT, attempt).unwrap_or_else(|| Err(process::no_worker_slot())).or_raise()
}

/// One slot is always kept for the subscriptions' workers.
pub fn could_get_slot() -> bool {
    process::spare_slots(Some(report::WORKER)) > 1
}
