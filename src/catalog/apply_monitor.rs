//! Reads where a subscription's apply worker stands, on both servers.

use std::time::Duration;

use partrep_core::follow::{ApplyStatus, Barrier, LogPosition, Moment, Position};
use partrep_core::model::Oid;

use super::{Local, Publisher, Subscription, row, values};
use crate::pg::{process, role, settings, spi};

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
    Position { at: Moment::now(), apply, log }
}

/// Whether apply passes, within `limit`, all that has committed on the publisher by now.
pub fn catches_up(publisher: &Publisher, subscription: &Subscription, limit: Duration) -> bool {
    let mut barrier = Barrier::new(&position(publisher, subscription));
    wait(limit, || barrier.is_passed(&position(publisher, subscription)).then_some(())).is_some()
}

/// Checks until there is an answer, or `limit` has passed.
pub fn wait<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Moment::now() + limit;
    loop {
        match check() {
            None if Moment::now() < deadline => process::pause(CHECK_INTERVAL),
            answer => return answer,
        }
    }
}

/// The process that one of the subscription's workers waits for at this moment, or zero for a prepared transaction.
pub fn lock_holder(subscription: Oid) -> Option<i32> {
    values(&Local, include_str!("sql/lock_holder.sql"), &[&subscription]).pop()
}

/// For apply itself: whether an application waits for a table that it or a parallel worker has locked.
pub fn holds_up_others(subscription: Oid, own_worker: Option<i32>) -> bool {
    let own_worker = own_worker.map(i32::unsigned_abs);
    !spi::query(include_str!("sql/holds_up_others.sql"), &[&subscription, &own_worker]).is_empty()
}

/// For apply itself: whether one of its own unfinished transactions has locked a table under these roots.
pub fn waits_for_itself(subscription: Oid, roots: &[Oid]) -> bool {
    !spi::query(include_str!("sql/waits_for_itself.sql"), &[&subscription, &roots]).is_empty()
}
