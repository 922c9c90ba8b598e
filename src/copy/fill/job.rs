//! What the tasks of one job share: a snapshot of the publisher, and the stream of its changes.

use std::collections::HashMap;
use std::time::Duration;

use partrep_core::copy::{DeletedKeys, LeafGroup, WrongRows};
use partrep_core::model::{Forest, Lsn, Oid};

use super::apply_position::ApplyPosition;
use super::local;
use super::stream::ChangeStream;
use crate::catalog::{Reader, Subscription};
use crate::pg::Deleted;
use crate::state::{ProgressReporter, history};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Fill,
    Resync,
    DryRun,
    Verify,
}

impl JobKind {
    pub fn repairs(self) -> bool {
        matches!(self, Self::Fill | Self::Resync)
    }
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
    /// How many rows were deleted to free apply, or would be, by the local table of their group.
    pub collisions_deleted: HashMap<Oid, u64>,
    pub deleted_keys: HashMap<Oid, DeletedKeys>,
    /// The time that comparisons have taken, without the attempts that got no lock.
    pub comparing: Duration,
}

impl ShadowJob<'_> {
    pub fn repairs(&self) -> bool {
        self.kind.repairs()
    }

    /// Returns `None` if it got no lock.
    pub fn delete_round(&mut self, group: &LeafGroup, rest: &mut WrongRows) -> Option<Deleted> {
        local::delete_round(self.subscription, group, rest, self.deleted_keys.entry(group.local.oid).or_default())
    }

    pub fn add_history(&self, group: &LeafGroup, summary: String) {
        let action = if self.kind == JobKind::Fill { "fill" } else { "resync" };
        history::add_for(self.subscription, action, &group.local.name, Some(summary));
    }
}
