//! The shadow copy behind filling, `verify` and `resync`.
//!
//! A [`Unit`] pairs some of the publisher's leaves with the local tables that hold their rows. Its
//! [`Shadow`] starts as a copy of those leaves under a slot's snapshot. Changes from the slot wait
//! in a [`Queue`], and roll the shadow forward to wherever apply stands, so that the two sides can
//! be compared exactly. All of these spill to files.

mod collision;
mod compare;
mod copy;
mod outcome;
mod pairing;

mod queue;
pub mod row;
mod store;
mod tally;
mod unit;

#[cfg(test)]
mod tests;

pub use collision::{Arrivals, Collision};
pub use compare::{Counts, Doomed, LocalRows, Place};
pub use copy::{Shadow, Window};
pub use outcome::{Outcome, Policy};
pub use pairing::{Gap, Pairing};

pub use queue::{Change, Cursor, Kind, Queue};
pub use store::{File, Resources};
pub use unit::Unit;

use crate::error::Error;

/// What the shadow says no longer holds. A new snapshot cures it.
pub fn outdated(why: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not get a steady view of the table").detail(why)
}
