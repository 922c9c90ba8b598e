//! The facts that `diagnose` and `subscription_state` judge.

use std::time::Duration;

use partrep_core::checks::diagnose::pools::{PublisherPools, SubscriberPools};
use partrep_core::checks::diagnose::setup::CaptureParts;
use partrep_core::checks::diagnose::slots::Slot;
use partrep_core::checks::diagnose::state::Registered;
use partrep_core::checks::diagnose::subscriptions::Activity;
use partrep_core::checks::diagnose::trees::ExtensionTable;
use partrep_core::follow::ApplyStatus;
use partrep_core::model::Oid;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::catalog::{Local, Server, apply_monitor, oids, row, rows, to_json};
use crate::pg::{role, settings, spi};

/// A worker that fails on a queued transaction does so within about this time of its start.
const WATCH: Duration = Duration::from_millis(500);

/// Statistics are otherwise kept for a whole transaction, and hidden from a subscription's owner.
fn live<T>(read: impl FnOnce() -> T) -> T {
    spi::query("SELECT pg_stat_clear_snapshot()::text", &[]);
    settings::with(&[("stats_fetch_consistency", "none")], || role::as_superuser(read))
}

fn about<T: DeserializeOwned>(subscription: Oid, sql: &str) -> Vec<T> {
    live(|| rows(&Local, sql, &[&subscription]))
}

pub fn subscriber_pools() -> SubscriberPools {
    live(|| row(&Local, include_str!("sql/subscriber_pools.sql"), &[]))
}

pub fn publisher_pools(server: &dyn Server) -> PublisherPools {
    row(server, include_str!("sql/publisher_pools.sql"), &[])
}

pub fn slots(server: &dyn Server) -> Vec<Slot> {
    rows(server, include_str!("sql/slots.sql"), &[])
}

/// A failing worker is restarted, so one that is new is watched for a moment.
pub fn activity(subscription: Oid) -> Activity {
    let read = || about::<Activity>(subscription, include_str!("sql/activity.sql")).pop().unwrap_or_default();
    let look = || Activity { apply: apply_monitor::status(subscription), ..read() };
    let errors = apply_monitor::status(subscription).errors;
    let settled = || match look() {
        now if now.apply.errors > errors => Some(Activity { apply: ApplyStatus { pid: None, ..now.apply }, ..now }),
        now => (!now.is_in_doubt()).then_some(now),
    };
    apply_monitor::wait(WATCH, settled).unwrap_or_else(look)
}

pub fn registered(subscription: Oid) -> Vec<Registered> {
    about(subscription, include_str!("sql/registered.sql"))
}

pub fn capture_parts() -> CaptureParts {
    row(&Local, include_str!("sql/capture_parts.sql"), &[])
}

pub fn extension_tables() -> Vec<ExtensionTable> {
    rows(&Local, include_str!("sql/extension_tables.sql"), &[])
}

pub fn time_ranged_tables() -> Vec<Oid> {
    oids(&Local, include_str!("sql/time_ranged.sql"), &[])
}

/// For dates and times. `None` for an infinity.
pub fn seconds_from_now(values: &[Option<&str>]) -> Vec<Option<f64>> {
    #[derive(Deserialize)]
    struct Row {
        seconds: Option<f64>,
    }
    // A date can lie beyond the last timestamp.
    let sql = "SELECT CASE WHEN value ~ '^\\d{4}-' THEN extract(epoch FROM value::timestamptz - now()) END AS seconds
               FROM json_array_elements_text($1::json) WITH ORDINALITY v(value, place) ORDER BY place";
    rows::<Row>(&Local, sql, &[&to_json(&values)]).into_iter().map(|row| row.seconds).collect()
}
