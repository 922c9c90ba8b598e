//! Tables and values as pgoutput sends them. `wire::pgoutput` parses the messages.

use serde::{Deserialize, Serialize};

use super::{Identity, Name, Oid};

/// In a frame, the tag, two positions and a time come before each message of the output plugin.
pub const HEADER: usize = 25;

/// One value of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Datum<'a> {
    Null,
    /// A TOAST value that the update left alone.
    Unchanged,
    Text(&'a [u8]),
}

/// A table as a Relation message announces it, with the columns that are sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relation {
    pub oid: Oid,
    pub name: Name,
    pub identity: Identity,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
    pub type_id: Oid,
    pub modifier: i32,
}
