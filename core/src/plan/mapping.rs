//! The table map: what a subscription stores about each of the publisher's tables, as JSON.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::followed::{Build, FollowedColumn, FollowedObjects, Shared};
use crate::model::{Bound, Column, Identity, Key, Name, Oid, Table, UniqueIndex, is_default};

/// What is stored for one subscription.
pub trait TableMap {
    fn mapping(&self, remote_oid: Oid) -> Option<Mapping>;

    /// `None` also if the publisher has dropped the table, whose OID it can then use again.
    fn live_mapping(&self, remote_oid: Oid) -> Option<Mapping> {
        self.mapping(remote_oid).filter(|mapping| !mapping.dropped)
    }

    fn mapping_of_local(&self, local: Oid) -> Option<Mapping>;

    /// The publisher's tables that are mapped as partitions of this one. It may read every mapping.
    fn partitions_of(&self, parent: Oid) -> Vec<Oid>;

    fn on_remove(&self, root: Oid) -> OnRemove;

    /// Whether the rows of a removed leaf may still be in this pair of tables, accepted or waiting for a person.
    fn may_retain_rows(&self, _remote_oid: Oid, _local: Oid) -> bool {
        false
    }

    /// The table that `configure` has named as the pattern for new leaves.
    fn template(&self, root: Oid) -> Option<Oid>;

    /// Whether `configure` has the tree make its own leaves.
    fn grows(&self, _root: Oid) -> bool {
        false
    }

    /// If such a tree has rows that have expired.
    fn cutoff(&self, _root: &Table) -> Option<super::Cutoff> {
        None
    }

    /// The most partitions that such a tree may have.
    fn max_leaves(&self) -> usize {
        usize::MAX
    }

    /// A type or a sequence, by the publisher's OID.
    fn shared(&self, _remote_oid: Oid) -> Option<Shared> {
        None
    }
    fn shared_of_local(&self, _local: Oid) -> Option<Shared> {
        None
    }
    fn build(&self, _remote_oid: Oid) -> Option<Build> {
        None
    }

    /// Fills in the key expressions that are stored. Returns the tables that still lack theirs.
    fn add_key_expressions(&self, tables: &mut [Table]) -> Vec<Oid> {
        let still_lacks = |table: &mut Table| {
            let key = table.key.as_mut().filter(|key| key.lacks_expressions())?;
            key.expressions = self.live_mapping(table.oid).and_then(|it| it.key?.expressions);
            key.expressions.is_none().then_some(table.oid)
        };
        tables.iter_mut().filter_map(still_lacks).collect()
    }
}

/// What becomes of a local leaf when the publisher's leaves its tree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum OnRemove {
    #[default]
    Detach,
    Mirror,
    Keep,
}

/// A publisher's table as last followed. Without it a rename would look like a drop, and a
/// re-created leaf would look unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    #[serde(rename = "publisher")]
    pub remote_oid: Oid,
    /// The local table that stands for it.
    pub local: Option<Oid>,
    pub place: Place,
    /// A local table that bears this name follows the publisher's renames.
    pub name: Name,
    pub parent: Option<Oid>,
    pub attached_by: Option<u32>,
    pub filenode: Oid,
    pub keys: Keys,
    /// The subscriber has had the published columns up to this number, which tells an added column from a renamed one.
    pub last_column: i16,
    /// Published columns that the subscriber was left to add, whose values the older rows will lack.
    pub missing_columns: Vec<String>,
    /// Whether a publication covered it.
    pub published: bool,
    /// The catalogs showed that it lacks no row. Until apply has passed that read, it may still get
    /// rows of an earlier leaf with the same bound, or rows that were truncated between two reads.
    pub unchecked: bool,
    /// Whether the publisher has dropped it.
    pub dropped: bool,
    /// Whether the subscriber partitions this level its own way.
    pub own_layout: bool,
    /// The local root that it was detached from, whose `on_remove` still applies.
    pub left_tree: Option<Oid>,
    /// Its partition key, which never changes. An event and a lookup by apply leave out its expressions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// Kept where it is not mirrored, since nothing else tells its rows once the publisher has dropped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<Bound>,
    /// Whether we have made the local table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub made: bool,
    /// Those of a root or a plain table, in the order of their numbers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: Vec<FollowedColumn>,
    /// The numbers of the local columns that keep the values of dropped ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_aside: Vec<i16>,
    /// The publisher has rewritten it, and has changed its columns in a way that is yet to be followed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewritten: bool,
    /// How often we have changed its columns here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alterations: u32,
    /// `None` until they are first read. What the subscriber lacks then is a difference, and no change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objects: Option<FollowedObjects>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// Where the publisher has it, with the same bound.
    #[default]
    Mirrored,
    /// Made and registered, to be attached once apply has caught up.
    Staged,
    /// Wherever the subscriber's own layout puts its rows. Such a table is never moved.
    #[serde(rename = "elsewhere")]
    NotMirrored,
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

    /// Puts these in the place of the table's own. An index that stays keeps its name.
    pub fn give_to(&self, table: &mut Table) {
        let index = |columns: &Vec<String>| UniqueIndex {
            primary: self.primary_key.as_ref() == Some(columns),
            identity: self.identity_columns.as_ref() == Some(columns),
            ..table.unique_indexes.iter().find(|it| it.columns == *columns).cloned().unwrap_or_else(|| UniqueIndex {
                inherited: table.parent.is_some(),
                columns: columns.clone(),
                ..UniqueIndex::default()
            })
        };
        table.unique_indexes = self.primary_key.iter().chain(&self.identity_columns).map(index).collect();
        table.identity = self.identity;
    }
}

impl Mapping {
    pub fn new(table: &Table, local: Option<Oid>, place: Place, published: bool) -> Self {
        Self {
            remote_oid: table.oid,
            local,
            place,
            name: table.name.clone(),
            parent: table.parent,
            attached_by: table.attached_by,
            filenode: table.filenode,
            keys: Keys::of(table),
            last_column: table.columns.iter().map(|column| column.number).max().unwrap_or(0),
            published,
            key: table.key.clone(),
            bound: table.bound.clone().filter(|_| place == Place::NotMirrored),
            ..Self::default()
        }
    }

    pub fn column(&self, number: i16) -> Option<&FollowedColumn> {
        self.columns.iter().find(|column| column.published.number == number)
    }

    /// Whether the local column stands for one of the publisher's, or once did.
    pub fn has_local_column(&self, own: &Column) -> bool {
        self.set_aside.contains(&own.number)
            || self.columns.iter().any(|it| it.own.is_some_and(|it| it.number == own.number))
    }

    /// Whether no change of the columns that are followed is waiting.
    pub fn has_columns_of(&self, root: &Table) -> bool {
        let is_same =
            |was: &Column, now: &Column| (was.number, &was.name) == (now.number, &now.name) && was.has_type_of(now);
        !self.rewritten && self.columns.iter().all(|it| root.columns.iter().any(|now| is_same(&it.published, now)))
    }

    pub fn has_due(&self) -> bool {
        self.columns.iter().any(|it| it.due != Default::default())
            || self.objects.iter().flat_map(|it| &it.objects).any(|it| it.is_due)
    }

    /// Whether a plan needs the table's definition.
    pub fn needs_definition(&self, table: &Table, makes_additions: bool) -> bool {
        let is_unread = self.objects.as_ref().map_or(table.version != Some(0), |it| it.version != table.version);
        let lacks_generated = table.columns.iter().any(|it| it.generated && self.column(it.number).is_none());
        is_unread || lacks_generated || makes_additions && self.has_due()
    }

    /// Whether the publisher's table is still where it was when last followed.
    pub fn is_current(&self, table: &Table) -> bool {
        !self.dropped && self.parent == table.parent && self.attached_by == table.attached_by
    }
}
