//! Something that is wrong or worth knowing, with what to run about it.

use itertools::Itertools;

use super::{Statement, script};
use crate::error::Error;
use crate::model::Name;

/// The worst sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// Stalls or loses rows, now or at the next write.
    Error,
    Warning,
    Info,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Publisher,
    Subscriber,
}

/// The words of the column `kind`. The manual's pages on diagnosis and preview explain each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum FindingKind {
    MissingTable,
    MissingLeaf,
    ExtraLeaf,
    BoundMismatch,
    LeafName,
    KeyMismatch,
    DifferentLayout,
    MissingColumn,
    ExtraColumn,
    ColumnType,
    ColumnDefinition,
    MissingType,
    TypeMismatch,
    MissingIndex,
    MissingConstraint,
    ExtraConstraint,
    MissingSequence,
    NotCarried,
    ReplicaIdentity,
    Unregistered,
    StaleRegistration,
    RowsInDefault,
    MissingRows,
    UnsupportedLeaf,
    NoPrivilege,
    TruncateReachesLocalRows,
    SequenceBehind,
    MissingPublication,
    ColumnConflict,
    DetachPending,
    BabelfishPartitioning,
    BabelfishByLeaf,
    WorkerPool,
    OriginPool,
    SlotPool,
    SenderPool,
    SlotInactive,
    SlotRetainsWal,
    SlotLost,
    SubscriptionDisabled,
    SubscriptionFailing,
    CopyFailing,
    ScanForEachRow,
    PastErrors,
    NoApplyWorker,
    Conflicts,
    PublisherUnreachable,
    NotCompared,
    NoWorker,
    NotFollowing,
    NotPreloaded,
    WalLevel,
    PluginNotAllowed,
    CaptureOff,
    CaptureIncomplete,
    PartmanOnSubscriber,
    ExtensionTablePublished,
    LeavesRunningOut,
    ChildNotPublished,
    ColumnListIgnored,
    CopiedTwice,
    FilterIgnored,
    FlipRefused,
    IdentityMismatch,
    IdentityNotPublished,
    NoReplicaIdentity,
    TruncateNotSent,
    ViaRootFlip,
}

/// Statements that run as one query string, and where.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{}", script(statements))]
pub struct Fix {
    pub side: Side,
    pub statements: Vec<Statement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub kind: FindingKind,
    pub relation: Option<Name>,
    /// What each side has.
    pub publisher: Option<String>,
    pub subscriber: Option<String>,
    /// One plain sentence.
    pub consequence: String,
    pub fix: Option<Fix>,
}

/// Drops repetitions: several leaves can report what is wrong with their ancestor.
pub fn distinct(findings: impl IntoIterator<Item = Finding>) -> impl Iterator<Item = Finding> {
    findings.into_iter().unique_by(|finding| finding.consequence.clone())
}

/// A table of `None` stands for a server, a slot or a subscription as a whole.
impl FindingKind {
    pub fn finding<'a>(self, severity: Severity, table: impl Into<Option<&'a Name>>, sentence: String) -> Finding {
        let (relation, consequence) = (table.into().cloned(), sentence);
        Finding { severity, kind: self, relation, publisher: None, subscriber: None, consequence, fix: None }
    }

    pub fn error<'a>(self, table: impl Into<Option<&'a Name>>, sentence: String) -> Finding {
        self.finding(Severity::Error, table, sentence)
    }

    pub fn warning<'a>(self, table: impl Into<Option<&'a Name>>, sentence: String) -> Finding {
        self.finding(Severity::Warning, table, sentence)
    }

    pub fn info<'a>(self, table: impl Into<Option<&'a Name>>, sentence: String) -> Finding {
        self.finding(Severity::Info, table, sentence)
    }
}

impl Finding {
    pub fn sides(self, publisher: impl ToString, subscriber: impl ToString) -> Self {
        Self { publisher: Some(publisher.to_string()), subscriber: Some(subscriber.to_string()), ..self }
    }

    /// A fix for the subscriber. No statement means no fix.
    pub fn fix(self, statements: impl IntoIterator<Item = Statement>) -> Self {
        self.fix_on(Side::Subscriber, statements)
    }

    pub fn fix_on(self, side: Side, statements: impl IntoIterator<Item = Statement>) -> Self {
        let statements = Vec::from_iter(statements);
        Self { fix: (!statements.is_empty()).then_some(Fix { side, statements }), ..self }
    }

    /// Whether it says only that the table differs here in a way that `accept` allows.
    pub fn can_be_accepted(&self) -> bool {
        use FindingKind::{ColumnType, MissingLeaf, NotCarried};
        self.severity == Severity::Warning && matches!(self.kind, ColumnType | MissingLeaf | NotCarried)
    }

    pub fn statements(&self) -> &[Statement] {
        self.fix.as_ref().map_or(&[], |fix| &fix.statements)
    }

    /// The error that stops apply when going on would lose rows.
    pub fn to_error(&self) -> Error {
        let relation = self.relation.as_ref().map(Name::to_string).unwrap_or_default();
        let error = error!(NOT_IN_PREREQUISITE_STATE, "could not follow table {relation}");
        let hint = self.fix.as_ref().map(|fix| format!("Run on the {}: {fix}", fix.side));
        Error { hint, ..error.detail(&self.consequence) }
    }
}
