//! The rows of `subscription_state`. It connects nowhere.

use std::collections::HashMap;

use partrep_core::diagnose::state::{Filling, Row, Situation};
use partrep_core::follow::{Place, Record, Work};
use partrep_core::model::Oid;

use super::diagnose::local_forest;
use crate::catalog::inspect::health;
use crate::catalog::subscription::Subscription;
use crate::ops::following::Following;
use crate::ops::memory::Queued;
use crate::ops::state;
use crate::pg::relation;

pub fn map_rows<T>(subscription: &Subscription, convert: impl Fn(Row) -> T) -> Vec<T> {
    let registered: HashMap<_, _> = health::registered(subscription.oid).into_iter().map(|it| (it.table, it)).collect();
    let records: Vec<Record> = state::all(subscription.oid);
    let filling = filling(subscription, &records);
    let in_use = records.iter().filter(|it| it.published && !matches!(it.place, Place::Detached | Place::Kept));
    let members = registered.keys().chain(filling.keys()).copied().chain(in_use.filter_map(|record| record.local));
    let trees = &local_forest(&members.collect::<Vec<_>>());
    let (activity, pools) = (&health::activity(subscription.oid), &health::subscriber_pools());
    Situation { trees, registered, filling, activity, pools }.rows().map(convert).collect()
}

fn filling(subscription: &Subscription, records: &[Record]) -> HashMap<Oid, Filling> {
    let locals: HashMap<_, _> = records.iter().filter_map(|record| Some((record.publisher, record.local?))).collect();
    let followed = Following::of(subscription.oid).is_some();
    let queued = |Queued { backlog, .. }| {
        let table = locals.get(&backlog.publisher).copied().or_else(|| relation::named(&backlog.relation))?;
        let detail = match backlog.work {
            Work::Decide { problem, .. } => problem,
            Work::Fill { .. } if followed => "It waits to be compared with the publisher's.".to_owned(),
            Work::Fill { .. } => "It may lack rows, and waits for a call of partrep.resync().".to_owned(),
        };
        Some((table, Filling { worker: None, rows_copied: None, detail }))
    };
    state::all(subscription.oid).into_iter().filter_map(queued).collect()
}
