//! The state machine of the catalog source: when the worker reconciles, and what it may assume of apply.
//!
//! The subscriber is *current* once a reconciliation has found nothing to do, and until something
//! changes. Apply is *flowing*, or *stalled* on a transaction whose tables its error or the slot shows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;
use super::waitlist::Waitlist;
use super::{ApplyMonitor, BackOff, Position, Source, Stall, Summary};
use crate::model::{Forest, Lsn};
use crate::plan::Timing;

/// The least pause before a blocked step is tried again, or a finding checked again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How soon apply is expected to reach a step that waits for it.
const EXPECTED_WAIT: Duration = Duration::from_secs(1);
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(10);
/// A reconciliation that only checks, or only retries, may take one part in this many of the time.
const CHECKING_SHARE: u32 = 30;
const RETRYING_SHARE: u32 = 20;
/// The same for a check that has found steps which wait for apply.
const WAITING_SHARE: u32 = 8;

/// What is known of apply's progress, from one reconciliation to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Hints {
    pub waitlist: Waitlist,
    pub stall: Stall,
    /// Nobody has been watching, so leaves may have come and gone unseen.
    pub was_away: bool,
}

impl Hints {
    pub fn timing(&mut self, source: Source, publisher: &Forest, now: &Position) -> Timing {
        // If apply is stuck on an event, trying its steps here finds the cause, or gets past it.
        let Stall { met, duplicate_in, in_step, .. } = self.stall.clone();
        let (early, passed) = (source == Source::Catalog || in_step, self.waitlist.passed(publisher, now));
        Timing::Catalog { early, passed, at_stall: met, duplicate_in }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct CatalogSource {
    pub hints: Hints,
    pub summary: Summary,
    /// Whether nothing has changed since the summary was made.
    pub is_current: bool,
    /// Where apply was stuck when its tables were last noted.
    pub stalled_at: Option<Lsn>,

    /// Apply's count of errors when it was last flowing, or a step last ran.
    #[serde(default)]
    errors_before: u64,
    reconciled_at: Option<Moment>,
    postponed_since: Option<Moment>,
    pause: BackOff,
    retry: BackOff,
}

impl CatalogSource {
    /// Has the next round reconcile.
    pub fn hasten(&mut self) {
        (self.is_current, self.pause) = (false, BackOff::default());
    }

    pub fn is_due(&self) -> bool {
        !self.is_current && self.pause.is_over()
    }

    /// Whether the next round should come soon.
    pub fn is_eager(&self) -> bool {
        let waiting = self.summary.pending > 0 && self.reconciled_at.is_some_and(|at| at.elapsed() < EXPECTED_WAIT);
        self.summary.blocked.is_none() && (waiting || self.is_due())
    }

    /// At the start of each round.
    pub fn observe(&mut self, catalogs_changed: bool, apply: &ApplyMonitor, now: &Position) {
        let has_obstacle =
            self.summary.blocked.is_some() || self.summary.attention.is_some() || self.summary.is_incomplete;
        let freed = !apply.is_stalled() && self.stalled_at.take().is_some();
        if freed {
            self.hints.stall = Stall::default();
        }
        if !apply.is_stalled() || self.summary.has_acted {
            self.errors_before = now.apply.errors;
        }
        let retry = has_obstacle && self.retry.is_over();
        self.is_current &= !(catalogs_changed || retry || freed || self.hints.waitlist.newly_passed(now));
    }

    /// Whether apply has begun anew and failed since the last step. The first failure may have been under way then.
    pub fn has_nothing_to_try(&self, now: &Position) -> bool {
        !self.summary.has_acted && now.apply.errors > self.errors_before + 1
    }

    /// A reconciliation that has just changed something may have been the cure.
    pub fn should_peek(&self, apply: &ApplyMonitor, now: &Position) -> bool {
        apply.is_stalled() && self.is_current && self.stalled_at != Some(now.applied())
    }

    /// Returns whether that is news.
    pub fn note_stall(&mut self, at: Lsn, stall: Stall) -> bool {
        let is_known = self.stalled_at == Some(at) && self.hints.stall == stall;
        (self.stalled_at, self.hints.stall) = (Some(at), stall);
        !is_known
    }

    /// After a check that events have got in the way of. Returns false if it must not be put off any longer.
    pub fn postpone(&mut self, started: Moment) -> bool {
        self.pause = BackOff::after(started, CHECKING_SHARE, Duration::ZERO);
        self.postponed_since.get_or_insert(started).elapsed() < LONGEST_POSTPONEMENT && self.stalled_at.is_none()
    }

    pub fn note_reconciled(&mut self, summary: Summary, started: Moment, only_checked: bool) {
        (self.is_current, self.postponed_since) = (!summary.has_acted, None);

        (self.summary, self.reconciled_at) = (summary, Some(Moment::now()));
        let share = if self.summary.pending > 0 { WAITING_SHARE } else { CHECKING_SHARE };
        self.pause = BackOff::after(started, if only_checked { share } else { 1 }, Duration::ZERO);
        self.retry = BackOff::after(started, RETRYING_SHARE, RETRY_INTERVAL);
    }
}

#[cfg(test)]
mod tests {

    use super::super::position::tests::position;
    use super::*;

    /// One round in which apply, having failed `errors` times, stands at `applied`.
    fn round(source: &mut CatalogSource, apply: &mut ApplyMonitor, errors: u64, applied: Lsn) -> Position {
        let mut now = position(Moment::now(), 200, 200, applied);
        (now.apply.errors, now.apply.pid) = (errors, (applied == 200).then_some(1));
        apply.observe(&now);
        source.observe(false, apply, &now);
        now
    }

    #[test]
    fn a_stall_is_looked_into_once_and_forgotten_when_apply_moves() {
        let (mut source, mut apply) = (CatalogSource::default(), ApplyMonitor::default());
        source.note_reconciled(Summary::default(), Moment::now(), false);
        let (now, stall) = (round(&mut source, &mut apply, 1, 100), Stall { in_step: true, ..Stall::default() });
        assert!(source.should_peek(&apply, &now) && source.note_stall(100, stall.clone()));
        assert!(!source.should_peek(&apply, &now) && !source.note_stall(100, stall));
        round(&mut source, &mut apply, 1, 200);
        assert!(!source.hints.stall.in_step && source.stalled_at.is_none() && !source.is_current);
    }
}
