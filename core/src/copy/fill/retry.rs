//! When the filler is started again after it left work behind, and when that counts as blocked.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::copy::Phase;
use crate::error::{Error, sqlstate};
use crate::follow::Problem;

const MAX_BACKOFF_AFTER_ERROR: Duration = Duration::from_secs(15);
const MAX_BACKOFF_WHEN_NOT_READY: Duration = Duration::from_secs(3);
/// A run that fails late wastes a whole copy, so the back-off is as long as the run was, up to this.
const MAX_BACKOFF_AFTER_LONG_RUN: Duration = Duration::from_secs(600);

/// Stored as the kind "fill setback" by a filler that leaves work behind. Times are PostgreSQL's timestamps.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryState {
    /// `None` if nothing failed, but some tables were not ready.
    problem: Option<Problem>,
    in_a_row: u32,
    began_at: i64,
    retry_at: i64,
}

impl RetryState {
    /// The back-off doubles with each run in a row that ends the same way.
    pub fn new(earlier: Option<Self>, error: Option<&Error>, began_at: i64, now: i64, poll_interval: Duration) -> Self {
        let earlier = earlier.filter(|earlier| earlier.problem.is_some() == error.is_some());
        let in_a_row = earlier.map_or(0, |earlier| earlier.in_a_row) + 1;
        let run_time = Duration::from_micros(now.abs_diff(began_at)).min(MAX_BACKOFF_AFTER_LONG_RUN);
        let limit = if error.is_some() { MAX_BACKOFF_AFTER_ERROR } else { MAX_BACKOFF_WHEN_NOT_READY };
        let backoff = poll_interval.saturating_mul(1 << in_a_row.min(16)).min(limit).max(run_time);
        Self { problem: error.map(fill_problem), in_a_row, began_at, retry_at: now + backoff.as_micros() as i64 }
    }

    /// Work that was queued after the last run began does not wait for the back-off.
    pub fn is_due(&self, now: i64, last_queued_at: i64) -> bool {
        self.retry_at <= now || self.began_at < last_queued_at
    }

    /// One failure may be chance. A filler that is inserting rows now has got past the earlier ones.
    pub fn blocking_problem(self, phase_now: Option<Phase>) -> Option<Problem> {
        self.problem.filter(|_| self.in_a_row > 1 && phase_now != Some(Phase::Inserting))
    }
}

pub fn fill_problem(error: &Error) -> Problem {
    let advice = match error.is(sqlstate::INSUFFICIENT_PRIVILEGE) {
        true => "On the publisher, GRANT SELECT on the table or its root to the subscription's role.",
        false => "Remove the cause.",
    };
    Problem::from_error(error, &format!("{advice} Filling then goes on by itself."))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    /// The states after some runs that each begin at zero and end at `now`.
    fn runs(failures: &[bool], now: i64) -> Vec<RetryState> {
        let (error, mut states) = (Error::invalid("no"), Vec::new());
        for failed in failures {
            let earlier = states.last().cloned();
            states.push(RetryState::new(earlier, failed.then_some(&error), 0, now, Duration::from_secs(1)));
        }
        states
    }

    #[test]
    fn the_backoff_doubles_up_to_a_limit_and_grows_with_the_run() {
        let states = runs(&[true, true, true, true, false, false], 0);
        assert_eq!(Vec::from_iter(states.iter().map(|state| state.retry_at / SECOND)), [2, 4, 8, 15, 2, 3]);
        assert_eq!(runs(&[true], 100 * SECOND)[0].retry_at, 200 * SECOND);
    }

    #[test]
    fn only_new_work_cuts_the_backoff_short() {
        let state = &runs(&[true], 0)[0];
        assert_eq!(
            [state.is_due(SECOND, 0), state.is_due(SECOND, 1), state.is_due(2 * SECOND, 0)],
            [false, true, true]
        );
    }

    #[test]
    fn the_second_failure_blocks_until_rows_are_inserted() {
        let blocks = |failures, phase| runs(failures, 0).pop().unwrap().blocking_problem(phase).is_some();
        assert!(blocks(&[true, true], None) && blocks(&[true, true], Some(Phase::Comparing)));
        assert!(!blocks(&[false, true], None) && !blocks(&[true, true], Some(Phase::Inserting)));
    }
}
