//! A subscription's doubts, and the tables that a person has allowed to differ.

use partrep_core::follow::Memberships;
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Cause, Doubt, Mapping, Queued};
use serde::{Deserialize, Serialize};

use super::store::Stored;
use super::{NONE, copying, store};
use crate::pg::{relation, xact};

/// Comparisons for a doubt that can keep coming back may take one part in this many of the time.
const COMPARING_SHARE: i64 = 20;

/// Doubts that one transaction of apply has raised. Each writes a row of its own, and so waits for no other.
#[derive(Serialize, Deserialize)]
pub struct Raised {
    key: Oid,
    doubts: Vec<Queued>,
}

/// This local table may differ.
#[derive(Serialize, Deserialize)]
struct Accepted(Oid);

/// The time until which such comparisons wait.
#[derive(Serialize, Deserialize)]
struct Pause(i64);

stored_as!(Queued: "backlog", Raised: "raised doubts", Accepted: "accepted", Pause: "comparing pause", Memberships: "memberships");

/// What outlasts `unfollow`.
pub const KINDS: [&str; 4] = [Memberships::KIND, Queued::KIND, Raised::KIND, Accepted::KIND];

pub fn local_table(subscription: Oid, doubt: &Doubt) -> Option<Oid> {
    let mapped = store::get::<Mapping>(subscription, doubt.remote_oid).and_then(|mapping| mapping.local);
    mapped.or_else(|| relation::named(&doubt.relation))
}

/// A table that may differ is still filled.
fn is_excused(subscription: Oid, doubt: &Doubt) -> bool {
    let is_accepted = |local| store::get::<Accepted>(subscription, local).is_some();
    !doubt.work.is_fill() && local_table(subscription, doubt).is_some_and(is_accepted)
}

/// Under the lock of the trees.
pub fn record(subscription: Oid, doubt: Doubt) {
    merge(subscription, Queued::new(doubt, xact::now()));
}

fn merge(subscription: Oid, queued: Queued) {
    let key = queued.doubt.remote_oid;
    if !is_excused(subscription, &queued.doubt) {
        let merged = match store::get::<Queued>(subscription, key) {
            Some(earlier) => earlier.merged_with(queued.doubt, xact::now()),
            None => queued,
        };
        store::put(subscription, key, &merged);
    }
}

/// For apply, which may hold no lock that a later transaction of its own could wait for.
pub fn raise(subscription: Oid, doubts: impl IntoIterator<Item = Doubt>) {
    let is_news = |doubt: &Doubt| !is_excused(subscription, doubt);
    let new = Vec::from_iter(doubts.into_iter().filter(is_news).map(|doubt| Queued::new(doubt, xact::now())));
    if !new.is_empty() {
        let key = xact::id();
        let earlier = store::get::<Raised>(subscription, key).map(|it| it.doubts).unwrap_or_default();
        store::put(subscription, key, &Raised { key, doubts: [earlier, new].concat() });
    }
}

pub fn raised(subscription: Oid) -> Vec<Queued> {
    store::all::<Raised>(subscription).into_iter().flat_map(|it| it.doubts).collect()
}

/// Under the lock of the trees.
pub fn record_raised(subscription: Oid) {
    for Raised { key, doubts } in store::all(subscription) {
        store::remove::<Raised>(subscription, key);
        doubts.into_iter().for_each(|queued| merge(subscription, queued));
    }
}

pub fn all(subscription: Oid) -> Vec<Queued> {
    [store::all(subscription), raised(subscription)].concat()
}

/// When following begins again. Leaves may have been truncated or removed meanwhile.
pub fn doubt_all(subscription: Oid) {
    let earlier = store::get::<Memberships>(subscription, NONE).unwrap_or_default();
    for (oid, name) in earlier.tables().filter(|(_, name)| relation::named(name).is_some()) {
        record(subscription, Doubt::new(oid, name, Cause::Unfollowed));
    }
}

pub fn rename(subscription: Oid, remote_oid: Oid, name: &Name) {
    if let Some(queued) = store::get::<Queued>(subscription, remote_oid).filter(|it| it.doubt.relation != *name) {
        let renamed = queued.doubt.clone().renamed(name);
        store::put(subscription, remote_oid, &queued.with_doubt(renamed));
    }
}

/// Replaces a doubt with what its work has left, unless it has arisen anew.
pub fn settle(subscription: Oid, queued: &Queued, left: &[Doubt]) {
    if store::get::<Queued>(subscription, queued.doubt.remote_oid).as_ref() == Some(queued) {
        store::remove::<Queued>(subscription, queued.doubt.remote_oid);
        left.iter().for_each(|doubt| merge(subscription, queued.clone().with_doubt(doubt.clone())));
    }
}

pub fn is_paced(queued: &Queued) -> bool {
    queued.doubt.cause == Cause::RowNotFound
}

/// Those that the filler is to work on now.
pub fn due(subscription: Oid) -> Vec<Queued> {
    let is_paused = || store::get::<Pause>(subscription, NONE).is_some_and(|Pause(end)| xact::now() < end);
    let is_due = |queued: &Queued| !queued.doubt.work.needs_a_person() && !(is_paced(queued) && is_paused());
    store::all(subscription).into_iter().filter(is_due).collect()
}

pub fn pause_comparisons(subscription: Oid, began_at: i64) {
    copying::replace(subscription, |_| Some(Pause(began_at + (xact::now() - began_at) * COMPARING_SHARE)));
}

/// Under the lock of the trees. `tables` are local, and in ascending order.
pub fn accept(subscription: Oid, tables: &[Oid]) {
    record_raised(subscription);
    for Queued { doubt, .. } in store::all(subscription) {
        if local_table(subscription, &doubt).is_some_and(|local| tables.binary_search(&local).is_ok()) {
            store::remove::<Queued>(subscription, doubt.remote_oid);
        }
    }
    tables.iter().for_each(|&table| store::put(subscription, table, &Accepted(table)));
}

pub fn accepted(subscription: Oid) -> Vec<Oid> {
    store::all(subscription).into_iter().map(|Accepted(table)| table).collect()
}

pub fn withdraw_acceptance(subscription: Oid, table: Oid) {
    store::remove::<Accepted>(subscription, table);
}
