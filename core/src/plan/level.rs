//! One level of the publisher's tree beside the subscriber's, where both have the same key.

use std::collections::HashMap;
use std::rc::Rc;

use super::draft::Draft;
use crate::error::Result;
use crate::model::{Key, Oid, Table};
use crate::plan::extent::{self, Extent, Layout};

pub struct Level {
    /// The subscriber's partitioned table.
    pub parent: Rc<Table>,
    partitions: Vec<(Oid, Extent)>,
    layout: Layout,
    published: HashMap<Oid, Extent>,
}

impl Level {
    /// Fails if the subscriber's key type does not take a published value.
    pub fn new(local: &Draft, parent: Rc<Table>, key: &Key, published: &[&Table]) -> Result<Self> {
        let mut bounds: Vec<_> = published.iter().filter_map(|table| table.bound.as_ref()).collect();
        let mut partitions = local.server.partitions_near(&parent, &bounds)?;
        partitions.retain(|table| table.bound.is_some());
        bounds.extend(partitions.iter().filter_map(|table| table.bound.as_ref()));
        let mut extents = extent::extents(key, &bounds, |part, values| local.server.rank(&parent, part, values))?;
        let own = extents.split_off(published.len());
        Ok(Self {
            parent,
            layout: Layout::new(&own),
            partitions: partitions.iter().map(|table| table.oid).zip(own).collect(),
            published: published.iter().map(|table| table.oid).zip(extents).collect(),
        })
    }

    /// The local partition with the same bound.
    pub fn twin(&self, local: &Draft, table: &Table) -> Option<Rc<Table>> {
        let extent = self.published.get(&table.oid)?;
        let at = self.layout.overlapping(extent).into_iter().find(|&at| self.partitions[at].1 == *extent)?;
        self.partition(local, at)
    }

    /// The twin among them.
    pub fn overlapping(&self, local: &Draft, table: &Table) -> Vec<Rc<Table>> {
        let positions = self.published.get(&table.oid).map(|extent| self.layout.overlapping(extent));
        positions.into_iter().flatten().filter_map(|at| self.partition(local, at)).collect()
    }

    pub fn default_partition(&self, local: &Draft) -> Option<Rc<Table>> {
        self.partition(local, self.layout.default_partition()?)
    }

    pub fn covers(&self, table: &Table) -> bool {
        self.published.get(&table.oid).is_some_and(|extent| self.layout.covers(extent))
    }

    /// Whether this one local partition takes every row of the published one.
    pub fn holds(&self, partition: &Table, table: &Table) -> bool {
        let own = self.partitions.iter().find(|(oid, _)| *oid == partition.oid);
        own.zip(self.published.get(&table.oid)).is_some_and(|((_, own), extent)| match own {
            Extent::Default => self.layout.overlapping(extent).is_empty() || extent == own,
            own => Layout::new(std::slice::from_ref(own)).covers(extent),
        })
    }

    /// Whether a bound of the subscriber's own cuts across a published one.
    pub fn has_own_bounds(&self, local: &Draft, published: &[&Table]) -> bool {
        published.iter().any(|table| {
            let own = |other: &Rc<Table>| local.record_of_local(other.oid).is_none();
            self.twin(local, table).is_none() && self.overlapping(local, table).iter().any(own)
        })
    }

    fn partition(&self, local: &Draft, at: usize) -> Option<Rc<Table>> {
        local.table(self.partitions[at].0).filter(|table| table.parent == Some(self.parent.oid))
    }
}
