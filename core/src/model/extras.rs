//! What only a diff needs of a server, beside its trees.

use serde::{Deserialize, Serialize};

use super::{Name, Oid};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub sequences: Vec<Sequence>,
    /// `None` where the server has no such tables, or they cannot be read.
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

/// T-SQL partitioning, which Babelfish keeps in tables that do not replicate.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Babelfish {
    pub functions: Vec<PartitionFunction>,
    pub schemes: Vec<PartitionScheme>,
    pub uses: Vec<SchemeUse>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionFunction {
    pub name: String,
    pub parameter_type: String,
    pub range_right: bool,
    pub values: Vec<Option<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionScheme {
    pub name: String,
    pub function: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemeUse {
    pub scheme: String,
    pub table: Name,
}
