//! The shadow copy behind filling, `verify` and `resync`.
//!
//! A [`LeafGroup`] pairs some of the publisher's leaves with the local tables that hold their rows. Its [`Shadow`]
//! starts as a copy of those leaves under a slot's snapshot. Changes from the slot wait in a [`ChangeQueue`], and
//! roll the shadow forward to apply's position, so that the two sides can be compared exactly. All spill to files.

mod buffer;
mod collision;
mod compare;
mod copy;
mod group;
mod map;
mod pairing;
mod policy;
mod queue;
pub mod row;
mod wrong;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use buffer::SpillBuffer;
pub use buffer::{File, Resources};
pub use collision::{Collision, PendingChanges};
pub use compare::{LocalRows, Repairs};
pub use copy::{ReplayableKeys, Shadow, outdated};
pub use group::{ColumnTypes, LeafGroup};
pub use pairing::{Grouping, Uncomparable};
pub use policy::{Differences, RepairPolicy, RepairSummary, WorkItem};
pub use queue::{Change, ChangeKind, ChangeQueue, Cursor};
pub use wrong::{DeletedKeys, RowVersion, WrongRow, WrongRows};
