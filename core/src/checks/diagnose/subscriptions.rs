//! Subscriptions that are disabled, failing or in conflict.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, sqlstate};
use crate::follow::{State, Verdict};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::identifier;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Activity {
    pub enabled: bool,
    pub apply_worker: Option<i32>,
    /// The worker has only just started, and may be about to fail again.
    pub is_new: bool,
    pub apply_errors: u64,
    pub sync_errors: u64,
    pub sync_workers: u32,
    pub tables_not_ready: u32,
    /// Tables whose copy has begun, and has no worker that has lasted.
    pub broken_copies: u32,
    /// By type. PostgreSQL counts them from 18 on.
    pub conflicts: BTreeMap<String, u64>,
}

impl Activity {
    /// Whether only a second look can tell a stall from a recovery.
    pub fn is_in_doubt(&self) -> bool {
        self.enabled && self.is_new && self.apply_errors > 0
    }

    pub fn is_failing(&self) -> bool {
        self.enabled && self.apply_worker.is_none() && self.apply_errors > 0
    }

    pub fn check(&self, name: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut say = |severity, kind, text: &str, fix: Option<String>| {
            let finding = Finding::general(severity, kind, format!("Subscription \"{name}\" {text}."));
            findings.push(finding.fix(Side::Subscriber, fix));
        };
        let errors = self.apply_errors;
        if !self.enabled {
            let text = "is disabled, so nothing arrives and its slot holds back the publisher's WAL";
            let enable = format!("ALTER SUBSCRIPTION {} ENABLE", identifier(name));
            say(Severity::Warning, "subscription_disabled", text, Some(enable));
        } else if self.is_failing() {
            let text = format!("keeps failing and applies nothing (errors: {errors}), as the server log shows");
            say(Severity::Error, "subscription_failing", &text, None);
        } else if self.apply_worker.is_none() {
            say(Severity::Info, "no_apply_worker", "has no apply worker at this moment", None);
        } else if errors > 0 {
            say(Severity::Info, "past_errors", &format!("runs, but has failed before (errors: {errors})"), None);
        }
        if self.enabled && self.sync_errors > 0 && self.broken_copies > 0 {
            let text = format!("keeps failing to copy a table (errors: {}), as the server log shows", self.sync_errors);
            say(Severity::Error, "copy_failing", &text, None);
        }
        let met = || self.conflicts.iter().filter(|(_, count)| **count > 0);
        let counts = met().map(|(kind, count)| format!("{kind}: {count}")).collect::<Vec<_>>().join(", ");
        if met().any(|(kind, _)| kind.ends_with("_missing")) {
            let text = format!("has skipped changes of rows that it lacks ({counts}), so its tables may differ");
            say(Severity::Warning, "conflicts", &text, None);
        } else if !counts.is_empty() {
            say(Severity::Info, "conflicts", &format!("has met conflicts ({counts})"), None);
        }
        findings
    }
}

/// What only the follower knows. The other bad states have findings of their own.
pub fn check_following(verdict: Verdict) -> Option<Finding> {
    let problem = verdict.problem?;
    let consequence = format!("The trees are not being kept in step: {}.", problem.message.trim_end_matches('.'));
    match verdict.state {
        State::NoWorker => {
            Some(Finding::general(Severity::Warning, "no_worker", consequence).fix(Side::Subscriber, problem.fix))
        }
        State::Blocked | State::NeedsAttention => {
            Some(Finding::general(Severity::Warning, "not_following", consequence))
        }
        _ => None,
    }
}

/// For an error in reading a subscription's publisher.
pub fn unexamined(error: &Error) -> Finding {
    let cause = error.summary();
    let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    let cause = cause.trim_end_matches(['.', '?']);
    if error.is(sqlstate::UNABLE_TO_CONNECT) || error.is(sqlstate::CONNECTION_FAILURE) {
        Finding::general(Severity::Error, "publisher_unreachable", format!("The publisher cannot be reached: {cause}."))
    } else {
        Finding::general(Severity::Warning, "not_compared", format!("The two sides could not be compared: {cause}."))
    }
}

pub fn not_owned() -> Finding {
    Finding::general(
        Severity::Info,
        "not_compared",
        "Only the subscription's owner can compare it with its publisher.".into(),
    )
}
