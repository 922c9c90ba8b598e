//! Where the publisher's log and the apply worker stand.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;
use crate::model::Lsn;

/// Longer than the three rounds of the WAL writer in which an asynchronous commit is flushed.
const FLUSH_DELAY: Duration = Duration::from_secs(1);

/// What the subscriber knows of a subscription's apply worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct ApplyStatus {
    /// `None` between two workers.
    pub pid: Option<i32>,
    pub errors: u64,
    /// The end of the last transaction that wrote something. A change that finds no row does not move it.
    pub origin: Lsn,
    /// What the worker has of the last keepalive, and of any message.
    pub keepalive: Option<Lsn>,
    pub received: Option<Lsn>,
}

impl ApplyStatus {
    /// As [`Position::applied`], without asking the publisher.
    pub fn applied(&self) -> Lsn {
        self.origin.max(self.keepalive.unwrap_or(0))
    }

    /// Whether it has failed, and no worker has taken over.
    pub fn is_down(&self) -> bool {
        self.pid.is_none() && self.errors > 0
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct LogPosition {
    pub inserted: Lsn,
    pub flushed: Lsn,
    /// The same text means that nothing has committed.
    pub snapshot: String,
    pub oldest_running: u64,
    pub next_transaction: u64,
    /// The subscription's. `None` if it is gone or has lost its WAL.
    pub slot: Option<SlotPosition>,
}

impl LogPosition {
    /// Until something commits, the publisher flushes only whole pages. No sender can then reach the flush position.
    pub fn may_end_within_record(&self) -> bool {
        // The smallest page that a server can be built with.
        const PAGE: Lsn = 1024;
        self.inserted > self.flushed && self.flushed.is_multiple_of(PAGE)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SlotPosition {
    pub confirmed: Lsn,
    pub restart: Lsn,
    pub active: bool,
}

/// Both servers at one moment. The subscriber's part must be read first.
#[derive(Debug, Clone)]
pub struct Position {
    pub at: Moment,
    pub apply: ApplyStatus,
    pub log: LogPosition,
}

impl Position {
    pub fn confirmed(&self) -> Lsn {
        self.log.slot.map_or(0, |slot| slot.confirmed)
    }

    /// Every transaction before this has been applied, and no later one has written anything.
    pub fn applied(&self) -> Lsn {
        self.apply.applied().max(self.confirmed())
    }

    /// The same, as far as it is certain to be our own. A restored backup shares the slot with the server that it is of.
    pub fn applied_here(&self) -> Lsn {
        let is_between_retries = self.apply.errors > 0 && self.log.slot.is_some_and(|slot| !slot.active);
        if self.apply.received.is_some() || is_between_retries { self.applied() } else { self.apply.applied() }
    }

    /// No transaction after this has been skipped for good. Unknown while a worker starts or ends.
    pub fn reach(&self) -> Option<Lsn> {
        let is_idle = self.log.slot.is_some_and(|slot| !slot.active);
        self.apply.received.or(is_idle.then_some(0)).map(|received| received.max(self.applied()))
    }
}

/// The point after everything that had committed on the publisher at some moment.
///
/// The flush position misses asynchronous commits, and apply may never reach the insert position,
/// which can lie past a page header or a record that nothing flushes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Barrier {
    pub set_at: Moment,
    inserted: Lsn,
    target: Option<Lsn>,
    /// As of the last check.
    pub passed: bool,
}

impl Barrier {
    pub fn new(Position { at, log, .. }: &Position) -> Self {
        let target = (log.flushed >= log.inserted).then_some(log.flushed);
        Self { set_at: *at, inserted: log.inserted, target, passed: false }
    }

    pub fn is_passed(&mut self, now: &Position) -> bool {
        self.is_passed_by(now.applied(), now)
    }

    pub fn is_passed_by(&mut self, reached: Lsn, now: &Position) -> bool {
        if self.target.is_none() && (now.log.flushed >= self.inserted || now.at - self.set_at >= FLUSH_DELAY) {
            self.target = Some(now.log.flushed.min(self.inserted));
        }
        self.passed |= self.target.is_some_and(|target| reached >= target);
        self.passed
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn position(at: Moment, inserted: Lsn, flushed: Lsn, origin: Lsn) -> Position {
        let log = LogPosition { inserted, flushed, ..LogPosition::default() };
        Position { at, apply: ApplyStatus { origin, ..ApplyStatus::default() }, log }
    }

    #[test]
    fn a_barrier_waits_for_an_asynchronous_commit() {
        let start = Moment::now();
        let mut barrier = Barrier::new(&position(start, 200, 100, 100));
        assert!(!barrier.is_passed(&position(start, 200, 100, 100)));
        assert!(!barrier.is_passed(&position(start, 300, 250, 199)));
        assert!(barrier.is_passed(&position(start, 900, 900, 200)));
    }

    #[test]
    fn a_barrier_does_not_wait_for_a_record_that_is_never_flushed() {
        let start = Moment::now();
        let mut barrier = Barrier::new(&position(start, 124, 100, 100));
        assert!(barrier.is_passed(&position(start + FLUSH_DELAY, 124, 100, 100)));
    }
}
