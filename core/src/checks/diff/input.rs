//! What a diff needs to know of the two servers.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::model::{Bound, Extras, Oid, Table};
use crate::plan::{Doubt, Mapping, Subscriber};

#[derive(Clone, Copy)]
pub struct Subscribed<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub followed: bool,
    pub binary: bool,
    pub two_way: bool,
    /// Its publications that the publisher does not have.
    pub missing_publications: &'a [String],
    pub mappings: &'a [Mapping],
    pub backlog: &'a [Doubt],
}

/// The subscriber: what was read beforehand, and how to ask for more.
pub struct LocalState<'a> {
    pub server: &'a dyn Subscriber,
    pub probe: &'a dyn Probe,
    /// Sorted. Whole trees: those that hold a published name, or a table that the subscription knows.
    pub tables: Vec<Oid>,
    pub extras: Extras,
    /// The role that will run the fixes.
    pub caller: String,
}

/// What a diff asks of the servers, beyond what the planner does.
pub trait Probe {
    /// The SQL condition that a row of the local table meets if it belongs within the bound.
    fn condition(&self, parent: &Table, bound: &Bound) -> Option<String>;

    fn column_rules(&self, tables: &[Oid], column: &str) -> Vec<ColumnRule>;

    /// Each pair is a local table that apply writes to, and the one that its changes are sent for.
    fn denials(&self, writes: &[(Oid, Oid)]) -> Vec<Denial>;

    fn is_enum(&self, type_name: &str) -> bool;

    /// Those of the publisher's leaves that are empty or, with `or_queued`, whose every row is still on its way.
    fn complete_leaves(&self, leaves: &[Oid], or_queued: bool) -> BTreeSet<Oid>;
}

/// What apply lacks on one table.
#[derive(Debug, Clone, Deserialize)]
pub struct Denial {
    pub table: Oid,
    pub target: Oid,
    pub subscription_owner: String,
    /// The role that apply writes as.
    pub role: String,
    pub may_become: bool,
    pub may_use_schema: bool,
    /// Among SELECT, INSERT, UPDATE, DELETE and TRUNCATE.
    pub lacking: Vec<String>,
    pub row_security: bool,
}

/// What one table of a tree says of a column. Partitions need not agree with their root.
#[derive(Debug, Clone, Deserialize)]
pub struct ColumnRule {
    pub table: Oid,
    pub not_null: bool,
    pub has_default: bool,
}
