//! What happened to a partition, which no row shows.

use crate::model::{Bound, Name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Event {
    Attach,
    Detach,
    Drop,
    Truncate,
}

/// A `P` line.
#[derive(Debug)]
pub struct Notice<'a> {
    pub event: Event,
    /// The name that the partition's rows bear while it is attached.
    pub sent_as: &'a Name,
    pub parent: &'a Name,
    pub leaf: &'a Name,
    /// Whether it has partitions of its own.
    pub partitioned: bool,
    /// `None` if the key's type was dropped with the tree.
    pub bound: Option<Bound>,
    /// Of the parent and upward, without the root.
    pub ancestor_bounds: Vec<Option<Bound>>,
}
