//! The worker of one followed subscription. Each round it looks at apply and at the publisher,
//! makes a pass if something calls for one, and reports.

mod passes;
mod reporter;
mod schedule;
mod source;

use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result};
use partrep_core::follow::{Apply, Position, Source};
use partrep_core::model::Oid;

use crate::catalog::STREAM_PUBLICATION;
use crate::catalog::publisher::{LogPosition, Publisher};
use crate::catalog::subscription::Subscription;
use crate::state::history;

use crate::follow::reconcile::{Caller, Pass};
use crate::pg::error::log;
use crate::pg::lock::{self, Purpose};
use crate::pg::process::{self, Assignment};
use crate::pg::settings;
use crate::pg::xact::step;
use crate::state::following::{self, Following};
use crate::state::report::Report;
use passes::Passes;
use reporter::Reporter;
use schedule::Rest;
use source::Switch;

/// The pause while something is about to happen.
const EAGER_POLL: Duration = Duration::from_millis(50);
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
        follower.passes.note_absence();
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

/// The publisher's log and apply's place in it, at the start of a round.
struct Sample {
    log: LogPosition,
    position: Position,
}

#[derive(Default)]
struct Follower {
    /// The options that the connection and the last pass go back to.
    basis: Option<(Subscription, Following)>,
    publisher: Option<Publisher>,
    apply: Apply,
    passes: Passes,
    switch: Switch,
    reporter: Reporter,
    failure: Option<Error>,
    /// The catalogs' activity when the history was last trimmed. Every event that adds to it changes them.
    trimmed_at: u64,
    trim_rest: Rest,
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
                    self.passes.note_absence();
                }
            }
            self.basis = basis;
            self.passes.hasten();
            self.reporter = Reporter::default();
        }
        let sample = self
            .trim_history()
            .and_then(|()| self.work(subscription, &mut following))
            .map_err(|error| self.note_failure(error))
            .ok();
        if sample.is_some() {
            self.failure = None;
        }
        let Self { reporter, apply, passes, failure, .. } = self;
        let seen =
            reporter::Round { subscription, following: &following, sample, apply, passes, failure: failure.as_ref() };
        if let Err(error) = step(|| reporter.report(&seen)) {
            self.reporter = Reporter::default();
            self.note_failure(error);
        }
    }

    fn trim_history(&mut self) -> Result<()> {
        let (activity, started) = (process::catalog_activity(), Instant::now());
        if activity != self.trimmed_at && self.trim_rest.is_over() {
            step(history::trim)?;
            (self.trimmed_at, self.trim_rest) = (activity, Rest::after(started, TRIMMING_SHARE, Duration::ZERO));
        }
        Ok(())
    }

    /// The connection is dropped after any error, which may have left it in mid-query.
    fn work(&mut self, subscription: &Subscription, following: &mut Following) -> Result<Sample> {
        let publisher = match self.publisher.take() {
            Some(publisher) => publisher,
            None => step(|| Publisher::connect(&subscription.address())).inspect_err(|_| self.passes.note_absence())?,
        };
        let (log, progress) = step(|| (publisher.log_position(subscription), subscription.progress()))?;
        let sample = Sample { position: log.with(&progress), log };
        let failed_anew = self.apply.observe(progress.errors, progress.pid.is_some(), &sample.position);

        let joined = self.switch.join(subscription, following, &self.passes.summary, &sample)?;
        if joined || failed_anew {
            self.passes.hasten();
        }
        // What the stream has missed while we joined it is not waited for.
        let source = if joined { Source::Catalog } else { following.source };
        let pass = Pass {
            subscription,
            publisher: &publisher,
            on_remove: following.on_remove,
            source,
            caller: Caller::Worker,
        };
        self.passes.make_if_due(pass, &sample, &self.apply)?;
        self.switch.leave(subscription, following, &self.passes.summary)?;
        self.publisher = Some(publisher);
        Ok(sample)
    }

    fn note_failure(&mut self, error: Error) {
        if self.failure.as_ref() != Some(&error) {
            log(&error);
        }
        self.failure = Some(error);
        self.passes.hasten();
    }

    fn pause(&self) -> Duration {
        let usual = settings::poll_interval();
        if self.failure.is_some() {
            usual.max(PAUSE_AFTER_FAILURE)
        } else if self.passes.is_eager() || self.switch.is_eager() {
            usual.min(EAGER_POLL)
        } else {
            usual
        }
    }
}
