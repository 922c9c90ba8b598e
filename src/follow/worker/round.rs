//! Each round the worker looks at apply and at the publisher, reconciles and starts the filler if due, and reports.

use std::time::Duration;

use partrep_core::error::{Error, Result};
use partrep_core::follow::{BackOff, Moment, Observation, Position, TURN};
use partrep_core::model::Oid;
use serde::{Deserialize, Serialize};

use super::polling::Poller;
use super::progress;
use super::reporter::Reporter;
use super::schedule;
use super::source::Switch;
use crate::catalog::{Publisher, Subscription, apply_monitor};
use crate::follow::reconcile::Reconciler;
use crate::follow::{babelfish, builder, filler, inbox, retention, sequences, watcher};
use crate::pg::{Assignment, Purpose, lock, log, process, settings, step};
use crate::state::{Following, Note, Report, doubts, following, history, relations};

/// The pause while something is about to happen.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Trimming the history, or copying the values of sequences, may take one part in this many of the time.
const TRIMMING_SHARE: u32 = 500;
/// The same for reading Babelfish's tables.
const POLLING_SHARE: u32 = 50;

pub fn run(Assignment { subscription, .. }: Assignment) {
    // An earlier worker that has seen `unfollow` is about to end. One that has not goes on.
    let Ok(_lock) = step(|| lock::SessionLock::acquire(Purpose::Worker, subscription)) else { return };
    // The `follow` that started us may not have committed.
    while step(|| lock::shared(Purpose::Trees, subscription)).is_err() {}
    let mut follower = Note::Handover.read(subscription).unwrap_or_else(|| {
        let mut follower = Follower::default();
        let is_fresh = step(|| Report::of(subscription).is_some_and(|report| report.is_fresh_from_follow()));
        follower.seen.source.hints.was_away = !is_fresh.unwrap_or(false);
        follower
    });
    let mut asked_at = None;
    loop {
        process::reload_settings();
        match step(|| assignment(subscription)) {
            Ok(Some((subscription, following))) => follower.round(&subscription, following),
            Ok(None) => return,
            Err(error) => follower.note_failure(error),
        }
        // Until our first report, it has told `status` that a worker is about to come.
        Note::Handover.remove(subscription);
        if Note::AskedToLeave.exists(subscription) || process::is_orphan() {
            let has_overstayed = asked_at.get_or_insert_with(Moment::now).elapsed() > TURN;
            if has_overstayed || !follower.seen.source.is_eager() {
                return Note::Handover.write(subscription, &follower).unwrap_or_default();
            }
        }
        process::pause(follower.pause());
    }
}

/// `None` once there is nothing to follow.
fn assignment(oid: Oid) -> Option<(Subscription, Following)> {
    let read = || relations::is_installed().then(|| Following::of(oid)).flatten();
    let following = read().or_else(|| {
        // A `follow` asks for a worker under this lock.
        lock::shared(Purpose::Trees, oid);
        read().or_else(|| {
            watcher::restart_apply_if_watched(oid);
            Note::WorkerWanted.remove(oid);
            None
        })
    })?;
    let subscription = Subscription::with_oid(oid);
    if subscription.is_none() {
        following::forget(oid);
        inbox::drop_unused();
        Note::WorkerWanted.remove(oid);
    }
    Some((subscription?, following))
}

fn record_raised_doubts(subscription: Oid) {
    if !doubts::raised(subscription).is_empty() {
        lock::exclusive(Purpose::Trees, subscription);
        doubts::record_raised(subscription);
    }
}

/// It is handed from one turn to the next in a file, which holds no password.
#[derive(Default, Serialize, Deserialize)]
struct Follower {
    /// The options that the last reconciliation goes back to.
    basis: Option<(Vec<String>, bool, Oid, Following)>,
    #[serde(skip)]
    publisher: Option<Publisher>,
    seen: Observation,
    poller: Poller,
    switch: Switch,
    #[serde(skip)]
    reporter: Reporter,
    /// The catalogs' activity when the history was last trimmed. Every event that adds to it changes them.
    trimmed_at: u64,
    trim_back_off: BackOff,
    sequences_back_off: BackOff,
    #[serde(default)]
    babelfish_back_off: BackOff,
    #[serde(default)]
    expired: retention::Expired,
}

impl Follower {
    fn round(&mut self, subscription: &Subscription, mut following: Following) {
        if self.publisher.take_if(|publisher| !publisher.is_at(&subscription.address())).is_some() {
            self.seen.source.hasten();
        }
        let Subscription { publications, enabled, owner, .. } = subscription;
        let basis = Some((publications.clone(), *enabled, *owner, following.clone()));
        if basis != self.basis {
            // The first changes of a further publication can go by before apply restarts.
            let has_more = |(earlier, ..): &(Vec<_>, _, _, _)| publications.iter().any(|name| !earlier.contains(name));
            self.seen.source.hints.was_away |= self.basis.as_ref().is_some_and(has_more);
            self.basis = basis;
            self.seen.source.hasten();
            self.reporter = Reporter::default();
        }
        let worked = self.trim_history().and_then(|()| self.work(subscription, &mut following));
        self.seen.position = worked.map_err(|error| self.note_failure(error)).ok();
        if self.seen.position.is_some() {
            self.seen.failure = None;
        }
        // While apply keeps the lock, they stay where they are and are reported from there.
        let _ = step(|| record_raised_doubts(subscription.oid));
        if subscription.enabled && self.seen.source.is_current {
            let _ = step(|| schedule::check(&following));
        }
        let started = step(|| filler::start_if_due(subscription));
        self.seen.fill_problem = started.map_err(|error| self.note_failure(error)).unwrap_or_default();
        self.seen.build_problem = step(|| builder::start_if_due(subscription.oid)).unwrap_or_default();
        if let Err(error) = step(|| self.reporter.report(subscription, &following, &mut self.seen)) {
            self.reporter = Reporter::default();
            self.note_failure(error);
        }
    }

    fn trim_history(&mut self) -> Result<()> {
        let (activity, started) = (process::catalog_activity(), Moment::now());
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
        self.switch.read_gaps(subscription, &mut self.seen)?;
        let position = step(|| apply_monitor::position(&publisher, subscription))?;
        if position.log.may_end_within_record() && !self.seen.lag.now.is_zero() {
            step(|| publisher.ask_for_flush())?;
        }
        let failed_anew = self.seen.apply.observe(&position);

        if failed_anew {
            self.seen.source.hasten();
        }
        self.switch.prepare(subscription, &mut self.seen, &position)?;
        step(|| progress::observe(subscription, &mut self.seen, &position))?;
        let reconciler = Reconciler { asked: false, ..Reconciler::new(subscription, &publisher, Some(following)) };
        self.poller.poll(reconciler, &mut self.seen, &position)?;
        self.switch.conclude(subscription, following, &self.seen, &position)?;
        if following.ddl.is_all() && subscription.enabled && !subscription.two_way && self.sequences_back_off.is_over()
        {
            let started = Moment::now();
            step(|| sequences::copy_values(subscription, &publisher))?;
            self.sequences_back_off = BackOff::after(started, TRIMMING_SHARE, 20 * settings::poll_interval());
        }
        if subscription.enabled {
            self.expired.remove(subscription, following, &position)?;
        }
        if subscription.enabled && self.babelfish_back_off.is_over() {
            let started = Moment::now();
            step(|| babelfish::follow(subscription, &publisher))?;
            self.babelfish_back_off = BackOff::after(started, POLLING_SHARE, Duration::ZERO);
        }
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
        } else if self.seen.source.is_eager() {
            usual.min(EAGER_INTERVAL)
        } else {
            usual
        }
    }
}
