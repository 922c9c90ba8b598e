//! The state machine of the catalog source: when the worker reconciles, and what it may assume of apply.
//!
//! The subscriber is *current* once a reconciliation has found nothing to do, and until something
//! changes. Apply is *flowing*, or *stalled* at a place that the worker looks up in the slot. If it
//! keeps failing there with nothing left to try, the stall allows the planner its *last resort*.

use std::time::{Duration, Instant};

use super::waitlist::Waitlist;
use super::{ApplyMonitor, BackOff, Position, Source, Summary};
use crate::model::{Forest, Lsn, OWN_SCHEMA, Relation};
use crate::plan::Timing;

/// The least pause before a blocked step is tried again, or a finding checked again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How soon apply is expected to reach a step that waits for it.
const EXPECTED_WAIT: Duration = Duration::from_secs(1);
/// A reconciliation that only checks, or only retries, may take one part in this many of the time.
const CHECKING_SHARE: u32 = 30;
const RETRYING_SHARE: u32 = 20;
/// The first failure after a change may have been under way before it.
const FAILURES_BEFORE_LAST_RESORT: u64 = 3;

/// What is known of apply's progress, from one reconciliation to the next.
#[derive(Default)]
pub struct Hints {
    pub waitlist: Waitlist,
    /// What the stream had met when apply got stuck.
    pub at_stall: Vec<Relation>,
    pub last_resort: bool,
    /// Nobody has been watching, so leaves may have come and gone unseen.
    pub was_away: bool,
}

impl Hints {
    pub fn timing(&mut self, source: Source, publisher: &Forest, now: &Position) -> Timing {
        // If apply is stuck on an event, trying its steps here finds the cause, or gets past it.
        let is_stuck_on_event = self.at_stall.last().is_some_and(|met| met.name.schema == OWN_SCHEMA);
        Timing::Catalog {
            early: source == Source::Catalog || is_stuck_on_event,
            passed: self.waitlist.passed(publisher, now),
            at_stall: self.at_stall.clone(),
            last_resort: self.last_resort,
        }
    }
}

#[derive(Default)]
pub struct CatalogSource {
    pub hints: Hints,
    pub summary: Summary,
    /// Whether nothing has changed since the summary was made.
    pub is_current: bool,
    /// Where apply was stuck when the slot was last looked into.
    pub stalled_at: Option<Lsn>,
    /// How often apply had failed when there was last something to try.
    errors_at_last_try: Option<u64>,
    reconciled_at: Option<Instant>,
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
        let has_obstacle = self.summary.blocked.is_some() || self.summary.attention.is_some();
        let freed = !apply.is_stalled() && self.stalled_at.take().is_some();
        if freed {
            self.hints.at_stall.clear();
        }
        if self.stalled_at.is_none() || has_obstacle {
            self.errors_at_last_try = None;
        }
        let errors = now.apply.errors;
        let is_hopeless = errors >= *self.errors_at_last_try.get_or_insert(errors) + FAILURES_BEFORE_LAST_RESORT;
        let gave_up = !std::mem::replace(&mut self.hints.last_resort, is_hopeless) && is_hopeless;
        let retry = has_obstacle && self.retry.is_over();
        self.is_current &= !(catalogs_changed || retry || freed || gave_up || self.hints.waitlist.newly_passed(now));
    }

    /// A reconciliation that has just changed something may have been the cure.
    pub fn should_peek(&self, apply: &ApplyMonitor, now: &Position) -> bool {
        apply.is_stalled() && self.is_current && self.stalled_at != Some(now.applied())
    }

    pub fn note_stall(&mut self, at: Lsn, met: Vec<Relation>) {
        (self.stalled_at, self.errors_at_last_try) = (Some(at), None);
        (self.hints.at_stall, self.hints.last_resort) = (met, false);
    }

    pub fn note_reconciled(&mut self, summary: Summary, started: Instant, only_checked: bool) {
        self.is_current = !summary.has_acted;
        self.errors_at_last_try = self.errors_at_last_try.filter(|_| self.is_current);
        (self.summary, self.reconciled_at) = (summary, Some(Instant::now()));
        self.pause = BackOff::after(started, if only_checked { CHECKING_SHARE } else { 1 }, Duration::ZERO);
        self.retry = BackOff::after(started, RETRYING_SHARE, RETRY_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::super::health::Problem;
    use super::super::position::tests::position;
    use super::*;

    /// One round in which apply, having failed `errors` times, stands at `applied`.
    fn round(source: &mut CatalogSource, apply: &mut ApplyMonitor, errors: u64, applied: Lsn) -> Position {
        let mut now = position(Instant::now(), 200, 200, applied);
        (now.apply.errors, now.apply.pid) = (errors, (applied == 200).then_some(1));
        apply.observe(&now);
        source.observe(false, apply, &now);
        now
    }

    fn stalled() -> (CatalogSource, ApplyMonitor) {
        let (mut source, mut apply) = (CatalogSource::default(), ApplyMonitor::default());
        source.note_reconciled(Summary::default(), Instant::now(), false);
        let now = round(&mut source, &mut apply, 1, 100);
        assert!(source.should_peek(&apply, &now));
        source.note_stall(100, Vec::new());
        assert!(!source.should_peek(&apply, &now));
        (source, apply)
    }

    #[test]
    fn the_last_resort_comes_after_three_more_failures_and_ends_with_the_stall() {
        let (mut source, mut apply) = stalled();
        for errors in 1..=4 {
            assert!(source.is_current && !source.hints.last_resort);
            round(&mut source, &mut apply, errors, 100);
        }
        assert!(source.hints.last_resort && !source.is_current);
        round(&mut source, &mut apply, 4, 200);
        assert!(!source.hints.last_resort && source.stalled_at.is_none());
    }

    #[test]
    fn a_known_cause_or_a_step_just_done_puts_off_the_last_resort() {
        for (has_acted, attention) in [(true, None), (false, Some(Problem::with_advice("no leaf", "Make it.")))] {
            let (mut source, mut apply) = stalled();
            for errors in 1..10 {
                let summary = Summary { has_acted, attention: attention.clone(), ..Summary::default() };
                source.note_reconciled(summary, Instant::now(), false);
                round(&mut source, &mut apply, errors, 100);
                assert!(!source.hints.last_resort);
            }
        }
    }
}
