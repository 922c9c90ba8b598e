//! Doubts the tables that have been out of the publications since they were last looked at.

use partrep_core::follow::Memberships;
use partrep_core::plan::{Doubt, Mapping};

use crate::catalog::{Publisher, Subscription, rows, to_json};
use crate::pg::{Purpose, lock, relation};
use crate::state::{Following, NONE, doubts, store, table_map};

pub fn check(subscription: &Subscription, publisher: &Publisher) {
    let oid = subscription.oid;
    let now =
        rows(publisher, include_str!("../../catalog/sql/memberships.sql"), &[&to_json(&subscription.publications)]);
    let stored = store::get::<Memberships>(oid, NONE).unwrap_or_default();
    let (renewed, doubted) = stored.renewed(now, |name| relation::named(name).is_some());
    if renewed == stored {
        return;
    }
    lock::exclusive(Purpose::Trees, oid);
    // Any other table is not being written to.
    let is_received = |doubt: &Doubt| {
        store::get::<Mapping>(oid, doubt.remote_oid).is_some()
            || relation::named(&doubt.relation).is_some_and(|local| subscription.is_registered(local))
    };
    if Following::of(oid).is_some() && table_map::is_of_publisher(oid, &publisher.identity()) {
        doubted.into_iter().filter(is_received).for_each(|doubt| doubts::record(oid, doubt));
        store::put(oid, NONE, &renewed);
    }
}
