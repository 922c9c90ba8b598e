//! When apply does not reach the snapshot: it is disabled, or it fails, perhaps on the very rows that are to be
//! repaired.

use std::ops::Range;
use std::time::Duration;

use partrep_core::copy::{
    ApplyWait, ChangeQueue, Collision, Expecting, LeafGroup, LocalRows, PendingChanges, Shadow, WorkItem, WrongRows,
};
use partrep_core::error::{Error, Result};
use partrep_core::follow::{Barrier, Moment, Position};
use partrep_core::model::Lsn;

use super::apply_position::ApplyPosition;
use super::job::{JobKind, ShadowJob};
use super::local::{self, resources};
use super::source::PublisherRows;
use crate::catalog::{Publisher, Subscription, apply_monitor};
use crate::copy::access::as_owner;
use crate::pg::{OrRaise, Snapshot, process, settings, xact};
use crate::state::Report;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Waits for as long as apply is at work. Returns whether it has passed `position`.
pub fn wait_for_apply(apply: &mut ApplyPosition, position: Lsn, expecting: Expecting) -> Result<bool> {
    let subscription = apply.subscription.clone();
    wait_until(&subscription, expecting, || apply.read(), |now| now.applied() >= position)
}

/// The same for all that has committed by now. Unless `exactly`, a commit that is not yet flushed is not waited for.
pub fn wait_for_all(publisher: &Publisher, subscription: &Subscription, exactly: bool) -> Result<bool> {
    let read = || apply_monitor::position(publisher, subscription);
    let (start, report) = xact::step(|| (read(), Report::of(subscription.oid)))?;
    if start.log.may_end_within_record() && start.applied() < start.log.flushed {
        // The given connection may be in a transaction.
        xact::step(|| Publisher::connect(&subscription.address()).ask_for_flush())?;
    }
    // Apply may also be absent because `follow` has just restarted it.
    let is_failing = report.map_or(start.apply.errors > 0, |report| report.stalled_since.is_some());
    let (expecting, mut barrier) =
        (if is_failing { Expecting::Running } else { Expecting::Restart }, Barrier::new(&start));
    wait_until(subscription, expecting, read, |now| {
        if exactly { barrier.is_passed(now) } else { now.applied() >= start.log.flushed }
    })
}

fn wait_until(
    subscription: &Subscription,
    expecting: Expecting,
    mut read: impl FnMut() -> Position,
    mut is_there: impl FnMut(&Position) -> bool,
) -> Result<bool> {
    let retry_interval = xact::step(|| settings::value("wal_retrieve_retry_interval")?.parse().ok())?;
    let mut wait = ApplyWait::new(expecting, Duration::from_millis(retry_interval.unwrap_or(0)), Moment::now());
    let mut pause = SHORTEST_PAUSE;
    loop {
        let (now, is_enabled) = xact::step(|| (read(), is_enabled(subscription)))?;
        let has_passed = is_there(&now);
        if has_passed || wait.gives_up(&now.apply, now.at) || !is_enabled || now.log.slot.is_none() {
            return Ok(has_passed);
        }
        process::pause(pause);
        pause = (pause + pause / 4).min(LONGEST_PAUSE);
    }
}

fn is_enabled(subscription: &Subscription) -> bool {
    Subscription::with_oid(subscription.oid).is_some_and(|now| now.enabled)
}

/// Deletes the rows that apply fails on, where the policy allows it, and gives apply the time to come back.
pub fn unblock_apply(job: &mut ShadowJob, items: &[WorkItem]) -> Result<()> {
    let (until, mut expecting) = (job.snapshot_at, None);
    xact::step(|| job.stream.read_to(until, None))?;
    for (number, item) in items.iter().enumerate() {
        if xact::step(|| job.stream.queue.next(ChangeQueue::start(number), until))?.is_some() {
            expecting.get_or_insert(Expecting::Restart);
            let may_delete = job.kind != JobKind::Verify && item.group.is_registered;
            let deleted = if may_delete { delete_collisions(job, number, item)? } else { 0 };
            if deleted > 0 {
                *job.collisions_deleted.entry(item.group.local.oid).or_default() += deleted;
                expecting = Some(Expecting::RestartAfterRepair);
            }
        }
    }
    if job.kind == JobKind::DryRun && !job.collisions_deleted.is_empty() {
        return Ok(());
    }
    expecting.map_or(Ok(()), |expecting| wait_for_apply(&mut job.apply, until, expecting).map(drop))
}

/// The local rows that apply fails on.
struct Collisions {
    same_key: WrongRows,
    others: LocalRows,
    /// How many there are, with those that the policy keeps.
    count: u64,
}

/// A dry run only counts them, and only if that would free apply.
fn delete_collisions(job: &mut ShadowJob, number: usize, item: &WorkItem) -> Result<u64> {
    let (group, mut deleted) = (&item.group, 0);
    let Collisions { same_key, others, count } =
        local::retry(group, || xact::step(|| find_collisions(job, number, item)))?;
    for mut rest in [same_key, xact::step(|| unless_published(job, item, others))?] {
        while !rest.is_empty() && job.kind == JobKind::DryRun {
            deleted += rest.take_batch().len() as u64;
        }
        while !rest.is_empty() {
            deleted += local::retry(group, || xact::step(|| job.delete_round(group, &mut rest)))?.rows;
            process::pause(SHORTEST_PAUSE);
        }
    }
    if job.kind == JobKind::DryRun {
        return Ok(if deleted == count && job.subscription.enabled { deleted } else { 0 });
    }
    if deleted > 0 {
        xact::step(|| job.add_history(group, format!("-- {deleted} deleted, which stopped apply")))?;
    }
    Ok(deleted)
}

/// Returns `None` if it got no lock.
fn find_collisions(job: &mut ShadowJob, number: usize, WorkItem { group, policy }: &WorkItem) -> Option<Collisions> {
    local::try_lock(group)?;
    Snapshot::with(|snapshot| {
        let unapplied = job.apply.applied()..job.snapshot_at;
        local::unlock(group);
        let (mut pending, mut count) = (pending_changes(job, number, group, unapplied), 0);
        let (mut same_key, mut others) = (WrongRows::new(resources()), LocalRows::new(resources(), group.key.clone()));
        local::scan(job.subscription, group, snapshot, |line, version| {
            match pending
                .collision(line)
                .inspect(|_| count += 1)
                .filter(|&collision| policy.deletes(collision, version.table))
            {
                Some(Collision::SameKey) => same_key.push(version, &[]),
                Some(Collision::OtherIndex) => others.push(line, version),
                None => {}
            }
        });
        Some(Collisions { same_key, others, count })
    })
}

fn pending_changes(job: &mut ShadowJob, number: usize, group: &LeafGroup, unapplied: Range<Lsn>) -> PendingChanges {
    let mut pending = PendingChanges::new(resources(), group.key.clone(), group.unique_indexes());
    pending.read(&mut job.stream.queue, number, unapplied);
    pending
}

/// For a dry run: the local rows as they would be once those that apply fails on are gone, and it has gone on.
pub fn rows_once_freed(
    job: &mut ShadowJob,
    number: usize,
    WorkItem { group, policy }: &WorkItem,
    snapshot: &Snapshot,
    unapplied: Range<Lsn>,
) -> LocalRows {
    let mut pending = pending_changes(job, number, group, unapplied.clone());
    let mut rows = Shadow::new(resources(), group.key.clone());
    local::scan(job.subscription, group, snapshot, |line, _| {
        if pending.collision(line).is_none() {
            rows.push(line);
        }
    });
    job.stream.queue.within(number, unapplied).for_each(|change| rows.apply(&change).or_raise());
    rows.into_local_rows(policy.delete_extra_in.first().copied().unwrap_or(group.local.oid))
}

/// The publisher has both of two colliding rows if it lacks the index. Deleting one would not help.
fn unless_published(job: &ShadowJob, WorkItem { group, policy }: &WorkItem, rows: LocalRows) -> WrongRows {
    let mut shadow = Shadow::new(resources(), group.key.clone());
    if rows.count() > 0 {
        let mut source = PublisherRows::new(job.subscription, &job.reader, &job.forest, group);
        as_owner(job.subscription, &group.local.owner, || source.load(&job.reader, &mut shadow, u64::MAX, true));
    }
    shadow.compare(rows, policy).1.to_delete
}

pub fn not_applying(subscription: &Subscription, group: &LeafGroup) -> Error {
    let error = error!(NOT_IN_PREREQUISITE_STATE, "changes to table {} are waiting for apply", group.local.name);
    if !is_enabled(subscription) {
        return error.detail("The subscription is disabled.").hint("Enable it, and try again.");
    }
    let fix = group.fix(&subscription.name, true);
    let hint = format!("The server log has its error. If that is a duplicate key in this table: {fix}");
    error.detail("The apply worker is not running, or keeps failing.").hint(hint)
}
