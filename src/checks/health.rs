//! The facts that `diagnose` and `subscription_state` judge.

use std::collections::HashMap;
use std::time::Duration;

use partrep_core::checks::diagnose::{Activity, LeafRow, PublisherPools, Registered, Situation, Slot, SubscriberPools};
use partrep_core::follow::ApplyStatus;
use partrep_core::model::Oid;
use partrep_core::plan::{Mapping, Place};

use crate::catalog::{self, Local, Server, Subscription, apply_monitor, row, rows, to_json, trees};
use crate::pg::{role, settings, spi};
use crate::state::{Following, Note, progress, store};

/// A worker that fails on a queued transaction does so within about this time of its start.
const WATCH: Duration = Duration::from_millis(500);

/// Statistics are otherwise kept for a whole transaction, and hidden from a subscription's owner.
fn live<T>(read: impl FnOnce() -> T) -> T {
    spi::query("SELECT pg_stat_clear_snapshot()::text", &[]);
    settings::with(&[("stats_fetch_consistency", "none")], || role::as_superuser(read))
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
    let read = || live(|| row::<Activity>(&Local, include_str!("sql/activity.sql"), &[&subscription]));
    let look = || Activity { apply: apply_monitor::status(subscription), ..read() };
    let errors = apply_monitor::status(subscription).errors;
    let settled = || match look() {
        now if now.apply.errors > errors => Some(Activity { apply: ApplyStatus { pid: None, ..now.apply }, ..now }),
        now => (!now.is_in_doubt()).then_some(now),
    };
    apply_monitor::wait(WATCH, settled).unwrap_or_else(look)
}

pub fn is_copy_failing(subscription: Oid) -> bool {
    live(|| row::<Activity>(&Local, include_str!("sql/activity.sql"), &[&subscription])).is_copy_failing()
}

/// For dates and times. `None` for an infinity.
pub fn seconds_from_now(values: &[Option<&str>]) -> Vec<Option<f64>> {
    // A date can lie beyond the last timestamp.
    let sql =
        "SELECT CASE WHEN value ~ '^\\d{4}-' THEN extract(epoch FROM value::timestamptz - now())::text ELSE 'null' END
               FROM json_array_elements_text($1::json) WITH ORDINALITY v(value, place) ORDER BY place";
    catalog::values(&Local, sql, &[&to_json(&values)])
}

/// The rows of `subscription_state`. It connects nowhere.
pub fn leaf_states<T>(subscription: &Subscription, convert: impl Fn(LeafRow) -> T) -> Vec<T> {
    let registered: Vec<Registered> = live(|| rows(&Local, include_str!("sql/registered.sql"), &[&subscription.oid]));
    let registered: HashMap<_, _> = registered.into_iter().map(|it| (it.table, it)).collect();
    let mappings: Vec<Mapping> = store::all(subscription.oid);
    let following = Following::of(subscription.oid);
    let unfinished = progress::of_unfinished(subscription.oid);
    let filling: HashMap<_, _> = unfinished.iter().map(|it| (it.table, it.describe(following.is_some()))).collect();
    let in_use = mappings.iter().filter(|it| it.published && !matches!(it.place, Place::Detached | Place::Kept));
    let members = registered.keys().chain(filling.keys()).copied().chain(in_use.filter_map(|mapping| mapping.local));
    let trees = &trees::local_forest(&members.collect::<Vec<_>>());
    let (activity, pools) = (&activity(subscription.oid), &subscriber_pools());
    let written = following.as_ref().and_then(|_| Note::AppliedRows.read(subscription.oid));
    let slow_paths = Note::SlowTables
        .read(subscription.oid)
        .filter(|_| following.is_some_and(|it| it.applies_fast()))
        .unwrap_or_default();
    Situation { trees, registered, filling, written, slow_paths, activity, pools }.rows().map(convert).collect()
}
