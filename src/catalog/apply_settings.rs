//! The settings under which a subscription's apply worker reads dates and times, and runs defaults and triggers.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use partrep_core::model::Oid;

use super::{Local, values};
use crate::pg::{role, settings, spi};

const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// `TimeZone`, `DateStyle` and `IntervalStyle`.
type Values = [String; 3];

thread_local! {
    static LAST_READ: RefCell<Option<(Oid, Instant, Values)>> = const { RefCell::new(None) };
}

fn of(owner: Oid) -> Values {
    let recent = LAST_READ.take().filter(|(role, at, _)| *role == owner && at.elapsed() < READ_AGAIN_AFTER);
    let read = || {
        // Only then does pg_settings say where this session's defaults come from.
        spi::query(
            "SELECT set_config(name, NULL, true) FROM unnest('{TimeZone,DateStyle,IntervalStyle}'::text[]) name",
            &[],
        );
        values(&Local, include_str!("sql/apply_settings.sql"), &[&owner]).pop().unwrap_or_default()
    };
    let known = recent.unwrap_or_else(|| (owner, Instant::now(), role::as_superuser(read)));
    LAST_READ.set(Some(known.clone()));
    known.2
}

/// `owner` is the subscription's.
pub fn with<T>(owner: Oid, body: impl FnOnce() -> T) -> T {
    let [zone, dates, intervals] = of(owner);
    settings::with(&[("TimeZone", &zone), ("DateStyle", &dates), ("IntervalStyle", &intervals)], body)
}

/// For a published bound, which must become the same instant as a row with that value does.
pub fn with_time_zone<T>(owner: Oid, body: impl FnOnce() -> T) -> T {
    settings::with(&[("TimeZone", &of(owner)[0])], body)
}
