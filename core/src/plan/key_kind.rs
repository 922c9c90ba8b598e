//! The key of a tree that makes its own leaves, and the value of it below which rows have expired.

use crate::model::{Column, Oid, Strategy, Table};
use crate::sql::{identifier, literal};

pub const DAY: i64 = 86_400_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    List,
    /// With the greatest value.
    Integer(i64),
    Date,
    Timestamp {
        has_zone: bool,
    },
}

impl KeyKind {
    /// The root's key, if leaves can be made for it.
    pub fn of(root: &Table) -> Option<(Self, &Column)> {
        let key = root.key.as_ref().filter(|key| key.parts.len() == 1 && root.parent.is_none())?;
        let column = root.column(key.parts[0].column.as_deref()?)?;
        let kind = match (key.strategy, column.type_name.as_str()) {
            (Strategy::Hash, _) => return None,
            (Strategy::List, _) => Self::List,
            (_, "smallint") => Self::Integer(i16::MAX.into()),
            (_, "integer") => Self::Integer(i32::MAX.into()),
            (_, "bigint") => Self::Integer(i64::MAX),
            (_, "date") => Self::Date,
            (_, name) if name.starts_with("timestamp") && name.ends_with(" time zone") => {
                Self::Timestamp { has_zone: name.ends_with(" with time zone") }
            }
            _ => return None,
        };
        Some((kind, column))
    }

    /// The microseconds in one unit of a key of times.
    pub fn unit(self) -> i64 {
        if self == Self::Date { DAY } else { 1 }
    }
}

/// Where the rows begin that a tree still has to have. A NULL key never expires.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cutoff {
    pub root: Oid,
    pub owner: String,
    pub column: String,
    pub key: KeyKind,
    pub has_precision: bool,
    pub kept_from: i64,
    /// `kept_from`, as its type prints it.
    pub text: String,
}

impl Cutoff {
    pub fn new(root: &Table, kept_from: i64, text: String) -> Option<Self> {
        let (key, column) = KeyKind::of(root)?;
        let (has_precision, column) = (column.type_name.contains('('), column.name.clone());
        Some(Self { root: root.oid, owner: root.owner.clone(), column, key, has_precision, kept_from, text })
    }

    /// The SQL condition for the rows that count.
    pub fn condition(&self) -> String {
        format!("({} < {}) IS NOT TRUE", identifier(&self.column), literal(&self.text))
    }
}
