//! What the tasks of one job share: a snapshot of the publisher, and the stream of its changes.

use std::collections::HashMap;

use partrep_core::copy::LeafGroup;
use partrep_core::follow::Source;
use partrep_core::model::{Forest, Lsn, Oid};

use super::apply_position::ApplyPosition;
use super::stream::ChangeStream;
use crate::catalog::{Reader, Subscription};
use crate::state::{Following, ProgressReporter, history};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Fill,
    Resync,
    Verify,
}

pub struct ShadowJob<'a> {
    pub kind: JobKind,
    pub subscription: &'a Subscription,
    pub apply: ApplyPosition,
    pub reader: Reader,
    /// The publisher's trees as of the snapshot.
    pub forest: Forest,
    pub snapshot_at: Lsn,
    pub stream: ChangeStream,
    pub reporter: ProgressReporter,
    /// How many rows were deleted to free apply, by the local table of their group.
    pub collisions_deleted: HashMap<Oid, u64>,
}

impl ShadowJob<'_> {
    pub fn repairs(&self) -> bool {
        self.kind != JobKind::Verify
    }

    pub fn add_history(&self, group: &LeafGroup, summary: String) {
        let action = if self.kind == JobKind::Fill { "fill" } else { "resync" };
        let source = Following::of(self.subscription.oid).map_or(Source::Catalog, |following| following.source);
        history::add(&self.subscription.name, action, &group.local.name, Some(summary), source);
    }
}
