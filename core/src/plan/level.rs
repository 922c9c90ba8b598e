//! The matcher: one level of the publisher's tree beside the subscriber's, where both have the same key.

use std::collections::HashMap;
use std::rc::Rc;

use super::{Extent, Layout, Overlay, extent};
use crate::error::{Error, Result};
use crate::model::{Oid, Table};

pub struct Level {
    /// The subscriber's partitioned table.
    pub parent: Rc<Table>,
    /// Its partitions, in the order by which `layout` knows them.
    pub partitions: Vec<Rc<Table>>,
    pub layout: Layout,
    /// The extents of each side's partitions, by OID.
    pub own: HashMap<Oid, Extent>,
    pub published: HashMap<Oid, Extent>,
}

impl Level {
    /// With only the local partitions that bear on the published ones.
    pub fn near(local: &Overlay, parent: Rc<Table>, published: &[&Table]) -> Result<Self> {
        let bounds: Vec<_> = published.iter().filter_map(|table| table.bound.as_ref()).collect();
        let partitions = local.partitions_near(&parent, &bounds)?;
        Self::new(local, parent, partitions, published)
    }

    pub fn whole(local: &Overlay, parent: &Rc<Table>, published: &[&Table]) -> Result<Self> {
        Self::new(local, parent.clone(), local.partitions(parent), published)
    }

    /// Fails if the subscriber's key type does not take a published value.
    pub fn new(local: &Overlay, parent: Rc<Table>, partitions: Vec<Rc<Table>>, published: &[&Table]) -> Result<Self> {
        let tables = published.iter().copied().chain(partitions.iter().map(Rc::as_ref));
        let bounds: Option<Vec<_>> = tables.map(|table| table.bound.as_ref()).collect();
        let (key, bounds) =
            parent.key.as_ref().zip(bounds).ok_or_else(|| Error::invalid("a partition has no bound or no key"))?;
        if let Some(misfit) = bounds.iter().find(|bound| !extent::fits(bound, key)) {
            return Err(Error::invalid(format!("bound {misfit} does not fit partition key {key}")));
        }
        let mut extents = extent::extents(key, &bounds, |part, values| local.rank(&parent, part, values))?;
        let own = extents.split_off(published.len());
        Ok(Self {
            layout: Layout::new(&own),
            own: partitions.iter().map(|table| table.oid).zip(own).collect(),
            published: published.iter().map(|table| table.oid).zip(extents).collect(),
            parent,
            partitions,
        })
    }

    /// The local partition with the same bound.
    pub fn twin(&self, local: &Overlay, table: &Table) -> Option<Rc<Table>> {
        let extent = self.published.get(&table.oid);
        self.overlapping(local, table).into_iter().find(|other| self.own.get(&other.oid) == extent)
    }

    /// The local partitions that could not stand beside the published one, its twin among them.
    pub fn overlapping(&self, local: &Overlay, table: &Table) -> Vec<Rc<Table>> {
        let positions = self.published.get(&table.oid).map(|extent| self.layout.overlapping(extent));
        positions.into_iter().flatten().filter_map(|at| self.partition(local, at)).collect()
    }

    pub fn default_partition(&self, local: &Overlay) -> Option<Rc<Table>> {
        self.partition(local, self.layout.default?)
    }

    /// Whether every row of the published partition has a place.
    pub fn covers(&self, table: &Table) -> bool {
        self.published.get(&table.oid).is_some_and(|extent| self.layout.covers(extent))
    }

    /// Whether this one local partition takes every row of the published one.
    pub fn holds(&self, partition: &Table, table: &Table) -> bool {
        self.own.get(&partition.oid).zip(self.published.get(&table.oid)).is_some_and(|(own, extent)| match own {
            Extent::Default => self.layout.overlapping(extent).is_empty() || extent == own,
            own => own.contains(extent),
        })
    }

    /// Whether a bound of the subscriber's own cuts across a published one.
    pub fn has_own_bounds(&self, local: &Overlay, published: &[&Table]) -> bool {
        published.iter().any(|table| {
            let own = |other: &Rc<Table>| local.mapping_of_local(other.oid).is_none();
            self.twin(local, table).is_none() && self.overlapping(local, table).iter().any(own)
        })
    }

    fn partition(&self, local: &Overlay, at: usize) -> Option<Rc<Table>> {
        local.table(self.partitions[at].oid).filter(|table| table.parent == Some(self.parent.oid))
    }
}

/// Where a published partition would stand on the subscriber.
pub(super) struct Site<'s> {
    /// `None` where the subscriber is flat or has another key.
    pub level: Option<&'s Level>,
    /// Whether the subscriber takes over the publisher's partitions here.
    pub mirrored: bool,
    /// Whether some partition here has a twin.
    pub has_twins: bool,
    /// The tree was never followed before, so what is there and registered is taken as right.
    pub first_sight: bool,
}
