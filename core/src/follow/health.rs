//! The one word, cause and fix that `partrep.status` gives for a subscription.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::Name;
use crate::plan::finding::{Finding, Side};
use crate::plan::statement::{Function, Statement, script};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Ok,
    #[default]
    #[strum(to_string = "catching up")]
    CatchingUp,
    Filling,
    Blocked,
    Stalled,
    Disabled,
    Unreachable,
    #[strum(to_string = "slot lost")]
    SlotLost,
    #[strum(to_string = "no worker")]
    NoWorker,
    #[strum(to_string = "needs attention")]
    NeedsAttention,
}

impl State {
    /// Whether the subscriber will become equal with nobody's help.
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Ok | Self::CatchingUp | Self::Filling)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    /// SQL for the subscriber. Advice that is no statement is a comment.
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>, fix: &[Statement]) -> Self {
        Self { message: message.into(), fix: Some(script(fix)) }
    }

    pub fn with_advice(message: impl Into<String>, advice: &str) -> Self {
        Self::new(message, &[Statement::Comment(advice.to_owned())])
    }

    /// `advice` stands in where the error has no hint.
    pub fn from_error(error: &Error, advice: &str) -> Self {
        Self::with_advice(error.summary(), error.hint.as_deref().unwrap_or(advice))
    }
}

impl From<&Finding> for Problem {
    fn from(finding: &Finding) -> Self {
        let message = &finding.consequence;
        match &finding.fix {
            Some(fix) if fix.side == Side::Subscriber => Self::new(message, &fix.statements),
            Some(fix) => Self::with_advice(message, &format!("On the publisher: {fix}")),
            None => Self::with_advice(message, "Put this right by hand. Following then goes on by itself."),
        }
    }
}

/// What one round of the worker saw.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub enabled: bool,
    pub unreachable: Option<Problem>,
    pub slot_lost: bool,
    pub stalled: bool,
    /// The last table that the stream had met by then.
    pub stalled_at: Option<Name>,
    /// A step that failed, and will be tried again.
    pub blocked: Option<Problem>,
    /// Something that only a person can put right.
    pub attention: Option<Problem>,
    pub filling: bool,
    /// Steps, rows or a look at the catalogs are outstanding.
    pub behind: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub state: State,
    pub problem: Option<Problem>,
}

impl Verdict {
    /// A stored verdict, unless nothing stands behind it any more.
    pub fn now(self, subscription: &str, enabled: bool, has_worker: bool, is_stale: bool) -> Self {
        let (state, problem) = if self.state == State::NoWorker {
            return self;
        } else if !has_worker {
            let fix = [Function::Follow.on(subscription)];
            (State::NoWorker, Problem::new("no worker is following this subscription", &fix))
        } else if is_stale {
            let advice = "See in pg_stat_activity what it waits for.";
            (State::NeedsAttention, Problem::with_advice("the worker's last check is old", advice))
        } else {
            return if !enabled && self.state.is_healthy() { Self::disabled(subscription) } else { self };
        };
        Self { state, problem: Some(problem) }
    }

    fn disabled(subscription: &str) -> Self {
        let fix = &[Statement::Enable(subscription.to_owned())];
        Self { state: State::Disabled, problem: Some(Problem::new("the subscription is disabled", fix)) }
    }
}

impl Observation {
    pub fn verdict(self, subscription: &str) -> Verdict {
        let (state, problem) = if self.unreachable.is_some() {
            (State::Unreachable, self.unreachable)
        } else if self.slot_lost {
            let advice =
                "Create the subscription again with copy_data = false, then follow() it and resync() each table.";
            (State::SlotLost, Some(Problem::with_advice("the replication slot is gone or has lost its WAL", advice)))
        } else if !self.enabled {
            return Verdict::disabled(subscription);
        } else if self.stalled {
            let unknown = || unexplained_stall(subscription, self.stalled_at.as_ref());
            (State::Stalled, self.blocked.or(self.attention).or_else(|| Some(unknown())))
        } else if self.blocked.is_some() {
            (State::Blocked, self.blocked)
        } else if self.attention.is_some() {
            (State::NeedsAttention, self.attention)
        } else if self.filling {
            (State::Filling, None)
        } else if self.behind {
            (State::CatchingUp, None)
        } else {
            (State::Ok, None)
        };
        Verdict { state, problem }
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
    use super::*;

    #[test]
    fn a_stall_names_its_known_cause() {
        let cause = Problem::new("no leaf", &[Statement::Publish]);
        let seen =
            Observation { enabled: true, stalled: true, attention: Some(cause.clone()), ..Observation::default() };
        assert_eq!(seen.verdict("s"), Verdict { state: State::Stalled, problem: Some(cause) });
    }

    #[test]
    fn advice_cannot_become_a_statement() {
        assert_eq!(Problem::with_advice("", "a\nDROP TABLE t").fix.as_deref(), Some("-- a DROP TABLE t"));
    }
}
