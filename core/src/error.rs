//! Errors in PostgreSQL's shape.

/// The SQLSTATEs that pg_partrep raises or reacts to.
pub mod sqlstate {
    pub const SUCCESSFUL_COMPLETION: &str = "00000";
    pub const UNABLE_TO_CONNECT: &str = "08001";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const NULL_VALUE_NOT_ALLOWED: &str = "22004";
    pub const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const NOT_NULL_VIOLATION: &str = "23502";
    pub const GENERATED_ALWAYS: &str = "428C9";
    /// The first two characters of every violation of a constraint.
    pub const INTEGRITY_CLASS: &str = "23";
    pub const UNIQUE_VIOLATION: &str = "23505";
    pub const CHECK_VIOLATION: &str = "23514";
    pub const ACTIVE_TRANSACTION: &str = "25001";
    pub const DEPENDENT_OBJECTS_STILL_EXIST: &str = "2BP01";
    pub const PASSWORD_REQUIRED: &str = "2F003";
    pub const SERIALIZATION_FAILURE: &str = "40001";
    pub const DEADLOCK_DETECTED: &str = "40P01";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const DATATYPE_MISMATCH: &str = "42804";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const DUPLICATE_OBJECT: &str = "42710";
    pub const WRONG_OBJECT_TYPE: &str = "42809";
    pub const UNDEFINED_COLUMN: &str = "42703";
    pub const UNDEFINED_TABLE: &str = "42P01";
    pub const INSUFFICIENT_RESOURCES: &str = "53000";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const OBJECT_IN_USE: &str = "55006";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const QUERY_CANCELED: &str = "57014";
    pub const INTERNAL_ERROR: &str = "XX000";
}

/// An [`Error`] from the name of its SQLSTATE, and a message as for `format!`.
#[macro_export]
macro_rules! error {
    ($sqlstate:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::sqlstate::$sqlstate, format!($($message)+))
    };
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub sqlstate: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(sqlstate: &str, message: impl Into<String>) -> Self {
        Self { sqlstate: sqlstate.to_owned(), message: message.into(), detail: None, hint: None }
    }

    /// A value that the caller or the other server should not have given.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(sqlstate::INVALID_PARAMETER_VALUE, message)
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts what was being done before the message.
    pub fn context(self, action: impl std::fmt::Display) -> Self {
        Self { message: format!("{action}: {}", self.message), ..self }
    }

    pub fn is(&self, sqlstate: &str) -> bool {
        self.sqlstate == sqlstate
    }

    /// Class 08: the connection cannot be used again.
    pub fn is_connection_failure(&self) -> bool {
        self.sqlstate.starts_with("08")
    }

    /// Whether the same statement may well succeed later: it met a lock, a cancel, or a lack of resources.
    pub fn is_temporary(&self) -> bool {
        self.is(sqlstate::LOCK_NOT_AVAILABLE)
            || ["40", "53", "57", "58"].iter().any(|class| self.sqlstate.starts_with(class))
    }

    /// Message and detail on one line, for a column of a view.
    pub fn summary(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {}", self.message, detail.replace('\n', " ")),
            None => self.message.clone(),
        }
    }
}
