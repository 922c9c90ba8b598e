//! What is stored of the publisher's columns, indexes, types and sequences as they were last followed.
//!
//! Only a difference from this is a change. So whatever the subscriber has chosen for itself stays.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::error::Error;
use crate::model::{Column, Name, Oid, SequenceDefinition, UserType};

/// Which changes of the schema are carried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Ddl {
    #[default]
    All,
    /// Only what rows need in order to arrive and be equal.
    Rows,
}

impl Ddl {
    pub fn is_all(&self) -> bool {
        *self == Self::All
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedColumn {
    pub published: Column,
    pub is_sent: bool,
    /// The expression of a column that is generated on each server.
    pub generation: Option<String>,
    /// `None` while the subscriber lacks it, and just after it has been added.
    pub own: Option<OwnColumn>,
    pub due: Due,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnColumn {
    pub number: i16,
    /// Its type's OID and modifier, when `has_own_type` was decided.
    pub type_id: (Oid, i32),
    pub has_own_type: bool,
}

impl OwnColumn {
    pub fn new(own: &Column, published: &Column) -> Self {
        let has_own_type = own.type_name != published.type_name;
        Self { number: own.number, type_id: (own.type_id, own.modifier), has_own_type }
    }
}

/// What the local column has yet to take over. Rows need none of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub not_null: bool,
    /// Its default, or its being an identity column.
    pub default: bool,
}

impl FollowedColumn {
    /// For a column that we make.
    pub fn made(published: &Column, is_sent: bool) -> Self {
        let default = published.default_text.is_some() || published.identity.is_some();
        let due = Due { not_null: published.not_null, default };
        Self { published: published.clone(), is_sent, generation: None, own: None, due }
    }

    pub fn own_among<'c>(&self, columns: &'c [Column]) -> Option<&'c Column> {
        let number = self.own?.number;
        columns.iter().find(|column| column.number == number)
    }
}

/// A table's indexes and constraints.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedObjects {
    /// The table's `version` when they were read. `None` has them read again.
    pub version: Option<i64>,
    pub objects: Vec<FollowedObject>,
}

impl FollowedObjects {
    pub fn none() -> Self {
        Self { version: Some(0), objects: Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedObject {
    pub oid: Oid,
    pub name: String,
    pub valid: bool,
    /// The name of the local one that goes when the publisher's does.
    pub own: Option<String>,
    /// Whether it has yet to be made or validated here.
    pub is_due: bool,
    /// The publisher has dropped it and made it again, and apply has yet to pass that. Queued rows may break it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_replaced: bool,
}

/// A type or a sequence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    pub published: SharedObject,
    /// In a step, `None` stands for the one that its task makes.
    pub local: Option<Oid>,
    pub dropped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SharedObject {
    Type(UserType),
    Sequence(SequenceDefinition),
}

impl Shared {
    pub fn new(published: SharedObject, local: Option<Oid>) -> Self {
        Self { published, local, dropped: false }
    }

    /// The publisher's OID and name.
    pub fn identity(&self) -> (Oid, &Name) {
        match &self.published {
            SharedObject::Type(it) => (it.oid, &it.name),
            SharedObject::Sequence(it) => (it.oid, &it.name),
        }
    }
}

/// An index or a constraint of a large table, which a worker of its own makes while apply goes on.
/// A table has one at a time. Its statements are SQL of this server's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    /// The publisher's table, and the local one under the name that the statements have.
    pub remote_oid: Oid,
    pub local: (Oid, Name),
    pub owner: String,
    /// What is being made, as for a sentence.
    pub what: String,
    /// Each of these is a `CREATE INDEX CONCURRENTLY`.
    pub indexes: Vec<String>,
    /// These follow, each a transaction.
    pub transactions: Vec<String>,
    /// Removes what an unfinished build has left.
    pub undo: String,
    pub failure: Option<Error>,
}
