//! Turns what a round saw into the subscription's row of `partrep.status`.

use std::time::Instant;

use partrep_core::error::Error;
use partrep_core::follow::{ApplyMonitor, CatalogSource, Observation, Position, Problem, SourceOption};
use partrep_core::model::{Name, OWN_SCHEMA};
use partrep_core::plan::{Queued, Work};

use crate::catalog::subscription::Subscription;
use crate::pg::lock::Purpose;
use crate::pg::{lock, process, relation, xact};
use crate::state::following::Following;
use crate::state::report::Report;
use crate::state::table_map::StandIn;
use crate::state::{report, store};

/// What the worker knows at the end of a round.
#[derive(Default)]
pub struct Seen {
    /// `None` if the round failed.
    pub position: Option<Position>,
    pub apply: ApplyMonitor,
    pub source: CatalogSource,
    pub failure: Option<Error>,
    pub fill_problem: Option<Problem>,
}

#[derive(Default)]
pub struct Reporter {
    last: Option<(Report, Instant)>,
}

impl Reporter {
    /// Each report is a write, so one that says nothing new is seldom made.
    pub fn report(&mut self, subscription: &Subscription, following: &Following, seen: &Seen) {
        let position = seen.position.as_ref();
        let backlog = store::all::<Queued>(subscription.oid);
        let pending = seen.source.summary.pending + backlog.len() + StandIn::all(subscription.oid).len();
        let stalled_for = seen.apply.stalled_since().map(|since| since.elapsed().as_micros() as i64);
        let report = Report {
            worker: Some(process::own_pid()),
            source: following.source,
            verdict: observe(subscription.enabled, following, seen, &backlog, pending).verdict(&subscription.name),
            pending,
            stalled_since: stalled_for.map(|time| xact::now() - time),
            lag_bytes: position.map(|now| now.log.flushed.saturating_sub(now.applied())),
            retained_wal_bytes: position.and_then(|now| Some(now.log.flushed.saturating_sub(now.log.slot?.restart))),
            checked_at: xact::now(),
        };
        let says_the_same = |(last, at): &(Report, Instant)| {
            (last.source, &last.verdict, last.pending) == (report.source, &report.verdict, report.pending)
                && at.elapsed() < report::heartbeat()
        };
        if self.last.as_ref().is_some_and(says_the_same) {
            return;
        }
        // After `follow` or `unfollow`, what this round saw is out of date.
        lock::exclusive(Purpose::Report, subscription.oid);
        if Following::of(subscription.oid).as_ref() == Some(following) {
            report.store(subscription.oid);
            self.last = Some((report, Instant::now()));
        }
    }
}

fn observe(enabled: bool, following: &Following, seen: &Seen, backlog: &[Queued], pending: usize) -> Observation {
    let source = &seen.source;
    let failure = seen.failure.as_ref().map(|error| Problem::from_error(error, "It is tried again by itself."));
    let is_connection = seen.failure.as_ref().is_some_and(|error| error.is_connection_failure());
    let no_stream = following.wanted_source == SourceOption::Stream && !source.summary.publishing && source.is_current;
    let advice = "On the publisher: SELECT partrep.publish()";
    let no_stream = no_stream.then(|| Problem::with_advice("the publisher does not send its tree changes", advice));
    let is_local_table = |name: &&Name| name.schema != OWN_SCHEMA && relation::named(name).is_some();
    let undecided = || backlog.iter().find_map(problem_of);
    let filling = backlog.iter().any(|queued| matches!(queued.backlog.work, Work::Fill { .. }));
    // A fill fails because of a stall, whose own cause says more.
    let stall_has_cause = seen.apply.is_stalled() && source.summary.attention.is_some();
    let fill_problem = seen.fill_problem.clone().filter(|_| filling && !stall_has_cause);
    Observation {
        enabled,
        unreachable: failure.clone().filter(|_| is_connection),
        slot_lost: seen.position.as_ref().is_some_and(|position| position.log.slot.is_none()),
        stalled: seen.apply.is_stalled(),
        stalled_at: source.hints.at_stall.iter().map(|met| &met.name).rfind(is_local_table).cloned(),
        blocked: failure.or(source.summary.blocked.clone()).or(fill_problem),
        attention: source.summary.attention.clone().or_else(undecided).or(no_stream),
        filling: filling || source.summary.copying > 0,
        behind: !source.is_current || pending > 0 || !seen.apply.is_caught_up,
    }
}

fn problem_of(Queued { backlog, .. }: &Queued) -> Option<Problem> {
    let Work::Decide { problem, fix } = &backlog.work else { return None };
    Some(Problem { message: problem.clone(), fix: Some(fix.clone()) })
}
