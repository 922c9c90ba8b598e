//! Polling with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// Generous, because only a failing test waits this long.
const DEADLINE_SECONDS: u64 = 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// Many tests at once would otherwise spend the machine on asking. A benchmark needs to know the moment.
const LONGEST_PAUSE: Duration = if cfg!(debug_assertions) { Duration::from_millis(70) } else { SHORTEST_PAUSE };

/// Polls until `probe` gives `Ok`. Its `Err` says what it saw instead, for the failure message.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    wait_within(Duration::from_secs(from_environment("PARTREP_DEADLINE", DEADLINE_SECONDS)), what, probe)
}

#[track_caller]
pub fn wait_within<T>(deadline: Duration, what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > deadline => {
                panic!("waited {deadline:?} for {what}\nlast seen: {seen}")
            }
            Err(_) => thread::sleep((start.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        }
    }
}

/// Reads a number, such as a deadline or a seed, from an environment variable.
pub fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}
