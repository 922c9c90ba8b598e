//! What filling and `subscribe` store.

use std::collections::{BTreeSet, HashSet};

use partrep_core::copy::{LoadPlan, Progress, RetryState, UnfinishedSubscribe};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::Queued;

use super::store::Stored;
use super::{NONE, store};
use crate::pg::{Purpose, lock};

stored_as!(UnfinishedSubscribe: "subscribing", LoadPlan: "load", Progress: "fill progress", RetryState: "fill setback");

/// Changes or removes a subscription's `Progress` or `RetryState`. Both are written under the lock of its report.
pub fn replace<T: Stored>(subscription: Oid, change: impl FnOnce(Option<T>) -> Option<T>) {
    lock::exclusive(Purpose::Report, subscription);
    match change(store::get(subscription, NONE)) {
        Some(value) => store::put(subscription, NONE, &value),
        None => store::remove::<T>(subscription, NONE),
    }
}

/// The doubts for which rows are to be copied.
pub fn queued_fills(subscription: Oid) -> Vec<Queued> {
    store::all::<Queued>(subscription).into_iter().filter(|it| it.doubt.work.is_fill()).collect()
}

/// The roots of the trees that those entries are in.
pub fn filling_roots(subscription: Oid, forest: &Forest) -> BTreeSet<Oid> {
    unfilled_tables(subscription).into_iter().filter_map(|oid| Some(forest.root(forest.table(oid)?).oid)).collect()
}

/// The publisher's tables that those entries name.
pub fn unfilled_tables(subscription: Oid) -> HashSet<Oid> {
    queued_fills(subscription).iter().map(|queued| queued.doubt.remote_oid).collect()
}
