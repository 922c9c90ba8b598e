//! Reads where a subscription's apply worker stands, on both servers.

use std::time::{Duration, Instant};

use partrep_core::follow::{ApplyStatus, Barrier, LogPosition, Position};
use partrep_core::model::Oid;

use super::{Local, Publisher, Subscription, row};
use crate::pg::{process, role, settings};

/// How long it is worth waiting for apply, where there is also a way to go on without it.
pub const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub fn status(subscription: Oid) -> ApplyStatus {
    let read = || row(&Local, include_str!("sql/apply_status.sql"), &[&subscription]);
    settings::with(&[("stats_fetch_consistency", "none")], || role::as_superuser(read))
}

pub fn position(publisher: &Publisher, subscription: &Subscription) -> Position {
    let apply = status(subscription.oid);
    let log: LogPosition = row(publisher, include_str!("sql/log_position.sql"), &[&subscription.slot]);
    Position { at: Instant::now(), apply, log }
}

/// Whether apply passes, within `limit`, all that has committed on the publisher by now.
pub fn catches_up(publisher: &Publisher, subscription: &Subscription, limit: Duration) -> bool {
    let mut barrier = Barrier::new(&position(publisher, subscription));
    wait(limit, || barrier.is_passed(&position(publisher, subscription)).then_some(())).is_some()
}

/// Checks until there is an answer, or `limit` has passed.
pub fn wait<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        match check() {
            None if Instant::now() < deadline => process::pause(CHECK_INTERVAL),
            answer => return answer,
        }
    }
}
