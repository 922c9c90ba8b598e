//! Looking at subscriptions and servers, with what is stored about them.

mod diagnose;
pub mod leaves;
pub mod registration;

pub use diagnose::diagnose;
use partrep_core::finding::Finding;
use partrep_core::follow::OnRemove;

use super::following::Following;
use super::memory::{self, Queued, Records};
use super::state;
use crate::catalog::inspect::{self, Subscribed};
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::trees;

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
