//! The filler: a worker that fills the tables which are in doubt. `follow::filler` starts it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use partrep_core::copy::{FillQueue, RepairSummary, RetryState, WorkItem};
use partrep_core::error::{Error, Result};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::{Queued, TableMap};

use super::groups;
use super::job::JobKind;
use super::run::{JobClient, run};
use crate::catalog::{Local, Reader, Subscription, trees};
use crate::follow::filler::due;
use crate::pg::{Assignment, Purpose, SessionLock, lock, log, settings, xact};
use crate::state::{Following, StandIn, copying, doubts, relations, store};

/// Removing entries from the backlog keeps apply's tree changes waiting, so several go at a time.
const DEQUEUE_INTERVAL: Duration = Duration::from_millis(250);
const DEQUEUE_ATTEMPTS: usize = 20;
/// After so much work no further comparison is begun, so that a new fill need not wait for all of a large database.
const LONGEST_COMPARING: Duration = Duration::from_secs(10);

worker_main!("partrep_filler_main", |Assignment { subscription, .. }| fill_queued(subscription));

struct Filler<'a> {
    subscription: &'a Subscription,
    queue: FillQueue,
    dequeued_at: Instant,
    first_failure: Option<Error>,
    began_at: i64,
    spent: Duration,
    /// The local tables of the groups that have been begun.
    taken: HashSet<Oid>,
}

fn fill_queued(oid: Oid) {
    let Ok(Some(_lock)) = xact::step(|| SessionLock::try_acquire(Purpose::Filler, oid)) else { return };
    let began_at = xact::now();
    let read_queue = || {
        relations::is_installed().then(|| Following::of(oid))??;
        Some((Subscription::with_oid(oid)?, due(oid)))
    };
    let Ok(Some((subscription, due))) = xact::step(read_queue) else { return };
    let (is_paced, queue) = (due.iter().all(|queued| queued.doubt.is_paced()), FillQueue::new(due));
    let ((first_failure, spent, taken), dequeued_at) = (Default::default(), Instant::now());
    let mut filler = Filler { subscription: &subscription, queue, dequeued_at, first_failure, began_at, spent, taken };
    if let Err(error) = run(JobKind::Fill, &subscription, &mut filler) {
        filler.fail("the queued tables", error);
    }
    (0..DEQUEUE_ATTEMPTS).any(|_| filler.dequeue(true).is_ok());
    let retry_state = |earlier| {
        (Following::of(oid).is_some() && !filler.queue.is_empty()).then(|| {
            RetryState::new(earlier, filler.first_failure.as_ref(), began_at, xact::now(), settings::poll_interval())
        })
    };
    let _ = xact::step(|| {
        copying::replace(oid, retry_state);
        if is_paced {
            doubts::pause_comparisons(oid, filler.spent);
        }
    });
}

impl Filler<'_> {
    fn fail(&mut self, what: &str, error: Error) {
        if self.first_failure.is_none() {
            log(self.first_failure.insert(error.context(format!("could not compare or fill {what}"))));
        }
    }

    /// Removes the entries that are done from the backlog, unless they have been queued anew.
    fn dequeue(&mut self, is_at_end: bool) -> Result<()> {
        let oid = self.subscription.oid;
        self.dequeued_at = Instant::now();
        if self.queue.has_done() || is_at_end && !self.queue.is_empty() {
            xact::step(|| {
                lock::exclusive(Purpose::Trees, oid);
                let is_new_fill = |queued: &Queued| queued.at >= self.began_at && queued.doubt.work.is_fill();
                let queued_since =
                    doubts::all(oid).into_iter().filter(is_new_fill).map(|it| it.doubt.remote_oid).collect();
                for (queued, left) in self.queue.settled(is_at_end, &queued_since) {
                    doubts::settle(oid, &queued, &left);
                }
                doubts::clear_decisions(oid, &self.queue.equal, self.began_at);
            })?;
            self.queue.forget_done();
            self.queue.equal.clear();
        }
        Ok(())
    }
}

impl JobClient for Filler<'_> {
    fn work_items(&mut self, reader: &Reader) -> (Forest, Vec<WorkItem>) {
        groups::of_all(reader, self.subscription, |forest, mut grouping, mappings| {
            let wanted = self.queue.resolve(forest, |table| mappings.mapping(table));
            grouping.add(wanted.leaves.iter().chain(&wanted.shrunk).filter_map(|&oid| forest.table(oid)));
            if let Some(error) = wanted.obstacle(grouping.uncomparable) {
                self.fail("a table", error);
            }
            let delete_extra_in = trees::with_descendants(&Local, &wanted.delete_extra_under).into_iter().collect();
            self.queue.work_items(&wanted, grouping.groups, &delete_extra_in)
        })
    }

    fn takes(&mut self, item: &WorkItem) -> bool {
        if item.policy.insert || self.taken.is_empty() || self.spent < LONGEST_COMPARING {
            self.taken.insert(item.group.local.oid);
        }
        self.taken.contains(&item.group.local.oid)
    }

    fn spent(&mut self, time: Duration) {
        self.spent += time;
    }

    fn finished(&mut self, item: &WorkItem, result: Result<RepairSummary>) {
        // Apply may have made one since this comparison began. Its rows are about to leave the tree.
        let has_stand_ins = || xact::step(|| !store::all::<StandIn>(self.subscription.oid).is_empty()) == Ok(true);
        match result {
            Ok(summary) if !item.policy.insert && summary.found.extra > 0 && has_stand_ins() => {}
            Ok(summary) => self.queue.note_filled(item, &summary.found, &self.subscription.name),
            Err(error) => self.fail(&format!("table {}", item.group.local.name), error),
        }
        if self.dequeued_at.elapsed() > DEQUEUE_INTERVAL {
            // What cannot be removed now is removed at the end.
            let _ = self.dequeue(false);
        }
    }
}
