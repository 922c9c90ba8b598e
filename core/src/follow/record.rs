//! What a subscription remembers of each of the publisher's tables. These are stored as JSON.

use serde::{Deserialize, Serialize};

use crate::model::{Identity, Name, Oid, Table};
use crate::sql::literal;

/// A publisher's table as last followed. Without it a rename would look like a drop, and a
/// re-created leaf would look unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub publisher: Oid,
    /// The local table that stands for it.
    pub local: Option<Oid>,
    pub place: Place,
    /// A local table that bears this name follows the publisher's renames.
    pub name: Name,
    pub parent: Option<Oid>,
    pub attached_by: Option<u32>,
    pub filenode: Oid,
    pub keys: Keys,
    /// The highest column number seen, which tells an added column from a renamed one.
    pub last_column: i16,
    /// Published columns that the subscriber was left to add, whose values the older rows will lack.
    pub missing_columns: Vec<String>,
    /// Whether a publication covered it.
    pub published: bool,
    /// It was taken from the catalogs as lacking no row. Rows of an unseen forerunner, or rows that
    /// were truncated unseen, may still reach it until apply has passed that read.
    pub unchecked: bool,
    /// Whether the publisher has dropped it.
    pub dropped: bool,
    /// Whether the subscriber partitions this level its own way.
    pub own_layout: bool,
    /// The local root that it was detached from, whose `on_remove` still applies.
    pub left_tree: Option<Oid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// Where the publisher has it, with the same bound.
    Mirrored,
    /// Made and registered, to be attached once apply has caught up.
    Staged,
    /// Wherever the subscriber's own layout puts its rows. Such a table is never moved.
    Elsewhere,
    /// Taken out of the tree, after the publisher's.
    Detached,
    /// Left as it was when the publisher's went.
    Kept,
}

/// A leaf's replica identity and primary key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    pub identity: Identity,
    pub identity_columns: Option<Vec<String>>,
    pub primary_key: Option<Vec<String>>,
}

impl Keys {
    pub fn of(table: &Table) -> Self {
        Self {
            identity: table.identity,
            identity_columns: table.identity_index().map(|index| index.columns.clone()),
            primary_key: table.primary_key().map(|index| index.columns.clone()),
        }
    }
}

impl Record {
    pub fn new(table: &Table, local: Option<Oid>, place: Place, published: bool) -> Self {
        Self {
            publisher: table.oid,
            local,
            place,
            name: table.name.clone(),
            parent: table.parent,
            attached_by: table.attached_by,
            filenode: table.filenode,
            keys: Keys::of(table),
            last_column: table.columns.iter().map(|column| column.number).max().unwrap_or(0),
            missing_columns: Vec::new(),
            published,
            unchecked: false,
            dropped: false,
            own_layout: false,
            left_tree: None,
        }
    }

    /// Whether the publisher's table is still where it was when last followed.
    pub fn is_current(&self, table: &Table) -> bool {
        !self.dropped && self.parent == table.parent && self.attached_by == table.attached_by
    }
}

/// Work on a table's rows that the planner leaves to others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// The publisher's table. A partitioned one stands for all its leaves.
    pub publisher: Oid,
    pub relation: Name,
    pub work: Work,
}

impl Backlog {
    /// The same after the table has been renamed.
    pub fn renamed(self, name: &Name) -> Self {
        let (old, new) = (self.relation.to_string(), name.to_string());
        let work = match self.work {
            Work::Decide { problem, fix } => {
                Work::Decide { problem: problem.replace(&old, &new), fix: fix.replace(&literal(&old), &literal(&new)) }
            }
            fill @ Work::Fill { .. } => fill,
        };
        Self { relation: name.clone(), work, ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// The local rows may differ from the publisher's. Rows that the publisher lacks are deleted
    /// only where it is known to have removed them.
    Fill { delete_extra: bool },
    /// Only a person can decide. A `resync` of the table, or `follow` again, clears it.
    Decide { problem: String, fix: String },
}
