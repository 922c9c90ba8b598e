//! When the follower makes a pass, and what it keeps of the last one.

use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result};
use partrep_core::follow::{Apply, Problem, Source};
use partrep_core::model::Lsn;
use partrep_core::plan::finding::Severity;

use super::Sample;
use super::schedule::{Rest, Watch};
use crate::catalog::Local;
use crate::checks::diff;
use crate::follow::execute::{Outcome, TaskResult};
use crate::follow::reconcile::{Pass, Sightings, Survey};
use crate::follow::stand_in;
use crate::pg::process;
use crate::pg::xact::step;
use crate::state::following::Following;

/// The least pause before a blocked step is tried again, or a finding checked again.
const RETRY: Duration = Duration::from_secs(1);
/// How long after a pass apply is expected to get to what waits for it.
const EXPECTED: Duration = Duration::from_secs(1);
/// On the stream, passes only check, and may take one part in this many of the time.
const CHECKING_SHARE: u32 = 30;
const RETRYING_SHARE: u32 = 20;
/// The first failure after a change may have been under way before it.
const FAILURES_BEFORE_LAST_RESORT: u64 = 3;

/// What the last pass left open.
#[derive(Default)]
pub struct Summary {
    pub publishing: bool,
    pub pending: usize,
    /// Tables that PostgreSQL has yet to copy.
    pub copying: usize,
    pub blocked: Option<Problem>,
    pub attention: Option<Problem>,
}

#[derive(Default)]
pub struct Passes {
    pub summary: Summary,
    pub sightings: Sightings,
    /// Whether nothing has changed since the summary was made.
    pub is_current: bool,
    made_at: Option<Instant>,
    publisher: Watch,
    local: Watch,
    rest: Rest,
    retry: Rest,
    /// Where apply was stuck when the slot was last looked into.
    peeked_at: Option<Lsn>,
    /// How often apply had failed when there was last something else to try.
    errors_while_hopeful: u64,
    /// Whether a pass has changed something since then, or the stall is a new one.
    has_acted: bool,
}

impl Passes {
    /// Has the next round make a pass.
    pub fn hasten(&mut self) {
        (self.is_current, self.rest) = (false, Rest::default());
    }

    /// Leaves may have come and gone while nobody looked.
    pub fn note_absence(&mut self) {
        self.sightings.was_away = true;
    }

    pub fn is_eager(&self) -> bool {
        let waiting = self.summary.pending > 0 && self.made_at.is_some_and(|at| at.elapsed() < EXPECTED);
        self.summary.blocked.is_none() && (waiting || !self.is_current && self.rest.is_over())
    }

    pub fn make_if_due(&mut self, pass: Pass, sample: &Sample, apply: &Apply) -> Result<()> {
        let changed = self.catalogs_have_changed(pass, sample)?;
        let Summary { blocked, attention, .. } = &self.summary;
        let retry = (blocked.is_some() || attention.is_some()) && self.retry.is_over();
        let freed = !apply.is_stalled() && self.peeked_at.take().is_some();
        if freed {
            self.sightings.at_stall.clear();
        }
        let gave_up = self.judge_stall(apply);
        self.is_current &=
            !(changed || retry || freed || gave_up || self.sightings.waitlist.newly_passed(&sample.position));
        if !self.is_current && self.rest.is_over() {
            // With an older fingerprint, a leaf that this pass sees could go again unnoticed.
            self.publisher.wake();
            self.local.wake();
            self.catalogs_have_changed(pass, sample)?;
            self.make(pass)?;
        }
        // A pass that has just changed something may have been the cure.
        if apply.is_stalled() && self.is_current && self.peek(pass, sample.position.applied) {
            self.make(pass)?;
        }
        if apply.is_stalled() || !self.is_current || self.summary.pending > 0 {
            return Ok(());
        }
        step(|| stand_in::release(&pass, &sample.position))
    }

    /// Returns whether the time for the last resort has just come.
    fn judge_stall(&mut self, apply: &Apply) -> bool {
        let Summary { blocked, attention, .. } = &self.summary;
        if self.peeked_at.is_none() || self.has_acted || blocked.is_some() || attention.is_some() {
            (self.errors_while_hopeful, self.has_acted) = (apply.errors(), false);
        }
        let is_hopeless = apply.errors() >= self.errors_while_hopeful + FAILURES_BEFORE_LAST_RESORT;
        !std::mem::replace(&mut self.sightings.last_resort, is_hopeless) && is_hopeless
    }

    fn catalogs_have_changed(&mut self, pass: Pass, sample: &Sample) -> Result<bool> {
        step(|| {
            self.publisher.has_changed(pass.publisher, sample.log.snapshot.clone())
                | self.local.has_changed(&Local, process::catalog_activity().to_string())
        })
    }

    /// Returns whether it has learnt what apply is stuck on. It cannot while apply has the slot.
    fn peek(&mut self, pass: Pass, applied: Lsn) -> bool {
        let met = || {
            pass.subscription
                .progress()
                .pid
                .is_none()
                .then(|| pass.publisher.tables_at_stall(pass.subscription, applied))
        };
        let Some(met) = (self.peeked_at != Some(applied)).then(|| step(met).ok()?).flatten() else { return false };
        (self.sightings.at_stall, self.peeked_at) = (met, Some(applied));
        (self.sightings.last_resort, self.has_acted) = (false, true);
        true
    }

    fn make(&mut self, pass: Pass) -> Result<()> {
        let started = Instant::now();
        // On the stream there is seldom anything to do, and acting would hold up apply.
        let looked = (pass.source == Source::Stream).then(|| step(|| pass.look(&mut self.sightings))).transpose()?;
        let (survey, share) = match looked.filter(|survey| !survey.has(|outcome| matches!(outcome, Outcome::Planned))) {
            Some(survey) => (survey, CHECKING_SHARE),
            None => (step(|| self.act(pass))?, 1),
        };
        let copying = step(|| pass.subscription.tables_being_copied())?;
        self.summary = summarize(&survey, copying);
        // The planner knows of trees only. A type, a key or a right can stop apply too.
        if self.peeked_at.is_some() && self.summary.attention.is_none() && self.summary.pending == 0 {
            let findings = step(|| diff::diff(pass.subscription, pass.publisher))?;
            self.summary.attention =
                findings.iter().find(|finding| finding.severity == Severity::Error).map(Problem::from);
        }
        self.is_current = !survey.has(|outcome| matches!(outcome, Outcome::Done));
        self.has_acted |= !self.is_current;
        self.made_at = Some(Instant::now());
        self.rest = Rest::after(started, share, Duration::ZERO);
        self.retry = Rest::after(started, RETRYING_SHARE, RETRY);
        Ok(())
    }

    /// Not if the options have changed while we waited for the lock.
    fn act(&mut self, pass: Pass) -> Survey {
        pass.lock();
        match Following::of(pass.subscription.oid) {
            Some(following) if following.on_remove == pass.on_remove => pass.act(&mut self.sightings),
            _ => pass.look(&mut self.sightings),
        }
    }
}

fn summarize(survey: &Survey, copying: usize) -> Summary {
    let missing = survey.missing_publications.first().map(|name| {
        let advice = "Create it there, or drop it from the subscription.";
        Problem::with_advice(format!("publication \"{name}\" does not exist on the publisher"), advice)
    });
    let serious = survey.findings.iter().filter(|finding| finding.severity <= Severity::Warning);
    Summary {
        publishing: survey.publishing,
        pending: survey.steps.iter().filter(|step| !matches!(step.outcome, Outcome::Done)).count(),
        copying,
        blocked: survey.steps.iter().find_map(obstacle),
        attention: missing
            .or(serious.min_by_key(|finding| (finding.severity, finding.fix.is_none())).map(Problem::from)),
    }
}

fn obstacle(TaskResult { task, outcome }: &TaskResult) -> Option<Problem> {
    let Outcome::Blocked(error) = outcome else { return None };
    let message = format!("could not {} {}: {}", task.action.verb(), task.relation, error.message);
    let error = Error { message, hint: None, ..error.clone() };
    Some(Problem::from_error(&error, "Remove the cause. The step is then done by itself."))
}
