//! The filler: a worker that fills the tables which are in doubt. `follow::filler` starts it.

use std::time::{Duration, Instant};

use partrep_core::copy::{FillQueue, Grouping, RepairSummary, RetryState, WorkItem};
use partrep_core::error::{Error, Result};
use partrep_core::model::{Forest, Oid};

use super::job::JobKind;
use super::run::{JobClient, run};
use crate::catalog::{Local, Subscription, trees};
use crate::pg::{Assignment, Purpose, SessionLock, lock, log, settings, xact};
use crate::state::{Following, copying, doubts, relations, store};

/// Removing entries from the backlog keeps apply's tree changes waiting, so several go at a time.
const DEQUEUE_INTERVAL: Duration = Duration::from_millis(250);
const DEQUEUE_ATTEMPTS: usize = 20;

worker_main!("partrep_filler_main", |Assignment { subscription, .. }| fill_queued(subscription));

struct Filler<'a> {
    subscription: &'a Subscription,
    queue: FillQueue,
    dequeued_at: Instant,
    first_failure: Option<Error>,
}

fn fill_queued(oid: Oid) {
    let Ok(Some(_lock)) = xact::step(|| SessionLock::try_acquire(Purpose::Filler, oid)) else { return };
    let began_at = xact::now();
    let read_queue = || {
        relations::is_installed().then(|| Following::of(oid))??;
        Some((Subscription::with_oid(oid)?, doubts::due(oid)))
    };
    let Ok(Some((subscription, due))) = xact::step(read_queue) else { return };
    let (is_paced, queue) = (due.iter().any(doubts::is_paced), FillQueue::new(due));
    let mut filler = Filler { subscription: &subscription, queue, dequeued_at: Instant::now(), first_failure: None };
    if let Err(error) = run(JobKind::Fill, &subscription, &mut filler) {
        filler.fail("the queued tables", error);
    }
    (0..DEQUEUE_ATTEMPTS).any(|_| filler.dequeue().is_ok());
    let retry_state = |earlier| {
        (Following::of(oid).is_some() && !filler.queue.is_empty()).then(|| {
            RetryState::new(earlier, filler.first_failure.as_ref(), began_at, xact::now(), settings::poll_interval())
        })
    };
    let _ = xact::step(|| {
        copying::replace(oid, retry_state);
        if is_paced {
            doubts::pause_comparisons(oid, began_at);
        }
    });
}

impl Filler<'_> {
    fn fail(&mut self, what: &str, error: Error) {
        if self.first_failure.is_none() {
            log(self.first_failure.insert(error.context(format!("could not fill {what}"))));
        }
    }

    /// Removes the entries that are done from the backlog, unless they have been queued anew.
    fn dequeue(&mut self) -> Result<()> {
        let oid = self.subscription.oid;
        self.dequeued_at = Instant::now();
        if self.queue.done().next().is_some() {
            xact::step(|| {
                lock::exclusive(Purpose::Trees, oid);
                for (queued, undecided) in self.queue.done() {
                    doubts::settle(oid, queued, undecided);
                }
            })?;
            self.queue.forget_done();
        }
        Ok(())
    }
}

impl JobClient for Filler<'_> {
    fn work_items(&mut self, forest: &Forest, mut grouping: Grouping) -> Vec<WorkItem> {
        let wanted = self.queue.resolve(forest, |table| store::get(self.subscription.oid, table));
        grouping.add(wanted.leaves.iter().filter_map(|&oid| forest.table(oid)));
        if let Some(error) = wanted.obstacle(grouping.uncomparable) {
            self.fail("a table", error);
        }
        let delete_extra_in = trees::with_descendants(&Local, &wanted.delete_extra_under).into_iter().collect();
        wanted.work_items(grouping.groups, &delete_extra_in)
    }

    fn finished(&mut self, item: &WorkItem, result: Result<RepairSummary>) {
        match result {
            Ok(summary) => self.queue.note_filled(item, &summary.found, &self.subscription.name),
            Err(error) => self.fail(&format!("table {}", item.group.local.name), error),
        }
        if self.dequeued_at.elapsed() > DEQUEUE_INTERVAL {
            // What cannot be removed now is removed at the end.
            let _ = self.dequeue();
        }
    }
}
