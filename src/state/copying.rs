//! What filling and `subscribe` store.

use std::collections::HashSet;

use partrep_core::copy::{LoadPlan, Progress, RetryState, UnfinishedSubscribe};
use partrep_core::model::Oid;
use partrep_core::plan::{Backlog, Mapping, Queued, Work};

use super::store::Stored;
use super::{NONE, store};
use crate::pg::{Purpose, lock, relation};

stored_as!(UnfinishedSubscribe: "subscribing", LoadPlan: "load", Progress: "fill progress", RetryState: "fill setback");

/// Changes or removes a subscription's `Progress` or `RetryState`. Both are written under the lock of its report.
pub fn replace<T: Stored>(subscription: Oid, change: impl FnOnce(Option<T>) -> Option<T>) {
    lock::exclusive(Purpose::Report, subscription);
    match change(store::get(subscription, NONE)) {
        Some(value) => store::put(subscription, NONE, &value),
        None => store::remove::<T>(subscription, NONE),
    }
}

/// The entries of the backlog that the filler can do without a person.
pub fn queued_fills(subscription: Oid) -> Vec<Queued> {
    store::all::<Queued>(subscription).into_iter().filter(|it| matches!(it.backlog.work, Work::Fill { .. })).collect()
}

/// The publisher's tables that those entries name.
pub fn unfilled_tables(subscription: Oid) -> HashSet<Oid> {
    queued_fills(subscription).iter().map(|queued| queued.backlog.remote_oid).collect()
}

pub fn local_table(subscription: Oid, backlog: &Backlog) -> Option<Oid> {
    let mapped = store::get::<Mapping>(subscription, backlog.remote_oid).and_then(|mapping| mapping.local);
    mapped.or_else(|| relation::named(&backlog.relation))
}
