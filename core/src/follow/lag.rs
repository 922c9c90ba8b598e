//! How long apply has been behind, and whether it is falling further back or waiting for a lock.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;
use super::{Barrier, Position};
use crate::model::Lsn;

/// Apply counts as caught up while it is no further behind than this.
const TOLERATED_LAG: Duration = Duration::from_secs(2);
const LAGGING_AFTER: Duration = Duration::from_secs(60);
const BLOCKED_AFTER: Duration = Duration::from_secs(30);
/// Our own steps wait for a lock in short turns, and apply may restart between them.
const LONGEST_BREAK: Duration = Duration::from_secs(12);
/// A mark is made each time that the lag has grown by one part in this many, so that their number stays small.
const PRECISION: u32 = 100;

/// Only this server's clock is used, so the publisher's may differ.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lag {
    /// The points of the publisher's log that apply has yet to pass, oldest first.
    marks: VecDeque<Barrier>,
    /// The lag over the last minute, if apply has been behind all that time.
    history: VecDeque<(Moment, Duration)>,
    pub now: Duration,
    pub is_caught_up: bool,
}

impl Lag {
    pub fn observe(&mut self, now: &Position, is_enabled: bool) {
        if self.marks.back().is_none_or(|last| now.at - last.set_at >= self.now / PRECISION) {
            self.marks.push_back(Barrier::new(now));
        }
        while let Some(passed) = self.marks.pop_front_if(|oldest| oldest.is_passed(now)) {
            self.is_caught_up |= now.at - passed.set_at <= TOLERATED_LAG;
        }
        self.now = self.marks.front().map_or(Duration::ZERO, |oldest| now.at - oldest.set_at);
        self.is_caught_up &= self.now <= TOLERATED_LAG;
        if self.now <= TOLERATED_LAG || !is_enabled {
            return self.history.clear();
        }
        self.history.push_back((now.at, self.now));
        while self.history.get(1).is_some_and(|(at, _)| now.at - *at >= LAGGING_AFTER) {
            self.history.pop_front();
        }
    }

    pub fn has_grown_for_long(&self) -> bool {
        let ends = self.history.front().zip(self.history.back());
        ends.is_some_and(|((then, earlier), (at, lag))| *at - *then >= LAGGING_AFTER && *lag > *earlier + TOLERATED_LAG)
    }
}

/// A wait for a lock, as far as it shows from one round to the next.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LockWait(Option<Waiting>);

#[derive(Debug, Serialize, Deserialize)]
struct Waiting {
    applied: Lsn,
    holder: i32,
    since: Moment,
    last_seen: Moment,
}

impl LockWait {
    /// `holder` is the process that apply waits for at this moment, or zero for a prepared transaction.
    pub fn observe(&mut self, now: &Position, holder: Option<i32>) {
        let (applied, at) = (now.applied(), now.at);
        let earlier = self.0.take().filter(|it| it.applied == applied && at - it.last_seen < LONGEST_BREAK);
        self.0 = match holder {
            Some(holder) => Some(Waiting { applied, holder, since: earlier.map_or(at, |it| it.since), last_seen: at }),
            None => earlier,
        };
    }

    /// How long apply has been seen to wait.
    pub fn duration(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |it| it.last_seen - it.since)
    }

    /// Who has held up apply for too long.
    pub fn holder(&self) -> Option<i32> {
        self.0.as_ref().filter(|_| self.duration() >= BLOCKED_AFTER).map(|it| it.holder)
    }
}

#[cfg(test)]
mod tests {
    use super::super::position::tests::position;
    use super::*;

    /// The publisher writes 100 bytes a second. `applied` gives how far apply is after each second.
    fn after(seconds: u64, applied: impl Fn(u64) -> Lsn) -> Lag {
        let (start, mut lag) = (Moment::now(), Lag::default());
        for second in 0..=seconds {
            let at = start + Duration::from_secs(second);
            lag.observe(&position(at, second * 100, second * 100, applied(second)), true);
        }
        lag
    }

    #[test]
    fn only_a_lag_that_has_grown_for_a_minute_counts() {
        let half_speed = |second| second * 50;
        assert!(!after(60, half_speed).has_grown_for_long());
        assert!(after(70, half_speed).has_grown_for_long());
        assert_eq!(after(70, half_speed).now, Duration::from_secs(34));
        assert!(!after(200, |second| second.saturating_sub(20) * 100).has_grown_for_long());
        assert_eq!(after(200, |second| second * 100).now, Duration::ZERO);
    }

    #[test]
    fn a_short_lag_is_tolerated_once_apply_has_been_seen_to_keep_up() {
        assert!(after(9, |second| second.saturating_sub(2) * 100).is_caught_up);
        assert!(!after(9, |second| second.min(5) * 100).is_caught_up);
        let mut lag = Lag::default();
        lag.observe(&position(Moment::now(), 200, 200, 100), true);
        assert!(!lag.is_caught_up);
    }

    #[test]
    fn a_stall_of_days_keeps_few_marks() {
        assert!(after(300_000, |_| 0).marks.len() < 1500);
    }

    #[test]
    fn a_wait_counts_across_short_breaks_and_ends_with_progress() {
        let (start, mut wait) = (Moment::now(), LockWait::default());
        let mut observe = |second, applied, holder| {
            wait.observe(&position(start + Duration::from_secs(second), 900, 900, applied), holder);
            wait.holder()
        };
        assert!((0..30).all(|second| observe(second, 5, (second % 5 == 0).then_some(7)).is_none()));
        assert_eq!([observe(30, 5, Some(7)), observe(31, 5, None), observe(32, 6, Some(7))], [Some(7), Some(7), None]);
    }
}
