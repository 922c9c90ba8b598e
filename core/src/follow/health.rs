//! The one word, cause and fix that `partrep.status` gives for a subscription.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::plan::{Finding, Function, Side, Statement, script};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Ok,
    #[default]
    #[strum(to_string = "catching up")]
    CatchingUp,
    Filling,
    Verifying,
    Blocked,
    Lagging,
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
        matches!(self, Self::Ok | Self::CatchingUp | Self::Filling | Self::Verifying)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    /// SQL for the subscriber. Advice that is no statement is a comment.
    pub fix: Option<String>,
    /// The message with the values of rows in it, which only the subscription's owner may see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_owner: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>, fix: &[Statement]) -> Self {
        Self { message: message.into(), fix: Some(script(fix)), for_owner: None }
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

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub state: State,
    pub problem: Option<Problem>,
}

impl Verdict {
    pub fn shown_to(mut self, is_owner: bool) -> Self {
        if let Some(problem) = &mut self.problem
            && let Some(message) = problem.for_owner.take().filter(|_| is_owner)
        {
            problem.message = message;
        }
        self
    }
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

    pub(super) fn disabled(subscription: &str) -> Self {
        let fix = &[Statement::Enable(subscription.to_owned())];
        Self { state: State::Disabled, problem: Some(Problem::new("the subscription is disabled", fix)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_cannot_become_a_statement() {
        assert_eq!(Problem::with_advice("", "a\nDROP TABLE t").fix.as_deref(), Some("-- a DROP TABLE t"));
    }
}
