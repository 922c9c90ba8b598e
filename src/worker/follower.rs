//! The worker of one followed subscription. Each round it looks at apply and at the publisher,
//! makes a pass if something calls for one, and reports.

use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result};
use partrep_core::finding::Severity;
use partrep_core::follow::{Barrier, Observation, Position, Problem, Source, SourceOption, Stall, Work};
use partrep_core::model::Oid;
use partrep_core::plan::Action;
use partrep_core::sql::{self, literal};

use super::joining::Joining;
use super::schedule::{Rest, Watch};
use crate::catalog::Local;
use crate::catalog::publisher::{LogPosition, Publisher};
use crate::catalog::subscription::{ApplyProgress, Subscription};
use crate::ops::execute::Outcome;
use crate::ops::following::{self, Following};
use crate::ops::memory::Queued;
use crate::ops::pass::{Caller, Pass, Sightings, Survey};
use crate::ops::report::{HEARTBEAT, Report};
use crate::ops::{self, history, state, stream};
use crate::pg::error::log;
use crate::pg::lock::{self, Purpose};
use crate::pg::process::{self, Assignment};
use crate::pg::{settings, xact};

/// How long the worker waits for a lock before it reports and tries again. Shorter than the usual
/// `deadlock_timeout`, so that in a deadlock it gives way, and apply does not.
const LOCK_WAIT: Duration = Duration::from_millis(500);
/// The pause while something is about to happen.
const EAGER_POLL: Duration = Duration::from_millis(50);
/// The least pause before what has failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// Apply counts as caught up while it is no further behind than this.
const TOLERATED_LAG: Duration = Duration::from_secs(2);

pub fn run(Assignment { subscription, .. }: Assignment) {
    // An earlier worker that has seen `unfollow` is about to end. One that has not goes on.
    if step(|| lock::for_life(Purpose::Worker, subscription)).is_err() {
        return;
    }
    // The `follow` that started us may not have committed.
    while step(|| lock::shared(Purpose::Trees, subscription)).is_err() {}
    let mut follower = Follower::new();
    loop {
        process::reload_settings();
        let pause = match step(|| assignment(subscription)) {
            Ok(Some((subscription, following))) => follower.round(&subscription, following),
            Ok(None) => return,
            Err(error) => {
                follower.note_failure(error);
                RETRY
            }
        };
        process::pause(pause);
    }
}

/// One transaction of the worker.
fn step<T>(body: impl FnOnce() -> T) -> Result<T> {
    xact::transaction(|| settings::pinned(|| settings::with_lock_timeout(LOCK_WAIT, body)))
}

/// `None` once there is nothing to follow.
fn assignment(oid: Oid) -> Option<(Subscription, Following)> {
    let following = ops::is_installed().then(|| Following::of(oid))??;
    let subscription = Subscription::with_oid(oid);
    if subscription.is_none() {
        following::forget(oid);
    }
    Some((subscription?, following))
}

/// What the last pass left open.
#[derive(Default)]
struct Summary {
    publishing: bool,
    pending: usize,
    copying: usize,
    blocked: Option<Problem>,
    attention: Option<Problem>,
}

struct Follower {
    /// The options that the connection and the summary go back to.
    basis: Option<(Subscription, Following)>,
    publisher: Option<Publisher>,
    publisher_watch: Watch,
    local_watch: Watch,
    sightings: Sightings,
    summary: Summary,
    pass_due: bool,
    /// Until the next pass for a mere change, and until one to try again.
    pass_rest: Rest,
    retry_rest: Rest,
    joining: Joining,
    stall: Stall,
    stalled_since: Option<i64>,
    /// Where apply was stuck when the slot was last looked into.
    peeked_at: Option<u64>,
    lag: Option<Barrier>,
    caught_up: bool,
    failure: Option<Error>,
    reported: Option<(Report, Instant)>,
}

impl Follower {
    fn new() -> Self {
        Self {
            basis: None,
            publisher: None,
            publisher_watch: Watch::new(),
            local_watch: Watch::new(),
            sightings: Sightings::default(),
            summary: Summary::default(),
            pass_due: true,
            pass_rest: Rest::none(),
            retry_rest: Rest::none(),
            joining: Joining::default(),
            stall: Stall::default(),
            stalled_since: None,
            peeked_at: None,
            lag: None,
            caught_up: false,
            failure: None,
            reported: None,
        }
    }

    /// Returns the pause until the next.
    fn round(&mut self, subscription: &Subscription, mut following: Following) -> Duration {
        let basis = Some((subscription.clone(), following.clone()));
        if basis != self.basis {
            (self.basis, self.publisher, self.reported) = (basis, None, None);
            (self.pass_due, self.pass_rest) = (true, Rest::none());
        }
        let log = match self.work(subscription, &mut following) {
            Ok(log) => {
                self.failure = None;
                Some(log)
            }
            Err(error) => {
                self.note_failure(error);
                None
            }
        };
        if let Err(error) = step(|| self.report(subscription, &following, log.as_ref())) {
            self.reported = None;
            self.note_failure(error);
        }
        let expecting =
            self.pass_due || self.summary.pending > 0 || !self.caught_up || !matches!(self.joining, Joining::NotBegun);
        let soon = self.lag.zip(log).is_some_and(|(lag, (_, position))| lag.age(&position) < TOLERATED_LAG);
        match self.failure {
            Some(_) => settings::poll_interval().max(RETRY / 2),
            None if expecting && soon && self.summary.blocked.is_none() => settings::poll_interval().min(EAGER_POLL),
            None => settings::poll_interval(),
        }
    }

    fn note_failure(&mut self, error: Error) {
        if self.failure.as_ref() != Some(&error) {
            log(&error);
        }
        (self.failure, self.pass_due) = (Some(error), true);
    }

    /// The connection is dropped after any error, which may have left it in mid-query.
    fn work(&mut self, subscription: &Subscription, following: &mut Following) -> Result<(LogPosition, Position)> {
        let publisher = match self.publisher.take() {
            Some(publisher) => publisher,
            None => step(|| Publisher::connect(&subscription.address()))?,
        };
        let was_publishing = self.summary.publishing;
        let (log, progress) = step(|| (publisher.log_position(subscription), subscription.progress()))?;
        let position = log.with(&progress);
        let failed_anew = self.watch_apply(&progress, &position);
        let joined = was_publishing && self.join_stream(subscription, following, &log, &position)?;

        self.pass_due |= step(|| {
            self.publisher_watch.has_changed(&publisher, log.snapshot.clone())
                | self.local_watch.has_changed(&Local, process::catalog_activity().to_string())
        })?;
        let is_open = self.summary.blocked.is_some() || self.summary.attention.is_some();
        self.pass_due |= self.summary.blocked.is_none()
            && self.summary.pending > 0
            && self.sightings.waitlist.newly_passed(&position);
        self.pass_due |= is_open && self.retry_rest.is_over();
        // What the stream has missed while we joined it is not waited for.
        let source = if joined { Source::Catalog } else { following.source };
        let pass = Pass {
            subscription,
            publisher: &publisher,
            on_remove: following.on_remove,
            source,
            caller: Caller::Worker,
        };
        if joined
            || failed_anew && self.peeked_at != Some(position.applied)
            || self.pass_due && self.pass_rest.is_over()
        {
            self.make_pass(pass)?;
        }
        if self.stall.is_stalled()
            && progress.pid.is_none()
            && self.peeked_at != Some(position.applied)
            && !self.pass_due
        {
            // This fails if apply has taken the slot again, and is then tried after its next error.
            let Ok(met) = step(|| publisher.tables_at_stall(subscription, position.applied)) else {
                return Ok((log, position));
            };
            (self.sightings.at_stall, self.peeked_at) = (met, Some(position.applied));
            self.make_pass(pass)?;
        }
        self.leave_stream(subscription, following)?;
        self.publisher = Some(publisher);
        Ok((log, position))
    }

    /// Returns whether apply has failed since the last round.
    fn watch_apply(&mut self, progress: &ApplyProgress, position: &Position) -> bool {
        let failed_anew = self.stall.observe(progress.errors, progress.pid.is_some(), position);
        if self.stall.is_stalled() {
            self.stalled_since.get_or_insert_with(xact::now);
        } else if self.stalled_since.take().is_some() {
            (self.sightings.at_stall, self.peeked_at, self.pass_due) = (Vec::new(), None, true);
        }
        let lag = self.lag.get_or_insert_with(|| Barrier::new(position));
        if lag.is_passed(position) {
            self.caught_up = lag.age(position) <= TOLERATED_LAG + settings::poll_interval();
            *lag = Barrier::new(position);
        } else if lag.age(position) > TOLERATED_LAG {
            self.caught_up = false;
        }
        failed_anew
    }

    fn make_pass(&mut self, pass: Pass) -> Result<()> {
        let started = Instant::now();
        // On the stream there is seldom anything to do, and acting would hold up apply.
        let looked = (pass.source == Source::Stream).then(|| step(|| pass.look(&mut self.sightings))).transpose()?;
        let survey = match looked.filter(|survey| !survey.has(|outcome| matches!(outcome, Outcome::Planned))) {
            Some(survey) => survey,
            None => step(|| match Following::of(pass.subscription.oid) {
                Some(_) => pass.act(&mut self.sightings),
                None => pass.look(&mut self.sightings),
            })?,
        };
        let copying = step(|| {
            history::trim();
            pass.subscription.tables_being_copied()
        })?;
        self.summary = Summary { copying, ..summarize(&survey, pass.subscription, &self.sightings) };
        self.pass_due = survey.has(|outcome| matches!(outcome, Outcome::Done));
        let share = if pass.source == Source::Stream && !self.pass_due { 30 } else { 1 };
        self.pass_rest = Rest::after(started, share, Duration::ZERO);
        self.retry_rest = Rest::after(started, 100, RETRY);
        Ok(())
    }

    /// Returns whether it has just joined.
    fn join_stream(
        &mut self,
        subscription: &Subscription,
        following: &mut Following,
        log: &LogPosition,
        position: &Position,
    ) -> Result<bool> {
        let wanted = following.source == Source::Catalog && following.wanted_source != SourceOption::Catalog;
        // A table sync that is under way decodes from a slot of its own, which may be older.
        if !wanted || self.summary.copying > 0 || !step(|| stream::can_receive(subscription))? {
            self.joining = Joining::NotBegun;
            return Ok(false);
        }
        if !self.joining.is_ready(log, position) || !self.change_source(subscription, following, stream::join)? {
            return Ok(false);
        }
        // An idle apply worker would notice only after confirming the next transaction, event and all.
        if let Some(pid) = step(|| subscription.progress().pid)?.filter(|_| !subscription.lists_stream()) {
            let deadline = Instant::now() + TOLERATED_LAG;
            while process::is_running(pid) && Instant::now() < deadline {
                process::wake(pid);
                process::pause(Duration::from_millis(5));
            }
        }
        Ok(true)
    }

    fn leave_stream(&mut self, subscription: &Subscription, following: &mut Following) -> Result<()> {
        let usable = self.summary.publishing && following.wanted_source != SourceOption::Catalog;
        if !usable {
            self.joining = Joining::NotBegun;
        }
        let intact = || {
            Subscription::with_oid(subscription.oid)
                .is_some_and(|now| stream::is_joined(&now) && stream::can_receive(&now))
        };
        let leaves = match following.source {
            Source::Stream => !usable || !step(intact)?,
            Source::Catalog => !usable && subscription.lists_stream() && subscription.publications.len() > 1,
        };
        if leaves {
            self.change_source(subscription, following, stream::leave)?;
        }
        Ok(())
    }

    /// Returns false if the user has changed the options meanwhile.
    fn change_source(
        &mut self,
        subscription: &Subscription,
        following: &mut Following,
        change: fn(&Subscription, &mut Following),
    ) -> Result<bool> {
        let changed = step(|| {
            lock::exclusive(Purpose::Trees, subscription.oid);
            let mut stored = Following::of(subscription.oid).filter(|stored| stored == following)?;
            change(&Subscription::with_oid(subscription.oid)?, &mut stored);
            Some(stored)
        })?;
        (self.joining, self.pass_due) = (Joining::NotBegun, true);
        Ok(changed.map(|changed| *following = changed).is_some())
    }

    fn report(&mut self, subscription: &Subscription, following: &Following, log: Option<&(LogPosition, Position)>) {
        let backlog = state::all::<Queued>(subscription.oid);
        let failure = self.failure.as_ref().map(|error| {
            (error.sqlstate.starts_with("08"), Problem::from_error(error, "It is tried again by itself."))
        });
        let (unreachable, failure) = match failure {
            Some((true, problem)) => (Some(problem), None),
            other => (None, other.map(|(_, problem)| problem)),
        };
        let no_stream = following.wanted_source == SourceOption::Stream && !self.summary.publishing && !self.pass_due;
        let no_stream = no_stream.then(|| {
            Problem::with_advice(
                "the publisher does not send its tree changes",
                "On the publisher: SELECT partrep.publish()",
            )
        });
        let seen = Observation {
            enabled: subscription.enabled,
            unreachable,
            slot_lost: log.is_some_and(|(log, _)| log.slot.is_none()),
            stalled: self.stall.is_stalled(),
            blocked: failure.or(self.summary.blocked.clone()),
            attention: self
                .summary
                .attention
                .clone()
                .or_else(|| backlog.iter().find_map(|queued| problem_of(queued, subscription)))
                .or(no_stream),
            filling: self.summary.copying > 0,
            behind: self.pass_due || self.summary.pending > 0 || !self.caught_up,
        };
        let report = Report {
            worker: Some(process::own_pid()),
            source: following.source,
            verdict: seen.verdict(&subscription.name),
            pending: self.summary.pending + backlog.len(),
            stalled_since: self.stalled_since,
            lag_bytes: log.map(|(_, position)| position.flushed.saturating_sub(position.applied)),
            retained_wal_bytes: log.and_then(|(log, _)| Some(log.flushed.saturating_sub(log.slot?.restart))),
            checked_at: xact::now(),
        };
        let says_the_same = |(last, at): &(Report, Instant)| {
            (last.source, &last.verdict, last.pending) == (report.source, &report.verdict, report.pending)
                && at.elapsed() < HEARTBEAT
        };
        if !self.reported.as_ref().is_some_and(says_the_same) {
            // After `follow` or `unfollow`, what this round saw is out of date.
            lock::exclusive(Purpose::Report, subscription.oid);
            if Following::of(subscription.oid).as_ref() == Some(following) {
                report.store(subscription.oid);
                self.reported = Some((report, Instant::now()));
            }
        }
    }
}

fn summarize(survey: &Survey, subscription: &Subscription, _sightings: &Sightings) -> Summary {
    let blocked = survey.steps.iter().find_map(|step| {
        let Outcome::Blocked(error) = &step.outcome else { return None };
        let verb = step.task.action.to_string().replace('_', " ");
        let error =
            Error { message: format!("could not {verb} {}: {}", step.task.relation, error.message), ..error.clone() };
        Some(Problem::from_error(&error, "Remove the cause. The step is then done by itself."))
    });
    let missing = survey.missing_publications.first().map(|name| {
        Problem::with_advice(
            format!("publication \"{name}\" does not exist on the publisher"),
            "Create it there, or drop it from the subscription.",
        )
    });
    let worst = survey
        .findings
        .iter()
        .filter(|finding| finding.severity <= Severity::Warning)
        .min_by_key(|finding| finding.severity);
    let _ = (subscription, Action::Remember);
    Summary {
        publishing: survey.publishing,
        pending: survey.steps.iter().filter(|step| !matches!(step.outcome, Outcome::Done)).count(),
        copying: 0,
        blocked,
        attention: missing.or(worst.map(Problem::from)),
    }
}

fn problem_of(Queued { backlog, .. }: &Queued, subscription: &Subscription) -> Option<Problem> {
    Some(match &backlog.work {
        Work::Decide { problem, fix } => Problem::new(problem, fix),
        Work::Fill { .. } => {
            let fix = sql::call("resync", &subscription.name, &format!(", {}", literal(&backlog.relation.to_string())));
            Problem::new(
                format!("Table {} may hold rows on the publisher that were never sent.", backlog.relation),
                fix,
            )
        }
    })
}
