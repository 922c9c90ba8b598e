//! What only a diff needs of a server, beside its trees.

use serde::{Deserialize, Serialize};

use super::babelfish::Babelfish;
use super::{Name, Oid};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub sequences: Vec<Sequence>,
    /// `None` where the server has no such tables.
    pub babelfish: Option<Babelfish>,
}

impl Extras {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A sequence that gives a column its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub table: Oid,
    pub column: String,
    pub name: Name,
    pub increment: i64,
    /// `None` before its first use.
    pub last_value: Option<i64>,
}
