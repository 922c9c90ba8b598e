//! The apply monitor: whether apply is keeping up or failing, and how far it has come for good.

use serde::{Deserialize, Serialize};

use super::Moment;

use super::Position;
use super::position::SlotPosition;
use crate::model::Lsn;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ApplyMonitor {
    errors: Option<u64>,
    /// Where it is stuck, and since when.
    stall: Option<(Lsn, Moment)>,

    slot: Option<SlotPosition>,
    /// Nothing before this is sent again, whichever server crashes. It holds only if all observations
    /// came over one connection, so that no crash lay between them.
    pub durable: Lsn,
}

impl ApplyMonitor {
    /// Returns whether apply has got stuck at a new place.
    pub fn observe(&mut self, now: &Position) -> bool {
        self.observe_slot(now);
        // Errors from before the first look count only if they still keep the worker down.
        let earlier = self.errors.replace(now.apply.errors);
        let failed = earlier.map_or(now.apply.is_down(), |earlier| now.apply.errors > earlier);
        let moved = self.stall.is_none_or(|(place, _)| now.applied() > place);
        if failed && moved {
            self.stall = Some((now.applied(), now.at));
        } else if !failed && now.apply.pid.is_some() && (moved || now.applied() >= now.log.flushed) {
            self.stall = None;
        }
        failed && moved
    }

    /// The slot is saved whenever its restart position moves, with what was confirmed by then.
    fn observe_slot(&mut self, now: &Position) {
        let Some(slot) = now.log.slot else { return };
        let saved = self.slot.replace(slot).filter(|last| last.restart < slot.restart).map_or(0, |last| last.confirmed);
        self.durable = self.durable.max(now.apply.origin).max(slot.restart.min(slot.confirmed)).max(saved);
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn stalled_since(&self) -> Option<Moment> {
        self.stall.map(|(_, since)| since)
    }
}

#[cfg(test)]
mod tests {
    use super::super::position::tests::position;
    use super::*;

    fn behind(at: Moment, applied: Lsn, errors: u64, running: bool) -> Position {
        let mut position = position(at, 200, 200, applied);
        (position.apply.errors, position.apply.pid) = (errors, running.then_some(1));
        position
    }

    #[test]
    fn a_stall_lasts_until_apply_moves() {
        let (start, mut apply) = (Moment::now(), ApplyMonitor::default());
        assert!(!apply.observe(&behind(start, 100, 3, true)));
        assert!(apply.observe(&behind(start, 100, 4, false)));
        assert!(!apply.observe(&behind(start, 100, 5, true)));
        assert!(!apply.observe(&behind(start, 100, 5, true)));
        assert!(apply.is_stalled());
        apply.observe(&behind(start, 150, 5, true));
        assert!(!apply.is_stalled());
    }

    #[test]
    fn a_confirmed_position_lasts_once_the_slot_has_been_saved() {
        let mut apply = ApplyMonitor::default();
        let mut durable = |restart, confirmed| {
            let mut now = position(Moment::now(), 200, 200, 15);
            now.log.slot = Some(SlotPosition { restart, confirmed, active: true });
            apply.observe(&now);
            apply.durable
        };
        assert_eq!([durable(10, 50), durable(10, 60), durable(20, 70)], [15, 15, 60]);
    }
}
