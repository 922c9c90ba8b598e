//! A doubt: a stored reason to think that a table's rows differ, and the work that settles it.

use serde::{Deserialize, Serialize};

use super::{Finding, FindingKind, Function, Statement, script};
use crate::model::{Name, Oid};
use crate::sql::literal;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Also every doubt of release 0.1.0.
    #[default]
    #[strum(to_string = "it may have rows that were never sent")]
    UnsentRows,
    #[strum(to_string = "its changes came under the name of another table")]
    OtherName,
    #[strum(to_string = "an earlier leaf may have had its bound")]
    EarlierLeaf,
    #[strum(to_string = "the older values of a column are not known")]
    AddedColumn,
    #[strum(to_string = "the publisher may have given its rows other keys")]
    RewrittenKey,
    #[strum(to_string = "it was added to its publication again")]
    PublishedAgain,
    #[strum(to_string = "a leaf beside it was detached here later than on the publisher")]
    LateDetach,
    #[strum(to_string = "the publisher removed a leaf that has no twin here")]
    LeafRemoved,
    #[strum(to_string = "the publisher truncated it")]
    Truncated,
    #[strum(to_string = "the publisher rewrote or truncated it")]
    NewFile,
    #[strum(to_string = "it was rewritten or truncated here, or has lost a partition")]
    LocalChange,
    #[strum(to_string = "its columns have changed")]
    ChangedColumn,
    #[strum(to_string = "its publication has changed")]
    ChangedPublication,
    #[strum(to_string = "verify_every has come round")]
    Scheduled,
    #[strum(to_string = "apply found no row to update or delete")]
    RowNotFound,
    #[strum(to_string = "a transaction was skipped")]
    Skipped,
    #[strum(to_string = "it was not watched for a while")]
    Unfollowed,
    #[strum(to_string = "the publisher made it anew")]
    MadeAnew,
    #[strum(to_string = "an event could not be read")]
    UnreadEvent,
    #[strum(to_string = "rows that had expired count again")]
    NoLongerExpired,
    #[strum(to_string = "it has no key, and apply cannot tell rows apart that differ only in case")]
    AlikeRows,
}

impl Cause {
    /// What it explains, and so may be written without asking.
    pub fn work(self) -> Work {
        match self {
            Self::UnsentRows | Self::OtherName | Self::EarlierLeaf | Self::AddedColumn => Work::FILL,
            Self::PublishedAgain | Self::LateDetach | Self::NoLongerExpired => Work::FILL,
            Self::Truncated | Self::RewrittenKey => Work::Fill { delete_extra: true },
            Self::NewFile | Self::RowNotFound | Self::Skipped | Self::AlikeRows => Work::Compare,
            Self::LocalChange | Self::ChangedColumn | Self::ChangedPublication | Self::Scheduled => Work::Compare,
            Self::LeafRemoved | Self::Unfollowed | Self::MadeAnew | Self::UnreadEvent => Work::Compare,
        }
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Nothing is written. A difference is left to a person.
    Compare,
    /// Missing and changed rows are repaired. Rows that the publisher lacks are deleted only where it is known to have
    /// removed them.
    Fill { delete_extra: bool },
    /// Only a person can decide, by `resync` or `accept`.
    Decide { problem: String, fix: String },
}

impl Work {
    pub const FILL: Self = Self::Fill { delete_extra: false };

    pub fn decide(problem: String, fix: &[Statement]) -> Self {
        Self::Decide { problem, fix: script(fix) }
    }

    pub fn choice_to_accept(subscription: &str, table: &Name) -> Statement {
        Statement::Comment(format!("To keep the table as it is: {}", Function::Accept(table.clone()).on(subscription)))
    }

    /// For a table whose rows differ.
    pub fn accept_or_resync(problem: String, subscription: &str, table: &Name, delete_extra: bool) -> Self {
        let choice = Self::choice_to_accept(subscription, table);
        Self::decide(problem, &[choice, Function::resync(table, delete_extra).on(subscription)])
    }

    pub fn is_fill(&self) -> bool {
        matches!(self, Self::Fill { .. })
    }

    pub fn needs_a_person(&self) -> bool {
        matches!(self, Self::Decide { .. })
    }

    /// Each kind of work does what those below it would. The `resync` that settles a decision fills too.
    fn rank(&self) -> u8 {
        match self {
            Self::Compare => 0,
            Self::Fill { delete_extra } => 1 + u8::from(*delete_extra),
            Self::Decide { .. } => 3,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    /// A partitioned table stands for all its leaves.
    #[serde(rename = "publisher")]
    pub remote_oid: Oid,
    pub relation: Name,
    #[serde(default, skip_serializing_if = "Cause::is_default")]
    pub cause: Cause,
    pub work: Work,
}

impl Doubt {
    pub fn new(remote_oid: Oid, relation: &Name, cause: Cause) -> Self {
        Self { remote_oid, relation: relation.clone(), cause, work: cause.work() }
    }

    /// Some comparisons do more than others, and one that is scheduled says least.
    fn rank(&self) -> (u8, u8) {
        let among_comparisons = match self.cause {
            Cause::LeafRemoved => 3,
            Cause::NewFile => 2,
            cause => u8::from(cause != Cause::Scheduled),
        };
        (self.work.rank(), if self.work == Work::Compare { among_comparisons } else { 0 })
    }

    /// Whether its cause can come back again and again, so that its comparisons have to be spaced out.
    pub fn is_paced(&self) -> bool {
        self.work == Work::Compare && self.cause != Cause::Unfollowed
    }

    /// Whether apply may be stuck on keys that the publisher has removed unsent, and is using again.
    pub fn may_stall_apply(&self) -> bool {
        matches!(self.cause, Cause::NewFile | Cause::LeafRemoved)
    }

    /// What a person has to decide, if anything.
    pub fn undecided(&self) -> Option<Finding> {
        let Work::Decide { problem, fix } = self.work.clone() else { return None };
        Some(FindingKind::MissingRows.warning(&self.relation, problem).fix([Statement::Stored(fix)]))
    }

    /// The same after the table has been renamed.
    pub fn renamed(self, name: &Name) -> Self {
        let (old, new) = (self.relation.to_string(), name.to_string());
        let work = match self.work {
            Work::Decide { problem, fix } => {
                Work::Decide { problem: problem.replace(&old, &new), fix: fix.replace(&literal(&old), &literal(&new)) }
            }
            other => other,
        };
        Self { relation: name.clone(), work, ..self }
    }
}

/// A table's stored doubt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queued {
    #[serde(rename = "backlog")]
    pub doubt: Doubt,
    /// When it last arose. Work that began earlier does not clear it.
    pub at: i64,
    /// When it first arose, if that is earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_at: Option<i64>,
}

impl Queued {
    pub fn new(doubt: Doubt, at: i64) -> Self {
        Self { doubt, at, first_at: None }
    }

    pub fn since(&self) -> i64 {
        self.first_at.unwrap_or(self.at)
    }

    pub fn with_doubt(self, doubt: Doubt) -> Self {
        Self { doubt, ..self }
    }

    /// After another doubt about the same table.
    pub fn merged_with(self, later: Doubt, at: i64) -> Self {
        // Apply misses rows until a doubt is settled. That must not start the work again and again.
        if later.cause == Cause::RowNotFound && later.work == Work::Compare {
            return self;
        }
        let first_at = Some(self.since());
        let keeps_earlier = self.doubt.rank() > later.rank();
        let doubt = if keeps_earlier { Doubt { relation: later.relation, ..self.doubt } } else { later };
        Self { doubt, at, first_at }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(causes: &[Cause]) -> (Cause, i64, i64) {
        let doubt = |at: usize| Doubt::new(1, &Name::new("s", "t"), causes[at]);
        let merge = |queued: Queued, at| queued.merged_with(doubt(at), at as i64);
        let queued = (1..causes.len()).fold(Queued::new(doubt(0), 0), merge);
        (queued.doubt.cause, queued.since(), queued.at)
    }

    #[test]
    fn the_cause_that_explains_most_stays_and_any_later_one_starts_the_work_again() {
        use Cause::*;
        assert_eq!(merged(&[NewFile, UnsentRows, Skipped]), (UnsentRows, 0, 2));
        assert_eq!(merged(&[Truncated, UnsentRows]), (Truncated, 0, 1));
        assert_eq!(merged(&[RowNotFound, NewFile]), (NewFile, 0, 1));
    }

    #[test]
    fn a_row_that_is_not_found_starts_no_work_again() {
        assert_eq!(merged(&[Cause::UnsentRows, Cause::RowNotFound]), (Cause::UnsentRows, 0, 0));
    }
}
