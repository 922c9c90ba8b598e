//! What the worker knows at the end of a round, and the verdict that follows from it.

use super::{ApplyMonitor, CatalogSource, Position, Problem, SourceOption, State, Verdict};
use crate::error::Error;
use crate::model::Name;
use crate::plan::{Function, Queued, Work};

#[derive(Default)]
pub struct Observation {
    /// `None` if the round failed.
    pub position: Option<Position>,
    pub apply: ApplyMonitor,
    pub source: CatalogSource,
    pub failure: Option<Error>,
    pub fill_problem: Option<Problem>,
    pub backlog: Vec<Queued>,
    /// Steps, entries of the backlog and stand-ins.
    pub pending: usize,
    /// The last local table that the stream had met when apply got stuck.
    pub stalled_near: Option<Name>,
}

impl Observation {
    pub fn verdict(&self, subscription: &str, enabled: bool, wanted: SourceOption) -> Verdict {
        let Self { apply, source, backlog, .. } = self;
        let filling = backlog.iter().any(|queued| matches!(queued.backlog.work, Work::Fill { .. }));
        let failure = self.failure.as_ref().map(|error| Problem::from_error(error, "It is tried again by itself."));
        // A fill fails because of a stall, whose own cause says more.
        let stall_has_cause = apply.is_stalled() && source.summary.attention.is_some();
        let fill_problem = self.fill_problem.clone().filter(|_| filling && !stall_has_cause);
        let (blocked, attention) =
            (failure.or(source.summary.blocked.clone()).or(fill_problem), self.attention(wanted));

        let (state, problem) = if self.failure.as_ref().is_some_and(Error::is_connection_failure) {
            (State::Unreachable, blocked)
        } else if self.position.as_ref().is_some_and(|position| position.log.slot.is_none()) {
            let advice =
                "Create the subscription again with copy_data = false, then follow() it and resync() each table.";
            (State::SlotLost, Some(Problem::with_advice("the replication slot is gone or has lost its WAL", advice)))
        } else if !enabled {
            return Verdict::disabled(subscription);
        } else if apply.is_stalled() {
            let unknown = || Some(unexplained_stall(subscription, self.stalled_near.as_ref()));
            (State::Stalled, blocked.or(attention).or_else(unknown))
        } else if blocked.is_some() {
            (State::Blocked, blocked)
        } else if attention.is_some() {
            (State::NeedsAttention, attention)
        } else if filling || source.summary.copying > 0 {
            (State::Filling, None)
        } else if !source.is_current || self.pending > 0 || !apply.is_caught_up {
            (State::CatchingUp, None)
        } else {
            (State::Ok, None)
        };
        Verdict { state, problem }
    }

    /// Something that only a person can put right.
    fn attention(&self, wanted: SourceOption) -> Option<Problem> {
        let undecided = self.backlog.iter().find_map(|queued| Some(Problem::from(&queued.backlog.undecided()?)));
        let no_stream = wanted == SourceOption::Stream && !self.source.summary.publishing && self.source.is_current;
        let advice = "On the publisher: SELECT partrep.publish()";
        let no_stream = no_stream.then(|| Problem::with_advice("the publisher does not send its tree changes", advice));
        self.source.summary.attention.clone().or(undecided).or(no_stream)
    }
}

/// The error itself is only in the log. A key that is used again after an unseen removal is the likeliest.
fn unexplained_stall(subscription: &str, near: Option<&Name>) -> Problem {
    let advice = format!("The server log has its error, and {} may name the cause.", Function::Diff.on(subscription));
    let Some(near) = near else { return Problem::with_advice("the apply worker keeps failing", &advice) };
    let resync = Function::resync(near, true).on(subscription);
    let advice =
        format!("{advice} For a duplicate key, with the table that the log names in place of this one: {resync}");
    Problem::with_advice(format!("the apply worker keeps failing, near a change to {near}"), &advice)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::follow::position::SlotPosition;
    use crate::follow::{ApplyStatus, LogPosition};
    use crate::plan::Backlog;

    fn position(errors: u64) -> Position {
        let slot = Some(SlotPosition { confirmed: 10, restart: 10, active: true });
        let log = LogPosition { inserted: 10, flushed: 10, slot, ..LogPosition::default() };
        Position { at: Instant::now(), apply: ApplyStatus { pid: Some(1), errors, ..ApplyStatus::default() }, log }
    }

    fn verdict_after(change: impl FnOnce(&mut Observation)) -> Verdict {
        let mut seen = Observation { position: Some(position(0)), ..Observation::default() };
        seen.apply.observe(&position(0));
        seen.source.is_current = true;
        change(&mut seen);
        seen.verdict("s", true, SourceOption::Auto)
    }

    fn queued(work: Work) -> Queued {
        Queued { backlog: Backlog { remote_oid: 1, relation: Name::new("public", "t"), work }, at: 0 }
    }

    #[test]
    fn nothing_that_is_open_leaves_the_state_ok() {
        let state = |change: fn(&mut Observation)| verdict_after(change).state;
        assert_eq!(state(|_| {}), State::Ok);
        assert_eq!(state(|seen| seen.pending = 1), State::CatchingUp);
        assert_eq!(state(|seen| seen.source.hasten()), State::CatchingUp);
        assert_eq!(state(|seen| seen.apply.is_caught_up = false), State::CatchingUp);
        assert_eq!(state(|seen| seen.source.summary.copying = 1), State::Filling);
        assert_eq!(state(|seen| seen.backlog.push(queued(Work::FILL))), State::Filling);
        assert_eq!(state(|seen| seen.backlog.push(queued(Work::decide("?".into(), &[])))), State::NeedsAttention);
        assert_eq!(state(|seen| seen.failure = Some(Error::invalid("no"))), State::Blocked);
        assert_eq!(state(|seen| seen.failure = Some(error!(CONNECTION_FAILURE, "no"))), State::Unreachable);
        assert_eq!(state(|seen| seen.position.as_mut().unwrap().log.slot = None), State::SlotLost);
        assert_eq!(state(|seen| _ = seen.apply.observe(&position(1))), State::Stalled);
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
