//! Waits until the stream can be joined.
//!
//! Decoding fails for ever on a change that is older than one of the subscription's publications.
//! So every transaction that was open when ours was seen has to end, and the slot has to pass that.

use partrep_core::follow::{Barrier, Position};

use crate::catalog::publisher::LogPosition;

#[derive(Default)]
pub enum Joining {
    #[default]
    NotBegun,
    AwaitingTransactions {
        before: u64,
    },
    AwaitingSlot(Barrier),
}

impl Joining {
    /// `log` must have been read after the publication was seen.
    pub fn is_ready(&mut self, log: &LogPosition, position: &Position) -> bool {
        if let Self::NotBegun = self {
            *self = Self::AwaitingTransactions { before: log.next_transaction };
        }
        if matches!(self, Self::AwaitingTransactions { before } if log.oldest_running >= *before) {
            *self = Self::AwaitingSlot(Barrier::new(position));
        }
        let confirmed = Position { applied: log.slot.map_or(0, |slot| slot.confirmed), ..*position };
        let Self::AwaitingSlot(barrier) = self else { return false };
        barrier.is_passed(&confirmed)
    }
}
