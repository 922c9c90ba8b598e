//! Each round the worker looks at apply and at the publisher, reconciles and starts the filler if due, and reports.

use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result};
use partrep_core::follow::{BackOff, Observation, Position, Source};
use partrep_core::model::Oid;

use super::polling::Poller;
use super::reporter::Reporter;
use super::source::Switch;
use crate::catalog::{Publisher, STREAM_PUBLICATION, Subscription, apply_monitor};
use crate::follow::filler;
use crate::follow::reconcile::Reconciler;
use crate::pg::{Assignment, Purpose, lock, log, process, settings, step};
use crate::state::{Following, Report, following, history};

/// The pause while something is about to happen.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Trimming the history may take one part in this many of the time.
const TRIMMING_SHARE: u32 = 500;

pub fn run(Assignment { subscription, .. }: Assignment) {
    // An earlier worker that has seen `unfollow` is about to end. One that has not goes on.
    let Ok(_lock) = step(|| lock::SessionLock::acquire(Purpose::Worker, subscription)) else { return };
    // The `follow` that started us may not have committed.
    while step(|| lock::shared(Purpose::Trees, subscription)).is_err() {}
    let mut follower = Follower::default();
    if !step(|| Report::of(subscription).is_some_and(|report| report.is_fresh_from_follow())).unwrap_or(false) {
        follower.seen.source.hints.was_away = true;
    }
    loop {
        process::reload_settings();
        match step(|| assignment(subscription)) {
            Ok(Some((subscription, following))) => follower.round(&subscription, following),
            Ok(None) => return,
            Err(error) => follower.note_failure(error),
        }
        process::pause(follower.pause());
    }
}

/// `None` once there is nothing to follow.
fn assignment(oid: Oid) -> Option<(Subscription, Following)> {
    let following = crate::state::relations::is_installed().then(|| Following::of(oid))??;
    let subscription = Subscription::with_oid(oid);
    if subscription.is_none() {
        following::forget(oid);
    }
    Some((subscription?, following))
}

#[derive(Default)]
struct Follower {
    /// The options that the connection and the last reconciliation go back to.
    basis: Option<(Subscription, Following)>,
    publisher: Option<Publisher>,
    seen: Observation,
    poller: Poller,
    switch: Switch,
    reporter: Reporter,

    /// The catalogs' activity when the history was last trimmed. Every event that adds to it changes them.
    trimmed_at: u64,
    trim_back_off: BackOff,
}

impl Follower {
    fn round(&mut self, subscription: &Subscription, mut following: Following) {
        let basis = Some((subscription.clone(), following.clone()));
        if basis != self.basis {
            if let Some((earlier, _)) = &self.basis {
                if earlier.address() != subscription.address() {
                    self.publisher = None;
                }
                // The first changes of a further publication can go by before apply restarts.
                let is_new = |name: &String| name != STREAM_PUBLICATION && !earlier.publications.contains(name);
                if subscription.publications.iter().any(is_new) {
                    self.seen.source.hints.was_away = true;
                }
            }
            self.basis = basis;
            self.seen.source.hasten();
            self.reporter = Reporter::default();
        }
        let worked = self.trim_history().and_then(|()| self.work(subscription, &mut following));
        self.seen.position = worked.map_err(|error| self.note_failure(error)).ok();
        if self.seen.position.is_some() {
            self.seen.failure = None;
        }
        let started = step(|| filler::start_if_due(subscription));
        self.seen.fill_problem = started.map_err(|error| self.note_failure(error)).unwrap_or_default();
        if let Err(error) = step(|| self.reporter.report(subscription, &following, &mut self.seen)) {
            self.reporter = Reporter::default();
            self.note_failure(error);
        }
    }

    fn trim_history(&mut self) -> Result<()> {
        let (activity, started) = (process::catalog_activity(), Instant::now());
        if activity != self.trimmed_at && self.trim_back_off.is_over() {
            step(history::trim)?;
            (self.trimmed_at, self.trim_back_off) = (activity, BackOff::after(started, TRIMMING_SHARE, Duration::ZERO));
        }
        Ok(())
    }

    /// The connection is dropped after any error, which may have left it in mid-query.
    fn work(&mut self, subscription: &Subscription, following: &mut Following) -> Result<Position> {
        let publisher = match self.publisher.take() {
            Some(publisher) => publisher,
            None => step(|| Publisher::connect(&subscription.address()))
                .inspect_err(|_| self.seen.source.hints.was_away = true)?,
        };
        let position = step(|| apply_monitor::position(&publisher, subscription))?;
        let failed_anew = self.seen.apply.observe(&position);

        let joined = self.switch.join(subscription, following, &self.seen.source.summary, &position)?;
        if joined || failed_anew {
            self.seen.source.hasten();
        }
        // What the stream has missed while we joined it is not waited for.
        let source = if joined { Source::Catalog } else { following.source };
        let reconciler =
            Reconciler { source, asked: false, ..Reconciler::new(subscription, &publisher, Some(following)) };
        self.poller.poll(reconciler, &mut self.seen, &position)?;
        self.switch.leave(subscription, following, &self.seen.source.summary)?;
        self.publisher = Some(publisher);
        Ok(position)
    }

    fn note_failure(&mut self, error: Error) {
        if self.seen.failure.as_ref() != Some(&error) {
            log(&error);
        }
        self.seen.failure = Some(error);
        self.seen.source.hasten();
    }

    fn pause(&self) -> Duration {
        let usual = settings::poll_interval();
        if self.seen.failure.is_some() {
            usual.max(PAUSE_AFTER_FAILURE)
        } else if self.seen.source.is_eager() || self.switch.is_eager() {
            usual.min(EAGER_INTERVAL)
        } else {
            usual
        }
    }
}
