//! Whether the apply worker is keeping up, or failing on one transaction.

use std::time::{Duration, Instant};

use super::{Barrier, Position};
use crate::model::Lsn;

/// Apply counts as caught up while it is no further behind than this.
const TOLERATED_LAG: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Apply {
    errors: Option<u64>,
    /// Where it is stuck, and since when.
    stall: Option<(Lsn, Instant)>,
    /// The oldest point that it had not passed when last observed.
    ahead: Option<Barrier>,
    caught_up: bool,
}

impl Apply {
    /// `running` is whether an apply worker is alive. Returns whether it has got stuck at a new place.
    pub fn observe(&mut self, errors: u64, running: bool, now: &Position) -> bool {
        let ahead = self.ahead.get_or_insert_with(|| Barrier::new(now));
        let in_time = ahead.age(now) <= TOLERATED_LAG;
        if ahead.is_passed(now) {
            *ahead = Barrier::new(now);
            self.caught_up = in_time || self.caught_up || ahead.is_passed(now);
        } else {
            self.caught_up &= in_time;
        }

        // Errors from before the first look count only if they still keep the worker down.
        let failed = self.errors.map_or(errors > 0 && !running, |earlier| errors > earlier);
        self.errors = Some(errors);
        let moved = self.stall.is_none_or(|(place, _)| now.applied > place);
        if failed && moved {
            self.stall = Some((now.applied, now.at));
        } else if !failed && running && (moved || now.applied >= now.flushed) {
            self.stall = None;
        }
        failed && moved
    }

    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    pub fn errors(&self) -> u64 {
        self.errors.unwrap_or(0)
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn stalled_since(&self) -> Option<Instant> {
        self.stall.map(|(_, since)| since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn behind(at: Instant, applied: Lsn) -> Position {
        Position { at, inserted: 200, flushed: 200, applied }
    }

    #[test]
    fn a_stall_lasts_until_apply_moves() {
        let (start, mut apply) = (Instant::now(), Apply::default());
        assert!(!apply.observe(3, true, &behind(start, 100)));
        assert!(apply.observe(4, false, &behind(start, 100)));
        assert!(!apply.observe(5, true, &behind(start, 100)));
        assert!(!apply.observe(5, true, &behind(start, 100)));
        assert!(apply.is_stalled());
        apply.observe(5, true, &behind(start, 150));
        assert!(!apply.is_stalled());
    }

    #[test]
    fn a_short_lag_is_tolerated() {
        let (start, mut apply) = (Instant::now(), Apply::default());
        apply.observe(0, true, &Position { at: start, inserted: 100, flushed: 100, applied: 100 });
        apply.observe(0, true, &behind(start, 100));
        assert!(apply.is_caught_up());
        apply.observe(0, true, &behind(start + 2 * TOLERATED_LAG, 100));
        assert!(!apply.is_caught_up());
    }
}
