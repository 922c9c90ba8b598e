//! A subscription's diff, with what it remembers, and the two changes that its fixes call for.

use std::time::{Duration, Instant};

use partrep_core::error::{Error, sqlstate};
use partrep_core::finding::Finding;
use partrep_core::follow::{Barrier, OnRemove};
use partrep_core::model::{Kind, Oid, Table};

use super::following::Following;
use super::memory::{self, Queued, Records};
use super::state;
use crate::catalog::inspect::{self, Subscribed};
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::{Local, trees};
use crate::pg::error::raise;
use crate::pg::lock::{self, Purpose};
use crate::pg::{process, settings, subscription};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The worst first. It changes nothing.
pub fn diff(subscription: &Subscription, publisher: &Publisher) -> Vec<Finding> {
    let following = Following::of(subscription.oid);
    let records = memory::records_of_publisher(subscription.oid, &trees::capture(publisher).identity);
    let on_remove = following.as_ref().map_or(OnRemove::Keep, |following| following.on_remove);
    let subscribed = Subscribed {
        subscription,
        followed: following.is_some(),
        memory: &Records::of(records.clone(), subscription.oid, on_remove),
        records: &records,
        backlog: &state::all::<Queued>(subscription.oid).into_iter().map(|queued| queued.backlog).collect::<Vec<_>>(),
    };
    inspect::compare(publisher, &subscription.publications, Some(subscribed))
}

fn writable_table(oid: Oid) -> Table {
    lock::keep_table(oid);
    trees::tables(&Local, &[oid]).pop().filter(|table| table.kind != Kind::Foreign).unwrap_or_else(|| {
        raise(Error::new(sqlstate::WRONG_OBJECT_TYPE, format!("relation with OID {oid} is not a user's table")))
    })
}

/// What a refresh does for one new table, but inside a transaction.
pub fn register(subscription: &Subscription, table: Oid, copy: bool) {
    lock::exclusive(Purpose::Trees, subscription.oid);
    if writable_table(table).registration(subscription.oid).is_none() {
        subscription::register(subscription.oid, table, copy);
    }
}

/// What a refresh does for one table that is no longer published, but only once none of its
/// changes can still be on their way.
pub fn unregister(subscription: &Subscription, table: Oid) {
    let table = writable_table(table);
    let cannot = || Error::new(sqlstate::NOT_IN_PREREQUISITE_STATE, format!("cannot unregister table {}", table.name));
    let Some(registration) = table.registration(subscription.oid) else { return };
    if !registration.is_ready() {
        raise(cannot().detail("It is still being copied.").hint("Use ALTER SUBSCRIPTION ... REFRESH PUBLICATION."));
    }
    let publisher = Publisher::connect(&subscription.address());
    let forest = trees::describe(&publisher, &subscription.publications, &[]);
    let forest = partrep_core::model::Forest::new(forest).unwrap_or_else(|error| raise(error));
    if forest.tables().iter().any(|published| published.name == table.name && forest.is_target(published)) {
        raise(cannot().detail("It is published, so its changes would be skipped."));
    }
    let mut barrier = Barrier::new(&publisher.position(subscription));
    let deadline = Instant::now() + settings::publisher_timeout();
    while !barrier.is_passed(&publisher.position(subscription)) {
        if !subscription.enabled || Instant::now() > deadline {
            raise(
                cannot().detail("Its last changes may not have been applied.").hint("Let the subscription catch up."),
            );
        }
        process::pause(POLL_INTERVAL);
    }
    lock::exclusive(Purpose::Trees, subscription.oid);
    subscription::unregister(subscription.oid, table.oid);
}
