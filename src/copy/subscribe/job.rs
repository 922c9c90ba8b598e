//! What is stored while a `subscribe` is unfinished.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use partrep_core::copy::load::Batch;
use partrep_core::model::Oid;
use partrep_core::plan::Work;
use serde::{Deserialize, Serialize};

use crate::catalog::subscription::Subscription;
use crate::pg::error::raise;
use crate::pg::lock::{Purpose, SessionLock};
use crate::pg::{role, spi};
use crate::state::following::{self, Following};
use crate::state::store::{self, NONE, Stored};
use crate::state::table_map::Queued;

/// Stored under no subscription, so that it is still found after DROP SUBSCRIPTION.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    subscription: Oid,
    /// Of the subscription's catalog row.
    version: Option<String>,
    /// The slot's, which lasts as long as the call.
    snapshot: String,
}

impl Stored for Unfinished {
    const KIND: &str = "subscribing";
}

fn version(subscription: Oid) -> Option<String> {
    let sql = "SELECT xmin FROM pg_subscription WHERE oid = $1::oid";
    role::as_superuser(|| spi::query(sql, &[&subscription]).pop())
}

impl Unfinished {
    pub fn store(subscription: Oid, snapshot: &str) {
        store::put(
            NONE,
            subscription,
            &Self { subscription, version: version(subscription), snapshot: snapshot.into() },
        );
    }

    pub fn of(subscription: Oid) -> Option<Self> {
        store::get(NONE, subscription)
    }

    /// Whether apply has certainly never run, so that rows as of the slot's snapshot are still right.
    pub fn is_untouched(&self) -> bool {
        self.version == version(self.subscription) && Following::of(self.subscription).is_none()
    }

    /// Whether rows as of this snapshot may be loaded.
    pub fn is_current(&self, snapshot: &str) -> bool {
        self.snapshot == snapshot && self.is_untouched()
    }

    /// Nobody follows these subscriptions, so nobody else would notice that they were dropped.
    pub fn forget_dropped() {
        for Self { subscription, .. } in store::all(NONE) {
            if Subscription::with_oid(subscription).is_none() {
                following::forget(subscription);
                forget(subscription);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub caller: i32,
    pub snapshot: String,
    pub batches: Vec<Batch>,
}

impl Stored for Job {
    const KIND: &str = "load";
}

impl Job {
    pub fn of(subscription: Oid) -> Option<Self> {
        store::get(subscription, NONE)
    }

    pub fn store(&self, subscription: Oid) {
        store::put(subscription, NONE, self);
    }
}

pub fn forget(subscription: Oid) {
    store::remove::<Job>(subscription, NONE);
    store::remove::<Unfinished>(NONE, subscription);
}

/// The publisher's tables that are yet to be filled.
pub fn queued(subscription: Oid) -> HashSet<Oid> {
    let backlog = store::all::<Queued>(subscription).into_iter().map(|queued| queued.backlog);
    backlog.filter(|entry| matches!(entry.work, Work::Fill { .. })).map(|entry| entry.remote_oid).collect()
}

/// A number to lock, for what has no OID.
pub fn lock_key(what: impl Hash) -> Oid {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish() as Oid
}

/// Keeps a second call for the same subscription out until it is dropped.
pub fn lock_name(name: &str) -> SessionLock {
    SessionLock::try_acquire(Purpose::Subscribing, lock_key(name)).unwrap_or_else(|| {
        let message = format!("subscription \"{name}\" is being copied by another session");
        raise(error!(OBJECT_IN_USE, "{message}").hint("partrep.subscribe_progress shows how far it is."))
    })
}
