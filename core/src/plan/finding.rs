//! Something that is wrong or worth knowing, with what to run about it.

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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub kind: &'static str,
    pub relation: Option<Name>,
    /// What each side has.
    pub publisher: Option<String>,
    pub subscriber: Option<String>,
    /// One plain sentence.
    pub consequence: String,
    /// SQL that runs as one query string, and where.
    pub fix: Option<(Side, String)>,
}

impl Finding {
    pub fn new(severity: Severity, kind: &'static str, relation: &Name, consequence: String) -> Self {
        let relation = Some(relation.clone());
        Self { severity, kind, relation, publisher: None, subscriber: None, consequence, fix: None }
    }

    /// About a server, a slot or a subscription as a whole.
    pub fn general(severity: Severity, kind: &'static str, consequence: String) -> Self {
        Self { relation: None, ..Self::new(severity, kind, &Name::default(), consequence) }
    }

    pub fn sides(self, publisher: impl ToString, subscriber: impl ToString) -> Self {
        Self { publisher: Some(publisher.to_string()), subscriber: Some(subscriber.to_string()), ..self }
    }

    pub fn fix(self, side: Side, sql: impl Into<Option<String>>) -> Self {
        Self { fix: sql.into().map(|sql| (side, sql)), ..self }
    }

    /// The error that stops apply when going on would lose rows.
    pub fn to_error(&self) -> Error {
        let relation = self.relation.as_ref().map(Name::to_string).unwrap_or_default();
        let error = error!(NOT_IN_PREREQUISITE_STATE, "could not follow partition {relation}");
        let hint = self.fix.as_ref().map(|(side, sql)| format!("Run on the {side}: {sql}"));
        Error { hint, ..error.detail(&self.consequence) }
    }
}
