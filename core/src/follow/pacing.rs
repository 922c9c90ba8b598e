//! Spaces out the comparisons for doubts that can come back again and again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// They may take one part in this many of the time.
const SHARE: u32 = 20;
/// After a quiet while, so much comparing causes no pause.
const ALLOWANCE: Duration = Duration::from_secs(3);

/// The timestamp until which they wait.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pause(i64);

impl Pause {
    /// After a run that has just ended, and has compared for this long.
    pub fn after(earlier: Option<Self>, now: i64, time: Duration) -> Self {
        let microseconds = |time: Duration| time.as_micros() as i64;
        let rested = now - microseconds(time + ALLOWANCE * SHARE);
        Self(earlier.map_or(rested, |earlier| earlier.0.max(rested)) + microseconds(time * SHARE))
    }

    pub fn is_over(self, now: i64) -> bool {
        self.0 <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_that_always_comes_back_gets_its_share_and_the_allowance() {
        for seconds in [1, 7, 100] {
            let (mut pause, mut now, mut comparing) = (None::<Pause>, 0, 0);
            while now < 20_000 {
                if pause.is_none_or(|pause| pause.is_over(now * 1_000_000)) {
                    (now, comparing) = (now + seconds, comparing + seconds);
                    pause = Some(Pause::after(pause, now * 1_000_000, Duration::from_secs(seconds as u64)));
                } else {
                    now += 1;
                }
            }
            assert!((1_000..=1_003 + seconds).contains(&comparing), "{comparing} seconds in runs of {seconds}");
        }
    }
}
