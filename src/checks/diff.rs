//! Looking at subscriptions and servers, with what is stored about them.

use partrep_core::follow::OnRemove;
use partrep_core::plan::finding::Finding;

use super::compare::{self, Subscribed};
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::trees;
use crate::state::following::Following;
use crate::state::store;
use crate::state::table_map::{self, Queued, Records};

/// The worst first. It changes nothing.
pub fn diff(subscription: &Subscription, publisher: &Publisher) -> Vec<Finding> {
    let following = Following::of(subscription.oid);
    let records = table_map::records_of_publisher(subscription.oid, &trees::capture(publisher).identity);
    let on_remove = following.as_ref().map_or(OnRemove::Keep, |following| following.on_remove);
    let subscribed = Subscribed {
        subscription,
        followed: following.is_some(),
        memory: &Records::of(records.clone(), subscription.oid, on_remove),
        records: &records,
        backlog: &store::all::<Queued>(subscription.oid).into_iter().map(|queued| queued.backlog).collect::<Vec<_>>(),
    };
    compare::compare(publisher, &subscription.publications, Some(subscribed))
}
