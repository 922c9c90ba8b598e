//! A publication, and the actions that it publishes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Column, Oid};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    pub name: String,
    pub all_tables: bool,
    pub via_root: bool,
    pub actions: Actions,
    /// `publish_generated_columns = stored`
    pub generated_columns: bool,
    pub schemas: BTreeSet<String>,
    /// The tables that it names itself.
    pub tables: BTreeMap<Oid, Member>,
}

impl Publication {
    /// Whether it sends the column of a table for which it has no column list.
    pub fn sends_unlisted(&self, column: &Column) -> bool {
        !column.generated || self.generated_columns && !column.is_virtual
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// As SQL, for people.
    pub row_filter: Option<String>,
    /// The same filter as the text of a node tree, where it was read from this server's caches.
    #[serde(skip)]
    pub filter_tree: Option<String>,
    /// The columns that the filter reads, where a preview has looked.
    #[serde(skip)]
    pub filter_columns: Vec<String>,
    pub columns: Option<Vec<String>>,
}

impl Member {
    pub fn is_filtered(&self) -> bool {
        self.row_filter.is_some() || self.filter_tree.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actions {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    pub truncate: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Action {
    pub const ALL: [Self; 4] = [Self::Insert, Self::Update, Self::Delete, Self::Truncate];
}

impl Actions {
    pub const ALL: Self = Self { insert: true, update: true, delete: true, truncate: true };

    pub fn from_fn(has: impl Fn(Action) -> bool) -> Self {
        let [insert, update, delete, truncate] = Action::ALL.map(has);
        Self { insert, update, delete, truncate }
    }

    pub fn has(self, action: Action) -> bool {
        match action {
            Action::Insert => self.insert,
            Action::Update => self.update,
            Action::Delete => self.delete,
            Action::Truncate => self.truncate,
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Action> {
        Action::ALL.into_iter().filter(move |&action| self.has(action))
    }
}
