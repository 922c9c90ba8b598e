//! Opens a job and runs its tasks. If a table changes under the snapshot, it starts over with a new one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use partrep_core::copy::{Expecting, Grouping, RepairSummary, WorkItem, outdated};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::OnRemove;

use super::apply_position::ApplyPosition;
use super::job::{JobKind, ShadowJob};
use super::stall;
use super::stream::ChangeStream;
use super::task::ShadowTask;
use crate::catalog::{LocalTables, Publisher, Reader, Sender, Subscription, apply_monitor, trees};
use crate::pg::{Purpose, SessionLock, process, raise, relation, xact};
use crate::state::{Following, Mappings, ProgressReporter, table_map};

/// How many snapshots a table that keeps being altered is given.
const MAX_ATTEMPTS: u32 = 5;
const REPAIR_LOCK_RETRY: Duration = Duration::from_millis(50);

/// Says which tables a job works on, and takes the results.
pub trait JobClient {
    /// Called again for each snapshot. `grouping` starts empty.
    fn work_items(&mut self, forest: &Forest, grouping: Grouping) -> Vec<WorkItem>;

    /// Called once for each item, between steps.
    fn finished(&mut self, item: &WorkItem, result: Result<RepairSummary>);
}

/// Fails as a whole only if the job cannot begin, or the publisher is lost.
pub fn run(kind: JobKind, subscription: &Subscription, client: &mut dyn JobClient) -> Result<()> {
    let (mut finished, mut attempts, mut failed_opens) = (HashSet::new(), HashMap::<Oid, u32>::new(), 0);
    loop {
        let (mut job, items) = match open(kind, subscription, client, &mut finished) {
            Ok(Some(opened)) => opened,
            Err(error) if is_transient(&error) && failed_opens < MAX_ATTEMPTS => {
                failed_opens += 1;
                continue;
            }
            ended => return ended.map(drop),
        };
        for (number, item) in items.iter().enumerate() {
            let mut left_mid_copy = false;
            let result = run_task(&mut job, number, item, &mut left_mid_copy);
            let earlier = job.collisions_deleted.get(&item.group.local.oid).copied().unwrap_or(0);
            let result = result.map(|summary| RepairSummary { deleted: summary.deleted + earlier, ..summary });
            let is_reader_lost = left_mid_copy || result.is_err() && xact::step(|| job.reader.reset()).is_err();
            job.stream.queue.close(number);
            let tried = attempts.entry(item.group.local.oid).or_default();
            *tried += 1;
            match result {
                Err(error) if error.is_connection_failure() => return Err(error),
                Err(error) if is_transient(&error) && *tried < MAX_ATTEMPTS => {}
                result => {
                    finished.insert(item.group.local.oid);
                    client.finished(item, result);
                }
            }
            if is_reader_lost || job.stream.is_broken {
                break;
            }
        }
        if items.iter().all(|item| finished.contains(&item.group.local.oid)) {
            return Ok(());
        }
    }
}

fn is_transient(error: &Error) -> bool {
    [sqlstate::SERIALIZATION_FAILURE, sqlstate::LOCK_NOT_AVAILABLE, sqlstate::DEADLOCK_DETECTED]
        .contains(&&*error.sqlstate)
}

fn run_task(job: &mut ShadowJob, number: usize, item: &WorkItem, left_mid_copy: &mut bool) -> Result<RepairSummary> {
    let (repairs, mut repair_lock) = (job.repairs(), None);
    if repairs && !item.group.is_registered {
        let message = format!("the subscription skips the changes of table {}", item.group.local_target.name);
        return Err(error!(NOT_IN_PREREQUISITE_STATE, "{message}").hint("Call partrep.sync() first."));
    }
    // The filler and `resync` take turns.
    while repairs && repair_lock.is_none() {
        match xact::step(|| SessionLock::try_acquire(Purpose::Repair, job.subscription.oid))? {
            None => process::pause(REPAIR_LOCK_RETRY),
            lock => repair_lock = lock,
        }
    }
    let mut task = xact::step(|| ShadowTask::begin(job, number, item))?;
    let result = if repairs { task.repair() } else { task.compare(false, |_| {}).map(RepairSummary::of_dry_run) };
    *left_mid_copy = task.source.is_copying;
    task.job.reporter.clear();
    // A table that was dropped or altered causes all sorts of errors. The DDL is then reported, and so retried.
    result.map_err(|error| match xact::step(|| task.require_no_ddl()) {
        Err(ddl) if ddl.is(sqlstate::SERIALIZATION_FAILURE) => ddl,
        _ => error,
    })
}

/// Returns `None` if there is nothing left to do. `finished` holds the local tables that are done.
fn open<'a>(
    kind: JobKind,
    subscription: &'a Subscription,
    client: &mut dyn JobClient,
    finished: &mut HashSet<Oid>,
) -> Result<Option<(ShadowJob<'a>, Vec<WorkItem>)>> {
    let address = subscription.address();
    let publisher = xact::step(|| Publisher::connect(&address))?;
    // While apply is behind, a table that is empty on both sides may yet get rows that the publisher has truncated.
    let is_caught_up = || apply_monitor::catches_up(&publisher, subscription, apply_monitor::CATCH_UP_WAIT);
    if kind == JobKind::Fill && xact::step(is_caught_up)? {
        let (empty, rest) = xact::step(|| split_off_empty(&publisher, read_work(&publisher, subscription, client).1))?;
        for item in empty.iter().filter(|item| finished.insert(item.group.local.oid)) {
            client.finished(item, Ok(RepairSummary::default()));
        }
        if rest.iter().all(|item| finished.contains(&item.group.local.oid)) {
            return Ok(None);
        }
    }
    let mut apply = ApplyPosition::new(publisher, subscription);
    let (sender, slot, snapshot_at, reader) = xact::step(|| {
        apply.read();
        let sender = Sender::connect(&address);
        let name = sender.temporary_slot_name("shadow");
        let slot = sender.create_slot(&name, true);
        (sender, name, slot.consistent_point, Reader::open(&address, &slot.snapshot))
    })?;
    // The local trees are read once apply has made them what the snapshot shows.
    let has_passed = stall::wait_for_apply(&mut apply, snapshot_at, Expecting::Running)?;
    let (forest, items, stream) = xact::step(|| {
        let (forest, mut items) = read_work(&reader.catalogs, subscription, client);
        reader.reset();
        items.retain(|item| !finished.contains(&item.group.local.oid));
        let mut from = snapshot_at;
        if let Some(own) = subscription.slot.as_ref().filter(|_| !has_passed) {
            // Apply is behind the snapshot. A copy of its slot also gives the changes that it has yet to make.
            sender.drop_slot(&slot);
            from = sender.copy_slot(own, &slot);
            if from > snapshot_at {
                raise(outdated("Apply has started again."));
            }
        }
        let stream = ChangeStream::start(sender, &slot, from, subscription, &items);
        (forest, items, stream)
    })?;
    let reporter = ProgressReporter::new(subscription.oid);
    let mut job = ShadowJob {
        kind,
        subscription,
        apply,
        reader,
        forest,
        snapshot_at,
        stream,
        reporter,
        collisions_deleted: HashMap::new(),
    };
    if !has_passed {
        stall::unblock_apply(&mut job, &items)?;
    }
    Ok(Some((job, items)))
}

/// The publisher's trees as `server` sees them, and the client's work on them.
fn read_work(server: &Publisher, subscription: &Subscription, client: &mut dyn JobClient) -> (Forest, Vec<WorkItem>) {
    let Subscription { oid, owner, two_way, .. } = *subscription;
    let mappings = table_map::mappings_of_publisher(oid, &server.identity());
    let on_remove = Following::of(oid).map_or(OnRemove::Detach, |following| following.on_remove);
    let mappings = Mappings::of(mappings, oid, on_remove);
    let forest = trees::published(server, &subscription.publications, &[]);
    let items = client.work_items(&forest, Grouping::new(&forest, &LocalTables::new(owner, &mappings), oid, two_way));
    (forest, items)
}

/// Returns the items that need no snapshot because there is nothing to compare on either side, and the rest.
fn split_off_empty(publisher: &Publisher, items: Vec<WorkItem>) -> (Vec<WorkItem>, Vec<WorkItem>) {
    // The local side is read first, since a row that is here by then would show on the publisher.
    let (empty_here, mut rest): (Vec<_>, Vec<_>) = items.into_iter().partition(|WorkItem { group, .. }| {
        !group.whole || group.leaves.iter().all(|leaf| relation::has_no_pages(leaf.oid))
    });
    let sources: Vec<_> = empty_here.iter().flat_map(|item| item.group.sources.iter().copied()).collect();
    let empty_there = publisher.complete_leaves(&sources, None);
    let (empty, filled): (_, Vec<_>) =
        empty_here.into_iter().partition(|item| item.group.sources.iter().all(|leaf| empty_there.contains(leaf)));
    rest.extend(filled);
    (empty, rest)
}
