//! What a worker last found, which `partrep.status` shows.

use std::time::Duration;

use partrep_core::follow::{Source, Verdict};
use partrep_core::model::Oid;
use serde::{Deserialize, Serialize};

use super::{NONE, Note, store};
use crate::catalog::Subscription;
use crate::pg::{Purpose, lock, process, role, settings, xact};

/// The `backend_type` of each.
pub const LAUNCHER: &str = "pg_partrep launcher";
pub const WORKER: &str = "pg_partrep worker";
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const STALE_AFTER: Duration = Duration::from_secs(30);

/// A worker that has nothing new to say still says so this often.
pub fn heartbeat() -> Duration {
    LONGEST_SILENCE.min(10 * settings::poll_interval())
}

pub fn launcher() -> Option<i32> {
    process::running_workers().into_iter().find(|(_, kind)| kind == LAUNCHER).map(|(pid, _)| pid)
}

/// Written under a lock of its own, so that it can be while the trees are locked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub worker: Option<i32>,
    pub source: Source,
    pub verdict: Verdict,
    pub pending: usize,
    pub stalled_since: Option<i64>,
    pub lag_bytes: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
    pub checked_at: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_lsn: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Duration>,
}

stored_as!(Report: "report");

impl Report {
    /// Until a worker has had its first look.
    pub fn starting(source: Source, worker: Option<i32>) -> Self {
        Self { worker, source, checked_at: xact::now(), ..Self::default() }
    }

    pub fn of(subscription: Oid) -> Option<Self> {
        store::get(subscription, NONE)
    }

    pub fn running_worker(subscription: Oid) -> Option<i32> {
        Self::of(subscription)?.worker.filter(|&pid| process::is_running(pid))
    }

    pub fn store(&self, subscription: Oid) {
        lock::exclusive(Purpose::Report, subscription);
        store::put(subscription, NONE, self);
    }

    fn age(&self) -> Duration {
        Duration::from_micros(u64::try_from(xact::now() - self.checked_at).unwrap_or(0))
    }

    /// Whether `follow` has just reconciled, and the worker that it started has yet to report.
    pub fn is_fresh_from_follow(&self) -> bool {
        self.worker.is_none() && self.age() < LONGEST_SILENCE
    }

    /// The verdict, unless nothing stands behind it any more.
    pub fn verdict_now(&self, subscription: &Subscription) -> Verdict {
        let stale = self.age() > STALE_AFTER + 2 * settings::poll_interval();
        // A standby has the primary's report, and none of its processes.
        let awaits_turn = || !stale && Note::Handover.exists(subscription.oid) && launcher().is_some();
        let has_worker =
            || self.is_fresh_from_follow() || self.worker.is_some_and(process::is_running) || awaits_turn();
        let alive = if process::is_standby() { !stale } else { has_worker() };
        let is_owner = role::has_rights_of(role::current(), subscription.owner);
        self.verdict.clone().shown_to(is_owner).now(&subscription.name, subscription.enabled, alive, stale)
    }
}
