//! Reading and reporting the progress of fills and of `subscribe`.

use std::time::{Duration, Instant};

use itertools::Itertools;
use partrep_core::copy::{LeafCopy, LoadPlan, Phase, Progress};
use partrep_core::model::Oid;

use super::{NONE, copying, doubts, store};
use crate::catalog::{Local, rows};
use crate::pg::{cache, notice, process, role, xact};

const STORE_INTERVAL: Duration = Duration::from_millis(500);
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);
/// A table of this many bytes is reported at once, since its comparison is one long transaction.
const LARGE_TABLE: u64 = 1 << 20;

pub fn of_running_fill(subscription: Oid) -> Option<Progress> {
    store::get::<Progress>(subscription, NONE).filter(|progress| progress.pid.is_some_and(process::is_running))
}

/// Each leaf of an unfinished `subscribe`, the largest first.
pub fn of_load(subscription: Oid) -> Vec<(LeafCopy, Progress)> {
    let Some(plan) = store::get::<LoadPlan>(subscription, NONE) else { return Vec::new() };
    let queued = copying::unfilled_tables(subscription);
    plan.progress(&queued, role::as_superuser(|| rows(&Local, include_str!("sql/running_loads.sql"), &[])))
}

/// All that is unfinished. If a table occurs more than once, its last entry is the most telling.
pub fn of_unfinished(subscription: Oid) -> Vec<Progress> {
    let queued = copying::queued_fills(subscription);
    let waiting = queued.iter().filter_map(|queued| doubts::local_table(subscription, &queued.doubt));
    let loading = of_load(subscription).into_iter().map(|(_, progress)| progress);
    let loading = loading.filter(|it| it.phase != Phase::Done).sorted_by_key(|it| it.pid.is_some());
    let waiting = waiting.map(|table| Progress::idle(table, Phase::Waiting));
    waiting.chain(of_running_fill(subscription)).chain(loading).collect()
}

/// Reports progress, but not too often.
pub struct ProgressReporter {
    subscription: Oid,
    last: Instant,
    stored: Option<Phase>,
}

impl ProgressReporter {
    pub fn new(subscription: Oid) -> Self {
        Self { subscription, last: Instant::now(), stored: None }
    }

    /// Stores the progress of a fill for other sessions to see. Call it in a worker, between transactions.
    pub fn store(&mut self, table: Oid, phase: Phase, rows_copied: u64, table_bytes: u64) {
        let is_news = self.stored.map_or(table_bytes >= LARGE_TABLE, |stored| stored != phase);
        if is_news || self.last.elapsed() >= STORE_INTERVAL {
            self.write(Some(Progress { table, pid: Some(process::own_pid()), phase, rows_copied: Some(rows_copied) }));
            self.last = Instant::now();
        }
    }

    pub fn clear(&mut self) {
        if self.stored.is_some() {
            self.write(None);
        }
    }

    fn write(&mut self, progress: Option<Progress>) {
        self.stored = progress.map(|progress| progress.phase);
        // Progress is only shown, so a failure to write it must not fail the fill.
        let _ = xact::step(|| copying::replace(self.subscription, |_| progress));
    }

    /// Tells the caller of `subscribe` how much has been copied.
    pub fn notify(&mut self) {
        if self.last.elapsed() >= NOTICE_INTERVAL {
            self.last = Instant::now();
            let leaves = of_load(self.subscription);
            let [(done, done_size), (all, size)] = [true, false].map(|only_done| {
                let counted = leaves.iter().filter(|(_, progress)| !only_done || progress.phase == Phase::Done);
                let bytes: u64 = counted.clone().map(|(copy, _)| copy.bytes).sum();
                (counted.count(), cache::pretty_size(bytes.cast_signed()).unwrap_or_default())
            });
            notice(&error!(SUCCESSFUL_COMPLETION, "copied {done} of {all} tables, {done_size} of {size}"));
        }
    }
}
