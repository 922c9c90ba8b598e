//! Opens a job and runs its tasks. If a table changes under the snapshot, it starts over with a new one.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use partrep_core::copy::checksum::TABLES_PER_QUERY;
use partrep_core::copy::{CopyPurpose, Expecting, RepairSummary, WorkItem, outdated};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Forest, Lsn, Oid};

use super::apply_position::ApplyPosition;
use super::checksums::{Candidate, Checksums};
use super::job::{JobKind, ShadowJob};
use super::runners::Runners;
use super::stall;
use super::stream::ChangeStream;
use super::task::ShadowTask;
use crate::catalog::{Publisher, Reader, Sender, Subscription};
use crate::copy::leaves::KeyScan;
use crate::pg::{Purpose, SessionLock, process, raise, xact};
use crate::state::ProgressReporter;

/// How many snapshots a table that keeps being altered is given.
const MAX_ATTEMPTS: u32 = 5;
const REPAIR_LOCK_RETRY: Duration = Duration::from_millis(50);

/// Says which tables a job works on, and takes the results.
pub trait JobClient {
    /// Called again for each snapshot. It also returns the publisher's tables that the items name.
    fn work_items(&mut self, reader: &Reader) -> (Forest, Vec<WorkItem>);

    /// Asked just before an item is begun, perhaps more than once. One that is not taken is left out.
    fn takes(&mut self, _item: &WorkItem) -> bool {
        true
    }

    /// The job has kept the servers busy for this long. Waits for apply do not count.
    fn spent(&mut self, _time: Duration) {}

    /// Called once for each item, between steps.
    fn finished(&mut self, item: &WorkItem, result: Result<RepairSummary>);
}

/// Fails as a whole only if the job cannot begin, or the publisher is lost.
pub fn run(kind: JobKind, subscription: &Subscription, client: &mut dyn JobClient) -> Result<()> {
    let (mut finished, mut attempts, mut failed_opens) = (HashSet::new(), HashMap::<Oid, u32>::new(), 0);
    match finish_equal(kind, subscription, client, &mut finished) {
        Ok(true) => return Ok(()),
        Err(error) if !is_transient(&error) => return Err(error),
        _ => {}
    }
    loop {
        let (mut job, items) = match open(kind, subscription, client, &finished) {
            Ok(opened) => opened,
            Err(error) if is_transient(&error) && failed_opens < MAX_ATTEMPTS => {
                failed_opens += 1;
                continue;
            }
            Err(error) => return Err(error),
        };
        for (number, item) in items.iter().enumerate() {
            if !client.takes(item) {
                finished.insert(item.group.local.oid);
                job.stream.queue.close(number);
                continue;
            }
            let mut left_mid_copy = false;
            let result = run_task(&mut job, number, item, &mut left_mid_copy);
            client.spent(std::mem::take(&mut job.comparing));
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
    let result =
        if repairs { task.repair() } else { task.compare().map(|(found, _)| RepairSummary::of_dry_run(found)) };
    *left_mid_copy = task.source.is_copying;
    task.job.reporter.clear();
    // A table that was dropped or altered causes all sorts of errors. The DDL is then reported, and so retried.
    result.map_err(|error| match xact::step(|| task.require_no_ddl()) {
        Err(ddl) if ddl.is(sqlstate::SERIALIZATION_FAILURE) => ddl,
        _ => error,
    })
}

/// `finished` holds the local tables that are done.
fn open<'a>(
    kind: JobKind,
    subscription: &'a Subscription,
    client: &mut dyn JobClient,
    finished: &HashSet<Oid>,
) -> Result<(ShadowJob<'a>, Vec<WorkItem>)> {
    let address = subscription.address();
    let publisher = xact::step(|| Publisher::connect(&address))?;
    let mut apply = ApplyPosition::new(publisher, subscription);
    let (sender, slot, Start { reader, snapshot_at, mut from }) = xact::step(|| {
        apply.read();
        let sender = Sender::connect(&address);
        let slot = sender.temporary_slot_name("shadow");
        let start = start(&sender, &slot, subscription, &apply.publisher);
        (sender, slot, start)
    })?;
    // The local trees are read once apply has made them what the snapshot shows.
    let has_passed = stall::wait_for_apply(&mut apply, snapshot_at, Expecting::Running)?;
    let (mut forest, mut items) = xact::step(|| read_work(&reader, client, finished))?;
    if kind.repairs() && make_leaves(subscription, &reader, &forest, &items)? {
        (forest, items) = xact::step(|| read_work(&reader, client, finished))?;
    }
    let stream = xact::step(|| {
        if let Some(own) = subscription.slot.as_ref().filter(|_| !has_passed) {
            // Apply is behind the snapshot. A copy of its slot also gives the changes that it has yet to make.
            sender.drop_slot(&slot);
            from = sender.copy_slot(own, &slot);
            if from > snapshot_at {
                raise(outdated("Apply has started again."));
            }
        }
        ChangeStream::start(sender, &slot, from, subscription, &items)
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
        deleted_keys: HashMap::new(),
        comparing: Duration::ZERO,
    };
    if !has_passed {
        stall::unblock_apply(&mut job, &items)?;
    }
    Ok((job, items))
}

/// For the rows that are to be inserted into a growing tree. Returns whether it has made any.
fn make_leaves(subscription: &Subscription, reader: &Reader, forest: &Forest, items: &[WorkItem]) -> Result<bool> {
    let scan = |item: &WorkItem| KeyScan::of(subscription, reader, forest, &item.group, CopyPurpose::Shadow);
    let scans = xact::step(|| Vec::from_iter(items.iter().filter(|item| item.policy.insert).filter_map(scan)))?;
    scans
        .into_iter()
        .try_fold(false, |has_made, scan| Ok(scan.make_leaves(&|body| xact::step(body).flatten())? || has_made))
}

/// The sender's changes are printed under one set of settings, so if one group needs the publisher's own, all get them.
fn read_work(reader: &Reader, client: &mut dyn JobClient, finished: &HashSet<Oid>) -> (Forest, Vec<WorkItem>) {
    let started = Instant::now();
    let (forest, mut items) = client.work_items(reader);
    reader.reset();
    items.retain(|item| !finished.contains(&item.group.local.oid));
    let has_publishers_settings = items.iter().any(|item| item.group.needs_publishers_settings());
    items.iter_mut().for_each(|item| item.group.has_publishers_settings = has_publishers_settings);
    client.spent(started.elapsed());
    (forest, items)
}

/// Finishes the items whose checksums are equal. Returns whether that leaves none.
fn finish_equal(
    kind: JobKind,
    subscription: &Subscription,
    client: &mut dyn JobClient,
    finished: &mut HashSet<Oid>,
) -> Result<bool> {
    let reader = xact::step(|| Reader::open_now(&subscription.address()))?;
    // A commit that is not yet flushed can only make a report wrong for a moment, but a repair clears doubts.
    let has_caught_up = || stall::wait_for_all(&reader.publisher, subscription, kind.repairs());
    if !has_caught_up()? {
        return Ok(false);
    }
    let (forest, items) = xact::step(|| read_work(&reader, client, finished))?;
    let (runners, has_new_snapshot) = xact::step(|| Runners::prepare(&reader, &forest))?;
    if has_new_snapshot && !has_caught_up()? {
        return Ok(false);
    }
    let checksums = Checksums { subscription, reader: &reader, forest: &forest, runners };
    for some in items.chunks(TABLES_PER_QUERY) {
        let mut started = Instant::now();
        for mut batch in checksums.batches(some)? {
            batch.retain(|candidate| client.takes(candidate.item));
            // A shadow meets the same error, and reports it for the one table that it is about.
            let equal = checksums.compare(&batch).or_else(|_| xact::step(|| reader.reset()).map(|()| Vec::new()))?;
            client.spent(std::mem::replace(&mut started, Instant::now()).elapsed());
            for (Candidate { item, .. }, _) in batch.iter().zip(equal).filter(|(_, is_equal)| *is_equal) {
                finished.insert(item.group.local.oid);
                client.finished(item, Ok(RepairSummary::default()));
            }
        }
    }
    Ok(items.iter().all(|item| finished.contains(&item.group.local.oid) || !client.takes(item)))
}

/// A temporary slot, and a reader whose snapshot sees the transactions up to a known position.
struct Start {
    reader: Reader,
    snapshot_at: Lsn,
    /// Where the slot's stream begins.
    from: Lsn,
}

fn start(sender: &Sender, slot: &str, subscription: &Subscription, publisher: &Publisher) -> Start {
    let address = subscription.address();
    // A new slot on a standby waits for a record that an idle primary never writes.
    if let Some(own) = subscription.slot.as_ref().filter(|_| publisher.is_standby()) {
        let from = sender.copy_slot(own, slot);
        match Reader::open_on_idle_standby(&address).filter(|(_, position)| from <= *position) {
            Some((reader, snapshot_at)) => return Start { reader, snapshot_at, from },
            None => sender.drop_slot(slot),
        }
    }
    let new = sender.create_slot(slot, true);
    Start {
        reader: Reader::open(&address, &new.snapshot),
        snapshot_at: new.consistent_point,
        from: new.consistent_point,
    }
}
