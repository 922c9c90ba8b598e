//! A subscription's doubts, and the tables that a person has allowed to differ.

use std::collections::HashMap;
use std::time::Duration;

use partrep_core::follow::{Memberships, Pause};
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Cause, Doubt, Mapping, Queued};
use serde::{Deserialize, Serialize};

use super::store::Stored;
use super::{NONE, RanUnwatched, copying, store};
use crate::catalog::{Local, oids};
use crate::pg::{apply, relation, xact};

/// Doubts that one transaction of apply has raised. Each writes a row of its own, and so waits for no other.
#[derive(Serialize, Deserialize)]
pub struct Raised {
    key: Oid,
    doubts: Vec<Queued>,
}

/// This local table may differ.
#[derive(Serialize, Deserialize)]
struct Accepted(Oid);

/// When the latest round of `verify_every` began, and when the last one did that has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Verified {
    pub begun: Option<i64>,
    pub last: Option<i64>,
}

impl Verified {
    pub fn of(subscription: Oid) -> Self {
        store::get(subscription, NONE).unwrap_or_default()
    }
}

stored_as!(Verified: "verified");
stored_as!(Queued: "backlog", Raised: "raised doubts", Accepted: "accepted", Pause: "comparing pause", Memberships: "memberships");

/// What outlasts `unfollow`.
pub const KINDS: [&str; 4] = [Memberships::KIND, Queued::KIND, Raised::KIND, Accepted::KIND];

pub fn local_table(subscription: Oid, doubt: &Doubt) -> Option<Oid> {
    let mapped = store::get::<Mapping>(subscription, doubt.remote_oid).and_then(|mapping| mapping.local);
    mapped.or_else(|| relation::named(&doubt.relation))
}

/// The publisher's tables, by the local tables of their names.
pub fn by_local_table<'a>(tables: impl Iterator<Item = (Oid, &'a Name)>) -> HashMap<Oid, (Oid, &'a Name)> {
    tables.filter_map(|(oid, name)| Some((relation::named(name)?, (oid, name)))).collect()
}

/// A doubt about the publisher's table that a local one, or the nearest above it, stands for or is `named` after.
pub fn about_local(subscription: Oid, table: Oid, named: &HashMap<Oid, (Oid, &Name)>, cause: Cause) -> Option<Doubt> {
    let doubt = |local| match store::of_local::<Mapping>(subscription, local) {
        Some(mapping) if mapping.published => Some(Doubt::new(mapping.remote_oid, &mapping.name, cause)),
        _ => named.get(&local).map(|&(oid, name)| Doubt::new(oid, name, cause)),
    };
    let lineage = "SELECT $1::int8 UNION ALL SELECT relid::int8 FROM pg_partition_ancestors($1::oid)";
    oids(&Local, lineage, &[&table]).into_iter().find_map(doubt)
}

/// A table that may differ is still filled.
pub fn is_excused(subscription: Oid, doubt: &Doubt) -> bool {
    !doubt.work.is_fill() && local_table(subscription, doubt).is_some_and(|local| is_accepted(subscription, local))
}

pub fn is_accepted(subscription: Oid, table: Oid) -> bool {
    store::get::<Accepted>(subscription, table).is_some()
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

/// Has the worker compare every table, since anything may have happened to them.
pub fn doubt_all(subscription: Oid) {
    if let Some(earlier) = store::get::<Memberships>(subscription, NONE) {
        store::put(subscription, NONE, &earlier.unwatched());
    }
}

/// Whether the worker has yet to act on that.
pub fn is_all_in_doubt(subscription: Oid) -> bool {
    store::get::<Memberships>(subscription, NONE).is_none_or(|seen| !seen.is_watched)
        || store::get::<RanUnwatched>(subscription, NONE).is_some() && apply::is_preloaded()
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
        let left = left.iter().filter_map(|doubt| as_of_now(subscription, doubt.clone()));
        left.for_each(|doubt| merge(subscription, queued.clone().with_doubt(doubt)));
    }
}

/// A leaf may have been renamed or removed while its tree was compared, when it had no doubt of its own to change with it.
fn as_of_now(subscription: Oid, doubt: Doubt) -> Option<Doubt> {
    let named = relation::named(&doubt.relation);
    match store::get::<Mapping>(subscription, doubt.remote_oid) {
        Some(mapping) if !mapping.published && mapping.key.is_none() => None,
        Some(mapping) if mapping.local.is_some() && mapping.local != named => Some(doubt.renamed(&mapping.name)),
        _ => (named.is_some() || !doubt.work.needs_a_person()).then_some(doubt),
    }
}

/// Clears what was left to a person about leaves that a comparison, begun at this time, has found equal.
pub fn clear_decisions(subscription: Oid, equal: &[Oid], began_at: i64) {
    let is_settled =
        |it: &Queued| it.doubt.work.needs_a_person() && it.at < began_at && equal.contains(&it.doubt.remote_oid);
    for Queued { doubt, .. } in store::all(subscription).into_iter().filter(is_settled) {
        store::remove::<Queued>(subscription, doubt.remote_oid);
    }
}

pub fn are_comparisons_paused(subscription: Oid) -> bool {
    store::get::<Pause>(subscription, NONE).is_some_and(|pause| !pause.is_over(xact::now()))
}

/// After a run that took this long.
pub fn pause_comparisons(subscription: Oid, time: Duration) {
    copying::replace(subscription, |earlier| Some(Pause::after(earlier, xact::now(), time)));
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
