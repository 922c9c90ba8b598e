//! Some of the publisher's leaves, and the local tables that hold their rows.

use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;

use super::row::RowKey;
use crate::model::{Actions, Name, Oid, Table};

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
    /// The positions of the columns that have another type here.
    pub converted: Vec<usize>,
    pub key: RowKey,
    /// The actions that are published for every source.
    pub actions: Actions,
    /// The row filters for inserts. They are the publisher's SQL, and run only there.
    pub filters: Vec<String>,
    /// Why extra rows are expected here, if they are.
    pub archive: Option<&'static str>,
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
