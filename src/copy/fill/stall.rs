//! When apply does not reach the snapshot: it is disabled, or fails, perhaps on the very rows that
//! are to be repaired.

use std::time::{Duration, Instant};

use partrep_core::copy::shadow::{Arrivals, Collision, Doomed, Kind, Queue, Unit};
use partrep_core::error::{Error, Result};
use partrep_core::model::Lsn;

use super::gauge::Gauge;
use super::job::{Job, Order, Purpose};
use super::repair::delete_round;
use super::task::{hold, out_of_reach, release};
use super::{PATIENCE, POLL, as_owner, resources};
use crate::catalog::apply_monitor;
use crate::catalog::subscription::Subscription;
use crate::pg::rows::{Deleted, Snapshot};
use crate::pg::{process, settings, xact};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expecting {
    /// It should be running now.
    Flow,
    /// The launcher should start it again.
    Restart,
    /// The same, and one more failure may be under way.
    Cure,
}

/// Waits for as long as apply is at work. Returns whether it has passed `position`.
pub fn await_apply(
    subscription: &Subscription,
    gauge: &mut Gauge,
    position: Lsn,
    expecting: Expecting,
) -> Result<bool> {
    let (mut errors, mut last_alive, mut pause) = (None, Instant::now(), POLL / 5);
    loop {
        let verdict = xact::step(|| {
            if gauge.read().applied() >= position {
                return Some(true);
            }
            let progress = apply_monitor::status(subscription.oid);
            let failures = progress.errors.saturating_sub(*errors.get_or_insert(progress.errors));
            let retry = settings::value("wal_retrieve_retry_interval").and_then(|value| value.parse().ok());
            let retry = Duration::from_millis(retry.filter(|_| expecting != Expecting::Flow).unwrap_or(0));
            last_alive = if progress.pid.is_some() { Instant::now() } else { last_alive };
            let is_down = failures > u64::from(expecting == Expecting::Cure)
                || last_alive.elapsed() > 2 * retry + Duration::from_millis(500)
                || !Subscription::with_oid(subscription.oid).is_some_and(|now| now.enabled);
            is_down.then_some(false)
        })?;
        if let Some(has_passed) = verdict {
            return Ok(has_passed);
        }
        process::pause(pause);
        pause = (pause + pause / 4).min(20 * POLL);
    }
}

/// Clears apply's way where the orders allow it, and gives it the time to come back.
pub fn overcome(job: &mut Job, orders: &[Order]) -> Result<()> {
    let until = job.snapshot_at;
    xact::step(|| job.feed.read_to(until, None))?;
    let mut expecting = None;
    for (lane, order) in orders.iter().enumerate() {
        if xact::step(|| job.feed.queue.next(Queue::start(lane), until))?.is_some() {
            expecting.get_or_insert(Expecting::Restart);
            if job.purpose != Purpose::Verify && order.unit.is_registered && delete_collisions(job, lane, order)? > 0 {
                expecting = Some(Expecting::Cure);
            }
        }
    }
    expecting.map_or(Ok(()), |expecting| await_apply(job.subscription, &mut job.gauge, until, expecting).map(drop))
}

fn delete_collisions(job: &mut Job, lane: usize, order: &Order) -> Result<u64> {
    let (deadline, mut deleted) = (Instant::now() + PATIENCE, Deleted::default());
    let mut doomed = None;
    while doomed.as_ref().is_none_or(|doomed: &Doomed| !doomed.is_empty()) {
        let moved = xact::step(|| match &mut doomed {
            Some(doomed) => delete_round(job.subscription, &order.unit, doomed, false, &mut deleted),
            None => {
                hold(&order.unit)
                    && doomed.replace(Snapshot::with(|snapshot| collisions(job, lane, order, snapshot))).is_none()
            }
        })?;
        if !moved && Instant::now() > deadline {
            return Err(out_of_reach(&order.unit));
        }
        process::pause(POLL);
    }
    if deleted.rows > 0 {
        xact::step(|| job.record(&order.unit, &format!("-- {} deleted, which stopped apply", deleted.rows)))?;
    }
    Ok(deleted.rows)
}

/// The unit must be held, and is released.
fn collisions(job: &mut Job, lane: usize, Order { unit, policy }: &Order, snapshot: &Snapshot) -> Doomed {
    let applied = job.gauge.applied();
    release(unit);
    let (mut arrivals, mut cursor) =
        (Arrivals::new(resources(), unit.key.clone(), unit.unique_indexes()), Queue::start(lane));
    while let Some((change, next)) = job.feed.queue.next(cursor, job.snapshot_at) {
        match change.kind {
            _ if change.commit < applied => {}
            Kind::Opaque => break,
            _ => arrivals.note(&change),
        }
        cursor = next;
    }
    let mut doomed = Doomed::new(resources());
    for leaf in &unit.leaves {
        let may_delete = policy.delete_extra_in.contains(&leaf.oid);
        as_owner(job.subscription, leaf, || {
            snapshot.scan(leaf.oid, &unit.columns, |line, place| match arrivals.collision(line) {
                Some(collision) if may_delete || collision == Collision::SameKey && policy.clear_way => {
                    doomed.push(place)
                }
                _ => {}
            });
        });
    }
    doomed
}

pub fn not_applying(subscription: &Subscription, unit: &Unit) -> Error {
    let message = format!("changes to table {} are waiting for apply", unit.local.name);
    let error = error!(NOT_IN_PREREQUISITE_STATE, "{message}");
    if !Subscription::with_oid(subscription.oid).is_some_and(|now| now.enabled) {
        return error.detail("The subscription is disabled.").hint("Enable it, and try again.");
    }
    error.detail("The apply worker is not running, or keeps failing.").hint(format!(
        "The server log has its error. If that is a duplicate key in this table: {}",
        unit.fix(&subscription.name, true)
    ))
}
