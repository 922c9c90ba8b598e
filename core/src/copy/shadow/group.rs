//! Some of the publisher's leaves, and the local tables that hold their rows.

use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;

use super::row::RowKey;
use crate::model::{Actions, Name, Oid, Table, types};
use crate::plan::Cutoff;

/// A column's type on each server.
#[derive(Debug, Clone, Default)]
pub struct ColumnTypes {
    pub published: String,
    pub own: String,
}

impl ColumnTypes {
    pub fn has_one_binary_form(&self) -> bool {
        self.published == self.own && types::is_portable(&self.own)
    }
}

/// What is compared as one. It has one leaf on each side, unless the two servers partition differently.
#[derive(Debug, Clone, Default)]
pub struct LeafGroup {
    /// The publisher's table that the changes are sent as. Apply writes them to `local_target`.
    pub target: Oid,
    pub local_target: Rc<Table>,
    /// The publisher's leaves.
    pub sources: Vec<Oid>,
    /// Whether `sources` are all the publisher's leaves that have rows in `leaves`. Only then can a row be called extra.
    pub whole: bool,
    /// The local table that rows are inserted into. They land in `leaves`.
    pub local: Rc<Table>,
    pub leaves: Vec<Rc<Table>>,
    /// `local`, then its ancestors.
    pub lineage: Vec<Rc<Table>>,
    /// Whether the rows of a leaf that the publisher adds could land here.
    pub takes_new_leaves: bool,
    /// The tables under `local_target`, if a new partition there could take rows away from `leaves`.
    pub local_tree: Option<Rc<BTreeSet<Oid>>>,
    pub columns: Vec<String>,
    pub types: Vec<ColumnTypes>,
    /// The columns that are not sent, and that a row keeps when it is repaired.
    pub own_columns: Vec<String>,
    /// Whether its rows are fetched under the publisher's own settings, as apply gets them, and not under pinned ones.
    pub has_publishers_settings: bool,
    pub key: RowKey,
    /// The actions that are published for every source.
    pub actions: Actions,
    /// The row filters for inserts. They are the publisher's SQL, and run only there.
    pub filters: Vec<String>,
    /// With the place of its column. Rows below it count on neither server.
    pub cutoff: Option<(usize, Cutoff)>,
    /// Why extra rows are expected here, if they are.
    pub archive: Option<&'static str>,
    /// Whether they are expected only because the subscriber has partitions that the publisher lacks.
    pub has_own_partitions: bool,
    pub has_other_writers: bool,
    pub is_registered: bool,
    /// The local root that the publisher has this leaf under, if it is not attached to that here.
    pub outside_of: Option<Name>,
}

impl LeafGroup {
    /// A local leaf that the publisher lacks.
    pub(super) fn local_only(target: Oid, local_target: &Rc<Table>, leaf: &Rc<Table>) -> Self {
        Self {
            target,
            local_target: local_target.clone(),
            whole: true,
            local: leaf.clone(),
            leaves: vec![leaf.clone()],
            lineage: vec![leaf.clone(), local_target.clone()],
            takes_new_leaves: true,
            actions: Actions::ALL,
            archive: Some("the publisher has no such partition"),

            is_registered: true,
            ..Self::default()
        }
    }

    /// Whether it has several leaves on either side.
    pub fn is_pooled(&self) -> bool {
        self.sources.len() > 1 || self.local.is_partitioned() && !self.leaves.is_empty()
    }

    /// Whether the publisher's text for this column can differ from what this server prints for the same row.
    pub fn converts(&self, ColumnTypes { published, own }: &ColumnTypes) -> bool {
        published != own || self.has_publishers_settings && types::depends_on_settings(published)
    }

    /// Whether what apply writes depends on how the publisher prints a value, as when an instant becomes a date.
    pub fn needs_publishers_settings(&self) -> bool {
        self.types.iter().any(|it| it.published != it.own && types::depends_on_settings(&it.published))
    }

    /// Leaves out the expired rows in SQL, on either server. With another type there, they are left out once converted.
    pub fn unexpired(&self) -> Option<String> {
        let (at, cutoff) = self.cutoff.as_ref()?;
        self.types.get(*at).filter(|it| it.published == it.own).map(|_| cutoff.condition())
    }

    /// Narrows the group to some of its sources.
    pub fn keep_sources(&mut self, wanted: &BTreeSet<Oid>) {
        self.whole &= self.sources.iter().all(|source| wanted.contains(source));
        self.sources.retain(|source| wanted.contains(source));
    }

    /// The columns of each local unique index whose values are all sent.
    pub fn unique_indexes(&self) -> Vec<Vec<usize>> {
        let indexes = self.leaves.iter().flat_map(|leaf| &leaf.unique_indexes);
        indexes.filter_map(|index| positions(&self.columns, &index.columns)).sorted().dedup().collect()
    }
}

pub(super) fn positions(columns: &[String], names: &[String]) -> Option<Vec<usize>> {
    names.iter().map(|name| columns.iter().position(|own| own == name)).sorted().dedup().collect()
}
