//! Which subscriptions are followed and how.

use partrep_core::follow::{Source, SourceOption};
use partrep_core::model::Oid;
use partrep_core::plan::{Ddl, Mapping, OnRemove, Place};
use serde::{Deserialize, Serialize};

use super::store::Stored;
use super::table_map::PublisherIdentity;
use super::{NONE, Note, doubts, store};
use crate::catalog::Subscription;
use crate::pg::{Purpose, lock, process, settings, xact};

/// Stored under no subscription, with the subscription's OID as its key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Following {
    pub subscription: Oid,
    pub name: String,
    /// `pg_upgrade` gives subscriptions new OIDs, and the cluster a new identifier.
    pub cluster: u64,
    pub on_remove: OnRemove,
    pub wanted_source: SourceOption,
    pub source: Source,
    /// Whether release 0.1.0 has registered the outbox.
    pub registered_outbox: bool,
    /// When `follow` was last called.
    pub asked_at: i64,
    /// In microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_every: Option<i64>,
    #[serde(default, skip_serializing_if = "Ddl::is_all")]
    pub ddl: Ddl,
    /// `None` leaves it to the setting `partrep.fast_apply`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fast_apply: Option<bool>,
}

stored_as!(Following: "following");

impl Following {
    pub fn new(subscription: &Subscription) -> Self {
        let earlier = Self::outdated(subscription);
        Self {
            subscription: subscription.oid,
            name: subscription.name.clone(),
            cluster: process::system_identifier(),
            on_remove: earlier.as_ref().map(|earlier| earlier.on_remove).unwrap_or_default(),
            wanted_source: earlier.as_ref().map(|earlier| earlier.wanted_source).unwrap_or_default(),
            source: Source::Catalog,
            verify_every: earlier.as_ref().and_then(|earlier| earlier.verify_every),
            ddl: earlier.as_ref().map(|earlier| earlier.ddl).unwrap_or_default(),
            fast_apply: earlier.as_ref().and_then(|earlier| earlier.fast_apply),
            registered_outbox: earlier.is_some_and(|earlier| earlier.registered_outbox),
            asked_at: xact::now(),
        }
    }

    pub fn of(subscription: Oid) -> Option<Self> {
        store::get::<Self>(NONE, subscription).filter(|following| following.cluster == process::system_identifier())
    }

    /// What was stored for this subscription before an upgrade, or before it was made anew.
    pub fn outdated(subscription: &Subscription) -> Option<Self> {
        let is_orphan = |earlier: &Self| {
            earlier.cluster != process::system_identifier() || Subscription::with_oid(earlier.subscription).is_none()
        };
        store::all::<Self>(NONE).into_iter().filter(|earlier| earlier.name == subscription.name).find(is_orphan)
    }

    pub fn applies_fast(&self) -> bool {
        self.fast_apply.unwrap_or_else(settings::fast_apply)
    }

    pub fn store(&self) {
        store::put(NONE, self.subscription, self);
    }

    /// `on_remove` applies only to leaves that are seen from now on, so earlier mappings go. A
    /// staged table would never be attached without its own. Returns the local partitions that were mirrored.
    pub fn begin(&self, subscription: &Subscription) -> Vec<Oid> {
        let mut mirrored = Vec::new();
        let mut note_mirrored = |of| {
            let earlier =
                store::all::<Mapping>(of).into_iter().filter(|it| it.place == Place::Mirrored && it.published);
            mirrored.extend(earlier.filter_map(|mapping| mapping.parent.and(mapping.local)));
        };
        note_mirrored(self.subscription);
        if let Some(earlier) = Self::outdated(subscription) {
            end(earlier.subscription);
            if earlier.subscription != self.subscription {
                note_mirrored(earlier.subscription);
                lasting_kinds().for_each(|kind| store::hand_over(kind, earlier.subscription, self.subscription));
                forget(earlier.subscription);
            }
        }
        for mapping in store::all::<Mapping>(self.subscription) {
            if mapping.place != Place::Staged {
                store::remove::<Mapping>(self.subscription, mapping.remote_oid);
            }
        }
        mirrored
    }
}

/// The doubts, and the publisher whose OIDs they have.
fn lasting_kinds() -> impl Iterator<Item = &'static str> {
    doubts::KINDS.into_iter().chain([PublisherIdentity::KIND])
}

/// For a subscription that has been dropped.
pub fn forget(subscription: Oid) {
    end(subscription);
    store::clear(subscription, &[]);
}

/// Ends following.
pub fn end(subscription: Oid) {
    lock::exclusive(Purpose::Report, subscription);
    store::remove::<Following>(NONE, subscription);
    store::clear(subscription, &Vec::from_iter(lasting_kinds().chain([Mapping::KIND])));
    [Note::ApplyFailure, Note::TableSyncFailure, Note::Handover, Note::SlowTables, Note::SlowUntil]
        .into_iter()
        .for_each(|note| note.remove(subscription));
}
