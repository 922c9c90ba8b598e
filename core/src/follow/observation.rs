//! What the worker knows at the end of a round, and the verdict that follows from it.

use serde::{Deserialize, Serialize};

use super::{
    ApplyMonitor, CatalogSource, Failure, Lag, LockWait, Position, Problem, SourceOption, State, Verdict, Watching,
};
use crate::error::Error;
use crate::model::Lsn;
use crate::plan::{Function, Queued, Statement, Work};

#[derive(Default, Serialize, Deserialize)]
pub struct Observation {
    /// `None` if the round failed.
    #[serde(skip)]
    pub position: Option<Position>,
    pub apply: ApplyMonitor,
    pub source: CatalogSource,
    pub failure: Option<Error>,
    pub fill_problem: Option<Problem>,
    pub build_problem: Option<Problem>,
    pub backlog: Vec<Queued>,
    /// Steps, entries of the backlog and stand-ins.
    pub pending: usize,
    pub lag: Lag,
    pub lock_wait: LockWait,

    pub watching: Watching,
    /// Whether the library is preloaded, and fast apply is off.
    #[serde(skip)]
    pub could_apply_fast: bool,
    /// Apply's last error, if apply has not got past it.
    pub apply_failure: Option<Failure>,
    /// Set while a table sync keeps failing, with its error if that is known.
    pub copy_failure: Option<Option<Failure>>,
}

impl Observation {
    pub fn verdict(&self, subscription: &str, enabled: bool, wanted: SourceOption) -> Verdict {
        let Self { apply, source, backlog, .. } = self;
        let filling = backlog.iter().any(|queued| queued.doubt.work.is_fill());
        let verifying = backlog.iter().any(|queued| queued.doubt.work == Work::Compare);
        let failure = self.failure.as_ref().map(|error| Problem::from_error(error, "It is tried again by itself."));
        // A fill also fails because of what the catalogs show, which says more.
        let has_cause = source.summary.attention.is_some();
        let fill_problem =
            self.fill_problem.clone().filter(|_| (filling || verifying && !apply.is_stalled()) && !has_cause);
        let (blocked, attention) = (
            failure.or(source.summary.blocked.clone()).or(fill_problem).or(self.build_problem.clone()),
            self.attention(wanted),
        );

        let (state, problem) = if self.failure.as_ref().is_some_and(Error::is_connection_failure) {
            (State::Unreachable, blocked)
        } else if self.position.as_ref().is_some_and(|position| position.log.slot.is_none()) {
            let advice =
                "Create the subscription again with copy_data = false, then follow() it and resync() each table.";
            (State::SlotLost, Some(Problem::with_advice("the replication slot is gone or has lost its WAL", advice)))
        } else if !enabled {
            return self.disabled(subscription, attention.as_ref());
        } else if apply.is_stalled() {
            let cause = blocked
                .or_else(|| source.summary.attention.clone())
                .or_else(|| self.outdated_type(subscription))
                .or(attention);
            (State::Stalled, Some(failing("apply", self.apply_failure.as_ref(), subscription, cause)))
        } else if let Some(failure) = &self.copy_failure {
            (State::Stalled, Some(failing("a table sync", failure.as_ref(), subscription, attention)))
        } else if let Some(holder) = self.lock_wait.holder() {
            (State::Blocked, Some(waiting_for(holder)))
        } else if blocked.is_some() {
            (State::Blocked, blocked)
        } else if attention.is_some() {
            (State::NeedsAttention, attention)
        } else if self.lag.has_grown_for_long() {
            let advice = "See whether the publisher runs one long transaction. \
                          SELECT * FROM partrep.diagnose() names the causes that the catalogs show.";
            let offer = self.could_apply_fast.then(|| Function::FollowFast.on(subscription));
            let fix = Vec::from_iter([Statement::Comment(advice.to_owned())].into_iter().chain(offer));
            (State::Lagging, Some(Problem::new("apply has been falling further behind for a minute", &fix)))
        } else if filling || source.summary.copying > 0 {
            (State::Filling, None)
        } else if verifying {
            (State::Verifying, None)
        } else if !source.is_current || source.summary.is_incomplete || self.pending > 0 || !self.lag.is_caught_up {
            (State::CatchingUp, None)
        } else {
            (State::Ok, None)
        };
        Verdict { state, problem }
    }

    fn outdated_type(&self, subscription: &str) -> Option<Problem> {
        self.position.as_ref().filter(|now| self.source.has_nothing_to_try(now))?;
        self.apply_failure.as_ref()?.outdated_type(subscription)
    }

    /// The transaction that apply fails on.
    pub fn error_lsn(&self) -> Option<Lsn> {
        self.apply_failure.as_ref()?.lsn
    }

    /// With `disable_on_error`, PostgreSQL has disabled it for a cause.
    fn disabled(&self, subscription: &str, finding: Option<&Problem>) -> Verdict {
        let Some(failure) = &self.apply_failure else { return Verdict::disabled(subscription) };
        let problem = failure.problem("the subscription is disabled, and apply", subscription, finding);
        let steps = problem.fix.iter().cloned().map(Statement::Stored).chain([Statement::Enable(subscription.into())]);
        let fix = Problem::new("", &Vec::from_iter(steps)).fix;
        Verdict { state: State::Disabled, problem: Some(Problem { fix, ..problem }) }
    }

    /// Something that only a person can put right.
    fn attention(&self, wanted: SourceOption) -> Option<Problem> {
        let undecided = self.backlog.iter().find_map(|queued| Some(Problem::from(&queued.doubt.undecided()?)));
        let no_stream =
            wanted == SourceOption::Stream && !self.source.summary.capture.is_on() && self.source.is_current;
        let advice = "On the publisher, run the script that partrep.publisher_script() prints.";
        let no_stream = no_stream.then(|| Problem::with_advice("the publisher does not send its tree changes", advice));
        self.source.summary.attention.clone().or(undecided).or(no_stream)
    }
}

/// `cause` is what the two sides' catalogs show.
fn failing(who: &str, failure: Option<&Failure>, subscription: &str, cause: Option<Problem>) -> Problem {
    let advice = format!("The server log has its error, and {} may name the cause.", Function::Diff.on(subscription));
    match failure {
        Some(failure) => failure.problem(who, subscription, cause.as_ref()),
        None => cause.unwrap_or_else(|| Problem::with_advice(format!("{who} keeps failing"), &advice)),
    }
}

fn waiting_for(holder: i32) -> Problem {
    let (who, advice) = match holder {
        0 => {
            let advice = "pg_prepared_xacts lists it. Commit it or roll it back. If its name begins with pg_gid_, do as \
                          the publisher did, and then prepare an empty transaction of that name for apply to end.";
            ("a prepared transaction".to_owned(), advice.to_owned())
        }
        _ => {
            (format!("process {holder}"), format!("Let its transaction end, or: SELECT pg_terminate_backend({holder})"))
        }
    };
    Problem::with_advice(format!("apply has waited over 30 seconds for a lock that {who} holds"), &advice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::Moment;
    use crate::follow::position::SlotPosition;
    use crate::follow::{ApplyStatus, LogPosition};
    use crate::model::Name;
    use crate::plan::Doubt;

    fn position(errors: u64) -> Position {
        let slot = Some(SlotPosition { confirmed: 10, restart: 10, active: true });
        let log = LogPosition { inserted: 10, flushed: 10, slot, ..LogPosition::default() };
        Position { at: Moment::now(), apply: ApplyStatus { pid: Some(1), errors, ..ApplyStatus::default() }, log }
    }

    fn verdict_after(change: impl FnOnce(&mut Observation)) -> Verdict {
        let mut seen = Observation { position: Some(position(0)), ..Observation::default() };
        seen.apply.observe(&position(0));
        seen.lag.observe(&position(0), true);
        seen.source.is_current = true;
        change(&mut seen);
        seen.verdict("s", true, SourceOption::Auto)
    }

    fn queued(work: Work) -> Queued {
        Queued::new(Doubt { work, ..Doubt::new(1, &Name::new("public", "t"), Default::default()) }, 0)
    }

    #[test]
    fn nothing_that_is_open_leaves_the_state_ok() {
        let state = |change: fn(&mut Observation)| verdict_after(change).state;
        assert_eq!(state(|_| {}), State::Ok);
        assert_eq!(state(|seen| seen.pending = 1), State::CatchingUp);
        assert_eq!(state(|seen| seen.source.hasten()), State::CatchingUp);
        assert_eq!(state(|seen| seen.lag.is_caught_up = false), State::CatchingUp);
        assert_eq!(state(|seen| seen.source.summary.copying = 1), State::Filling);
        assert_eq!(state(|seen| seen.backlog.push(queued(Work::FILL))), State::Filling);
        assert_eq!(state(|seen| seen.backlog.push(queued(Work::decide("?".into(), &[])))), State::NeedsAttention);
        assert_eq!(state(|seen| seen.backlog.push(queued(Work::Compare))), State::Verifying);
        assert_eq!(state(|seen| seen.failure = Some(Error::invalid("no"))), State::Blocked);
        assert_eq!(state(|seen| seen.failure = Some(error!(CONNECTION_FAILURE, "no"))), State::Unreachable);
        assert_eq!(state(|seen| seen.position.as_mut().unwrap().log.slot = None), State::SlotLost);
        assert_eq!(state(|seen| _ = seen.apply.observe(&position(1))), State::Stalled);
        assert_eq!(state(|seen| seen.copy_failure = Some(None)), State::Stalled);
    }

    #[test]
    fn a_stall_names_its_known_cause_and_not_the_fill_that_it_blocks() {
        let cause = Problem::with_advice("no leaf", "Make it.");
        let verdict = verdict_after(|seen| {
            seen.apply.observe(&position(1));
            seen.source.summary.attention = Some(cause.clone());
            seen.backlog.push(queued(Work::FILL));
            seen.fill_problem = Some(Problem::with_advice("apply is stuck", "Wait."));
        });
        assert_eq!(verdict, Verdict { state: State::Stalled, problem: Some(cause) });
    }
}
