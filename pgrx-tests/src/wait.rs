//! Polling with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// Generous, because only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` gives `Ok`. Its `Err` says what it saw instead, for the failure message.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    wait_within(DEADLINE, what, probe)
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
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
    }
}
