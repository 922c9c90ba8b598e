//! Why a table's rows are left to PostgreSQL, and where our way of applying them would show.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::Oid;

/// One such leaf is enough for all that is sent as its root.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum SlowPath {
    #[strum(to_string = "it is not ready")]
    NotReady,
    #[strum(to_string = "a row trigger fires in apply")]
    Trigger,
    #[strum(to_string = "a default or a check calls a function that may read tables")]
    Function,
    #[strum(to_string = "it has a deferrable or an exclusion constraint")]
    Constraint,
    #[strum(to_string = "it is not stored as an ordinary table is")]
    Storage,
    #[strum(to_string = "row security applies, or apply lacks a right on it")]
    Rights,
}

/// What the catalogs say of the local trees and plain tables, by their roots.
#[derive(Debug, Default, Deserialize)]
pub struct Trees {
    pub slow: FxHashMap<Oid, SlowPath>,
    /// In a publication of this server.
    pub published: Vec<Oid>,
    /// A publication or a slot of this database takes in every table.
    pub are_all_published: bool,
}

impl Trees {
    /// Whether somebody downstream would see merged transactions, or rows in another order.
    pub fn is_published(&self, root: Oid) -> bool {
        self.are_all_published || self.published.binary_search(&root).is_ok()
    }
}
