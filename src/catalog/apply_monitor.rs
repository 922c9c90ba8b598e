//! Reads where a subscription's apply worker stands, on both servers.

use std::time::{Duration, Instant};

use partrep_core::follow::{ApplyStatus, LogPosition, Position};
use partrep_core::model::Oid;

use super::{Local, Publisher, Subscription, row};
use crate::pg::{process, role, settings};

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
