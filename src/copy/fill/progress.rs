//! How far each table's fill has come.

use std::time::{Duration, Instant};

use partrep_core::copy::shadow::Unit;
use partrep_core::model::Oid;
use partrep_core::plan::{Mapping, Work};
use serde::{Deserialize, Serialize};

use crate::pg::lock::{self, Purpose};
use crate::pg::{process, relation, xact};
use crate::state::store::{self, NONE, Stored};
use crate::state::table_map::Queued;

const INTERVAL: Duration = Duration::from_millis(500);
/// A table of this many bytes is reported at once, since its comparison is one long transaction.
const LARGE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// For its turn, for the publisher's open transactions, or for apply.
    Waiting,
    Comparing,
    Deleting,
    Inserting,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting to be filled",
            Self::Comparing => "comparing with the publisher",
            Self::Deleting => "deleting wrong rows",
            Self::Inserting => "inserting missing rows",
        })
    }
}

/// Stored by the one process that is repairing the subscription, under the lock of its report.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    /// A local table. A partitioned one stands for its leaves.
    pub table: Oid,
    pub pid: Option<i32>,
    pub phase: Phase,
    pub rows_copied: u64,
}

impl Stored for Progress {
    const KIND: &str = "fill progress";
}

pub(super) fn current(subscription: Oid) -> Option<Progress> {
    store::get::<Progress>(subscription, NONE).filter(|progress| progress.pid.is_some_and(process::is_running))
}

/// The table that is being filled or repaired, then those that wait.
pub fn progress(subscription: Oid) -> Vec<Progress> {
    let current = current(subscription);
    let fills = store::all::<Queued>(subscription).into_iter().map(|queued| queued.backlog);
    let tables = fills.filter(|backlog| matches!(backlog.work, Work::Fill { .. })).filter_map(|backlog| {
        let mapped = store::get::<Mapping>(subscription, backlog.remote_oid).and_then(|mapping| mapping.local);
        mapped.or_else(|| relation::named(&backlog.relation))
    });
    let waiting = tables.filter(|&table| current.as_ref().is_none_or(|current| current.table != table));
    let waiting = waiting.map(|table| Progress { table, pid: None, phase: Phase::Waiting, rows_copied: 0 });
    current.clone().into_iter().chain(waiting).collect()
}

/// For a worker, between its transactions. Progress is only shown, so a failure is of no concern.
pub struct Reporter {
    subscription: Oid,
    last: Instant,
    stored: Option<Phase>,
}

impl Reporter {
    pub fn new(subscription: Oid) -> Self {
        Self { subscription, last: Instant::now(), stored: None }
    }

    pub fn report(&mut self, unit: &Unit, phase: Phase, rows_copied: u64, size: u64) {
        let is_news = self.stored.map_or(size >= LARGE, |stored| stored != phase);
        if is_news || self.last.elapsed() >= INTERVAL {
            let progress = Progress { table: unit.local.oid, pid: Some(process::own_pid()), phase, rows_copied };
            self.write(|subscription| store::put(subscription, NONE, &progress));
            (self.last, self.stored) = (Instant::now(), Some(phase));
        }
    }

    pub fn clear(&mut self) {
        if self.stored.take().is_some() {
            self.write(|subscription| store::remove::<Progress>(subscription, NONE));
        }
    }

    fn write(&self, write: impl FnOnce(Oid)) {
        let _ = xact::step(|| {
            lock::exclusive(Purpose::Report, self.subscription);
            write(self.subscription);
        });
    }
}
