//! Subscriptions that are disabled, failing or in conflict.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

use crate::error::{Error, sqlstate};
use crate::follow::{ApplyStatus, State, Verdict};
use crate::model::{Forest, Identity, Name};
use crate::plan::{Finding, FindingKind, Severity, Statement};

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Activity {
    pub enabled: bool,
    #[serde(skip)]
    pub apply: ApplyStatus,
    /// The worker has only just started, and may be about to fail again.
    pub is_new: bool,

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
        self.enabled && self.is_new && self.apply.errors > 0
    }

    pub fn is_failing(&self) -> bool {
        self.enabled && self.apply.is_down()
    }

    pub fn is_copy_failing(&self) -> bool {
        self.enabled && self.sync_errors > 0 && self.broken_copies > 0
    }

    pub fn check(&self, name: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut say = |severity, kind: FindingKind, text: &str, fix: Option<Statement>| {
            let finding = kind.finding(severity, None, format!("Subscription \"{name}\" {text}."));
            findings.push(finding.fix(fix));
        };
        let errors = self.apply.errors;
        if !self.enabled {
            let text = "is disabled, so nothing arrives and its slot holds back the publisher's WAL";
            let enable = Statement::Enable(name.to_owned());
            say(Severity::Warning, FindingKind::SubscriptionDisabled, text, Some(enable));
        } else if self.is_failing() {
            let text = format!("keeps failing and applies nothing (errors: {errors}), as the server log shows");
            say(Severity::Error, FindingKind::SubscriptionFailing, &text, None);
        } else if self.apply.pid.is_none() {
            say(Severity::Info, FindingKind::NoApplyWorker, "has no apply worker at this moment", None);
        } else if errors > 0 {
            let text = format!("runs, but has failed before (errors: {errors})");
            say(Severity::Info, FindingKind::PastErrors, &text, None);
        }
        if self.is_copy_failing() {
            let text = format!("keeps failing to copy a table (errors: {}), as the server log shows", self.sync_errors);
            say(Severity::Error, FindingKind::CopyFailing, &text, None);
        }
        let met = || self.conflicts.iter().filter(|(_, count)| **count > 0);
        let counts = met().map(|(kind, count)| format!("{kind}: {count}")).join(", ");
        if met().any(|(kind, _)| kind.ends_with("_missing")) {
            let text = format!("has skipped changes of rows that it lacks ({counts}), so its tables may differ");
            say(Severity::Warning, FindingKind::Conflicts, &text, None);
        } else if !counts.is_empty() {
            say(Severity::Info, FindingKind::Conflicts, &format!("has met conflicts ({counts})"), None);
        }
        findings
    }
}

/// A large local table in which apply has no index to find a row by.
#[derive(Deserialize)]
pub struct Unindexed {
    pub table: Name,
    /// The table that its changes are sent for.
    pub target: Name,
    pub size: String,
}

impl Unindexed {
    /// Only under `REPLICA IDENTITY FULL` does apply search such a table. Otherwise it fails, or gets no such change.
    pub fn check(&self, publisher: &Forest, can_use_any_index: bool) -> Option<Finding> {
        let Self { table, target, size } = self;
        let published = publisher.tables.iter().find(|it| it.name == *target && it.identity == Identity::Full)?;
        publisher.route(published).filter(|route| route.actions.update || route.actions.delete)?;
        let index =
            if can_use_any_index { "a B-tree index on a selective column" } else { "a primary key on both servers" };
        let consequence = format!(
            "Apply reads all of {table} ({size}) for each row that is updated or deleted, so it will fall behind: give it {index}."
        );
        Some(FindingKind::ScanForEachRow.warning(table, consequence))
    }
}

/// What only the follower knows. The other bad states have findings of their own.
pub fn check_following(verdict: Verdict, others: &[Finding]) -> Option<Finding> {
    let problem = verdict.problem?;
    let consequence = format!("The trees are not being kept in step: {}.", problem.message.trim_end_matches('.'));
    let kind = match verdict.state {
        State::NoWorker => FindingKind::NoWorker,
        State::Blocked | State::Lagging | State::NeedsAttention => FindingKind::NotFollowing,
        _ => return None,
    };
    // A diff's finding has the same fix, and some fixes cannot run twice.
    let fix =
        problem.fix.filter(|fix| !others.iter().flat_map(|it| &it.fix).any(|other| fix.contains(&other.to_string())));
    Some(kind.warning(None, consequence).fix(fix.map(Statement::Stored)))
}

/// For an error in reading a subscription's publisher.
pub fn unexamined(error: &Error) -> Finding {
    let cause = error.summary().split_whitespace().join(" ");
    let cause = cause.trim_end_matches(['.', '?']);
    if error.is(sqlstate::UNABLE_TO_CONNECT) || error.is(sqlstate::CONNECTION_FAILURE) {
        FindingKind::PublisherUnreachable.error(None, format!("The publisher cannot be reached: {cause}."))
    } else {
        FindingKind::NotCompared.warning(None, format!("The two sides could not be compared: {cause}."))
    }
}

pub fn not_owned() -> Finding {
    FindingKind::NotCompared.info(None, "Only the subscription's owner can compare it with its publisher.".into())
}
