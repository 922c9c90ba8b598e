//! The rows of `subscription_state`. It connects nowhere.

use std::collections::HashMap;

use partrep_core::checks::diagnose::state::{Filling, Row, Situation};
use partrep_core::model::Oid;
use partrep_core::plan::{Mapping, Place};

use super::diagnose::local_forest;
use crate::catalog::subscription::Subscription;
use crate::checks::health;
use crate::copy::fill::{self, Progress};
use crate::copy::subscribe::progress as loads;
use crate::state::following::Following;
use crate::state::store;

pub fn map_rows<T>(subscription: &Subscription, convert: impl Fn(Row) -> T) -> Vec<T> {
    let registered: HashMap<_, _> = health::registered(subscription.oid).into_iter().map(|it| (it.table, it)).collect();
    let mappings: Vec<Mapping> = store::all(subscription.oid);
    let filling = filling(subscription);
    let in_use = mappings.iter().filter(|it| it.published && !matches!(it.place, Place::Detached | Place::Kept));
    let members = registered.keys().chain(filling.keys()).copied().chain(in_use.filter_map(|mapping| mapping.local));
    let trees = &local_forest(&members.collect::<Vec<_>>());
    let (activity, pools) = (&health::activity(subscription.oid), &health::subscriber_pools());
    Situation { trees, registered, filling, activity, pools }.rows().map(convert).collect()
}

fn filling(subscription: &Subscription) -> HashMap<Oid, Filling> {
    let followed = Following::of(subscription.oid).is_some();
    let filling = |progress: Progress| {
        let detail = match progress.pid {
            None if !followed => "It may lack rows, and waits for a call of partrep.resync().".to_owned(),
            _ => format!("It is {}.", progress.phase),
        };
        let rows_copied = progress.pid.map(|_| progress.rows_copied.cast_signed());
        (progress.table, Filling { worker: progress.pid, rows_copied, detail })
    };
    let mut loading = loads::leaves(subscription.oid);
    loading.retain(|leaf| leaf.state != loads::DONE);
    // Of several leaves that go into one table, one that is being copied must come last.
    loading.sort_by_key(|leaf| leaf.copy.is_some());
    let loading = loading.into_iter().map(|loads::Leaf { into, state, copy, .. }| {
        let (worker, rows_copied) = (copy.map(|copy| copy.pid), copy.and_then(|copy| copy.rows));
        (into, Filling { worker, rows_copied, detail: format!("partrep.subscribe() is loading it: {state}.") })
    });
    fill::progress(subscription.oid).into_iter().map(filling).chain(loading).collect()
}
