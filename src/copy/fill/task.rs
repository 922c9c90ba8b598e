//! The work on one unit: its shadow, how far that has been rolled, and the comparison.

use std::time::{Duration, Instant};

use partrep_core::copy::shadow::{Counts, Cursor, Doomed, LocalRows, Outcome, Policy, Queue, Shadow, Unit};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Lsn, Oid};

use super::job::{Job, Order, Purpose};
use super::progress::Phase;
use super::shape::{self, Shape};
use super::source::Source;
use super::{PATIENCE, POLL, as_owner, resources, stall};
use crate::pg::error::raise;
use crate::pg::lock::{self, Excluding, SessionLock};
use crate::pg::rows::Snapshot;
use crate::pg::{process, settings, xact};

/// Apply queues behind a lock that we wait for. It may also hold that lock itself, through a
/// prepared transaction, where the deadlock detector would not see it.
pub const HOLD_WAIT: Duration = Duration::from_millis(50);
/// With more leaves than this, one lock on the table that apply goes through stands for theirs.
const FEW_LEAVES: usize = 32;
/// While local rows are read, the publisher's are taken in pieces of this size, so both work at once.
const PIECE: u64 = 64 * 1024;

pub struct Task<'t, 'j> {
    pub job: &'t mut Job<'j>,
    pub unit: &'t Unit,
    pub policy: &'t Policy,
    pub shadow: Shadow,
    pub source: Source,
    pub outcome: Outcome,
    /// The changes before this place are in the shadow, which stands at `position`.
    pub rolled: Cursor,
    pub position: Lsn,
    pub lane: usize,
    shape: Shape,
}

pub fn run(job: &mut Job, lane: usize, order: &Order) -> Result<Outcome> {
    let subscription = job.subscription.oid;
    let repairs = job.purpose != Purpose::Verify;
    if repairs && !order.unit.is_registered {
        let message = format!("the subscription skips the changes of table {}", order.unit.local_target.name);
        return Err(error!(NOT_IN_PREREQUISITE_STATE, "{message}").hint("Call partrep.sync() first."));
    }
    let _turn = loop {
        let turn = || SessionLock::try_acquire(lock::Purpose::Repair, subscription);
        match repairs.then(|| xact::step(turn)).transpose()? {
            Some(None) => process::pause(10 * POLL),
            turn => break turn,
        }
    };
    let result = xact::step(|| Task::begin(job, lane, order)).and_then(|mut task| {
        let result = if repairs { task.repair() } else { task.compare(|_, _| {}).map(Outcome::foreseen) };
        // A table that was dropped or altered causes all sorts of errors.
        let result = result.map_err(|error| match xact::step(|| task.require_same_shape()) {
            Err(changed) if changed.is(sqlstate::SERIALIZATION_FAILURE) => changed,
            _ => error,
        });
        task.job.is_spent = task.source.is_copying;
        result
    });
    job.is_spent = job.is_spent || result.is_err() && xact::step(|| job.reader.reset()).is_err();
    if repairs {
        job.reporter.clear();
    }
    result
}

/// Keeps writers out of the unit until `release` or the commit. False if they are in the way.
pub fn hold(unit: &Unit) -> bool {
    let deadline = Instant::now() + HOLD_WAIT;
    let lock_each = || {
        for table in guarded(unit) {
            let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
            settings::with_lock_timeout(left, || lock::table(table, Excluding::Writers));
        }
    };
    // Autovacuum gives way when the deadlock detector runs.
    xact::subtransaction(|| settings::with(&[("deadlock_timeout", "20ms")], lock_each)).is_ok()
}

pub fn release(unit: &Unit) {
    guarded(unit).into_iter().for_each(|table| lock::unlock_table(table, Excluding::Writers));
}

/// Whether somebody waits for the unit, which is held.
pub fn is_awaited(unit: &Unit) -> bool {
    guarded(unit).into_iter().any(|table| lock::is_awaited(table, Excluding::Writers))
}

fn guarded(unit: &Unit) -> Vec<Oid> {
    if unit.leaves.len() > FEW_LEAVES {
        vec![unit.local_target.oid]
    } else {
        unit.leaves.iter().map(|leaf| leaf.oid).collect()
    }
}

pub fn out_of_reach(unit: &Unit) -> Error {
    error!(OBJECT_IN_USE, "could not hold apply at a known position on table {}", unit.local.name)
        .detail("A long or prepared transaction may be writing to it.")
        .hint("Look for its locks in pg_locks, and try again when it has ended.")
}

impl<'t, 'j> Task<'t, 'j> {
    fn begin(job: &'t mut Job<'j>, lane: usize, Order { unit, policy }: &'t Order) -> Self {
        Self {
            shape: Shape::of(job, unit),
            unit,
            policy,
            shadow: Shadow::new(resources(), unit.key.clone()),
            source: Source::new(&job.reader, &job.forest, unit),
            outcome: Outcome::default(),
            rolled: Queue::start(lane),
            position: job.snapshot_at,
            lane,

            job,
        }
    }

    pub fn require_same_shape(&self) {
        self.shape.require_same(self.job, self.unit);
    }

    pub fn load(&mut self, bytes: u64) {
        if !self.source.is_done() {
            as_owner(self.job.subscription, &self.unit.local, || {
                self.source.load(&self.job.reader, &mut self.shadow, bytes, false)
            });
        }
    }

    /// Applies the changes before `position`. With a deadline, only as far as is quick.
    pub fn roll(&mut self, position: Lsn, deadline: Option<Instant>) {
        self.job.feed.read_to(position, deadline);
        while let Some((change, next)) = self.job.feed.queue.next(self.rolled, position.min(self.job.feed.position)) {
            if deadline.is_some_and(|deadline| self.shadow.needs_index(&change) || Instant::now() > deadline) {
                return;
            }
            if change.commit >= self.job.snapshot_at {
                if self.shadow.needs_index(&change) {
                    self.load(u64::MAX);
                }
                self.shadow.apply(&change).unwrap_or_else(|error| raise(error));
            }
            (self.rolled, self.position) = (next, self.position.max(change.commit + 1));
        }
    }

    /// `act` runs under the snapshot that the local rows were read with.
    pub fn compare(&mut self, mut act: impl FnMut(&mut Self, Doomed)) -> Result<Counts> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if self.job.purpose != Purpose::Verify {
                self.job.reporter.report(self.unit, Phase::Comparing, self.outcome.inserted, self.source.size);
            }
            match xact::step(|| self.try_compare(&mut act))? {
                Some(counts) => return Ok(counts),
                None if Instant::now() > deadline => return Err(out_of_reach(self.unit)),
                None => process::pause(HOLD_WAIT),
            }
        }
    }

    fn try_compare(&mut self, act: &mut impl FnMut(&mut Self, Doomed)) -> Option<Counts> {
        if !hold(self.unit) {
            return None;
        }
        Snapshot::with(|snapshot| {
            let applied = self.job.gauge.applied();
            release(self.unit);
            self.roll_up_to_snapshot(applied);
            let local = self.read_local_rows(snapshot);
            // Into an empty table, rows can be inserted while more are on their way.
            if local.count() > 0 || self.job.purpose == Purpose::Verify {
                self.load(u64::MAX);
            }
            self.roll(applied, None);
            self.require_same_shape();
            let (counts, doomed) = self.shadow.compare(local, self.policy);
            if counts.extra + counts.different > 0 && self.unit.whole {
                shape::require_no_new_leaf(self.job, self.unit);
            }
            act(self, doomed);
            Some(counts)
        })
    }

    /// Apply may be behind the snapshot, as long as nothing in between concerns this unit.
    fn roll_up_to_snapshot(&mut self, applied: Lsn) {
        if applied < self.job.snapshot_at {
            self.roll(applied, None);
            self.job.feed.read_to(self.job.snapshot_at, None);
            if self.job.feed.queue.next(self.rolled, self.job.snapshot_at).is_some() {
                raise(stall::not_applying(self.job.subscription, self.unit));
            }
        }
    }

    fn read_local_rows(&mut self, snapshot: &Snapshot) -> LocalRows {
        let (mut local, mut owed) = (LocalRows::new(resources(), self.unit.key.clone()), 0);
        let (subscription, unit) = (self.job.subscription, self.unit);
        for leaf in &unit.leaves {
            as_owner(subscription, leaf, || {
                snapshot.scan(leaf.oid, &unit.columns, |line, place| {
                    local.push(line, place);
                    owed += line.len() as u64 + 1;
                    if owed >= PIECE {
                        self.load(std::mem::take(&mut owed));
                    }
                });
            });
        }
        local
    }
}
