//! The rows of `subscription_state`. It connects nowhere.

use std::collections::HashMap;

use partrep_core::checks::diagnose::state::{Row, Situation};

use partrep_core::plan::{Mapping, Place};

use super::diagnose::local_forest;
use crate::catalog::subscription::Subscription;
use crate::checks::health;

use crate::state::following::Following;
use crate::state::{progress, store};

pub fn map_rows<T>(subscription: &Subscription, convert: impl Fn(Row) -> T) -> Vec<T> {
    let registered: HashMap<_, _> = health::registered(subscription.oid).into_iter().map(|it| (it.table, it)).collect();
    let mappings: Vec<Mapping> = store::all(subscription.oid);
    let is_followed = Following::of(subscription.oid).is_some();
    let unfinished = progress::of_unfinished(subscription.oid);
    let filling: HashMap<_, _> = unfinished.iter().map(|it| (it.table, it.describe(is_followed))).collect();
    let in_use = mappings.iter().filter(|it| it.published && !matches!(it.place, Place::Detached | Place::Kept));
    let members = registered.keys().chain(filling.keys()).copied().chain(in_use.filter_map(|mapping| mapping.local));
    let trees = &local_forest(&members.collect::<Vec<_>>());
    let (activity, pools) = (&health::activity(subscription.oid), &health::subscriber_pools());
    Situation { trees, registered, filling, activity, pools }.rows().map(convert).collect()
}
