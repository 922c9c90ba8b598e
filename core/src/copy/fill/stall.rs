//! When a job stops waiting for apply to reach its snapshot.

use std::time::Duration;

use crate::follow::ApplyStatus;
use crate::follow::Moment;

/// How long a worker that is due to start may take to show up.
const START_TIME: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expecting {
    Running,
    /// The launcher should start the worker again within its retry interval.
    Restart,
    /// The same, after we deleted the rows that it failed on. An attempt that began earlier may still fail.
    RestartAfterRepair,
}

pub struct ApplyWait {
    allowed_errors: u64,
    allowed_absence: Duration,
    errors_at_start: Option<u64>,
    last_alive: Moment,
}

impl ApplyWait {
    pub fn new(expecting: Expecting, retry_interval: Duration, now: Moment) -> Self {
        let allowed_absence = START_TIME + retry_interval * if expecting == Expecting::Running { 0 } else { 2 };
        let allowed_errors = u64::from(expecting == Expecting::RestartAfterRepair);
        Self { allowed_errors, allowed_absence, errors_at_start: None, last_alive: now }
    }

    pub fn gives_up(&mut self, &ApplyStatus { pid, errors, .. }: &ApplyStatus, now: Moment) -> bool {
        self.last_alive = if pid.is_some() { now } else { self.last_alive };
        errors.saturating_sub(*self.errors_at_start.get_or_insert(errors)) > self.allowed_errors
            || now - self.last_alive > self.allowed_absence
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of the readings, a second apart, at which the wait ends.
    fn ends_at(expecting: Expecting, readings: &[(u64, bool)]) -> Option<usize> {
        let (start, second) = (Moment::now(), Duration::from_secs(1));
        let mut wait = ApplyWait::new(expecting, second, start);
        let status =
            |(errors, alive): (u64, bool)| ApplyStatus { errors, pid: alive.then_some(1), ..Default::default() };
        (0..).zip(readings).position(|(at, &reading)| wait.gives_up(&status(reading), start + second * at))
    }

    #[test]
    fn only_new_errors_end_the_wait_and_a_repair_allows_one() {
        let readings = [(7, true), (7, true), (8, true), (9, true)];
        assert_eq!(ends_at(Expecting::Restart, &readings), Some(2));
        assert_eq!(ends_at(Expecting::RestartAfterRepair, &readings), Some(3));
    }

    #[test]
    fn a_restart_gets_two_retry_intervals() {
        assert_eq!(ends_at(Expecting::Running, &[(0, false); 5]), Some(1));
        assert_eq!(ends_at(Expecting::Restart, &[(0, false); 5]), Some(3));
    }
}
