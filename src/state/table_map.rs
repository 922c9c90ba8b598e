//! What a subscription stores about single tables: its mappings and its stand-ins.

use std::collections::HashMap;

use partrep_core::follow::Memberships;
use partrep_core::model::{Lsn, Oid};
use partrep_core::plan::{Build, Cause, Doubt, Mapping, OnRemove, Queued, Shared, TableMap, Work};
use serde::{Deserialize, Serialize};

use super::store::{self, Stored};
use super::{NONE, TreeOptions, doubts};
use crate::pg::settings;

impl Stored for Mapping {
    const KIND: &str = "record";

    fn local(&self) -> Option<Oid> {
        self.local
    }
}

impl Stored for Shared {
    const KIND: &str = "type or sequence";

    fn local(&self) -> Option<Oid> {
        self.local
    }
}

stored_as!(Build: "build", PublisherIdentity: "publisher", NewLeavesInDoubt: "doubt", StandIn: "stand-in");

/// The publisher's database that the mappings' OIDs are from.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct PublisherIdentity(String);

/// The stored mappings as the planner reads them.
pub struct Mappings {
    subscription: Oid,
    on_remove: OnRemove,
    /// By the publisher's OID and by the local one. Without them, each is read when asked for.
    all: Option<(HashMap<Oid, Mapping>, HashMap<Oid, Oid>)>,
}

impl Mappings {
    pub fn on_demand(subscription: Oid, on_remove: OnRemove) -> Self {
        Self { subscription, on_remove, all: None }
    }

    pub fn of(mappings: Vec<Mapping>, subscription: Oid, on_remove: OnRemove) -> Self {
        let by_local = mappings.iter().filter_map(|mapping| Some((mapping.local?, mapping.remote_oid))).collect();
        let by_publisher = mappings.into_iter().map(|mapping| (mapping.remote_oid, mapping)).collect();
        Self { all: Some((by_publisher, by_local)), ..Self::on_demand(subscription, on_remove) }
    }
}

impl TableMap for Mappings {
    fn mapping(&self, publisher: Oid) -> Option<Mapping> {
        match &self.all {
            Some((by_publisher, _)) => by_publisher.get(&publisher).cloned(),
            None => store::get(self.subscription, publisher),
        }
    }

    fn mapping_of_local(&self, local: Oid) -> Option<Mapping> {
        match &self.all {
            Some((_, by_local)) => self.mapping(*by_local.get(&local)?),
            None => store::of_local(self.subscription, local),
        }
    }

    fn partitions_of(&self, parent: Oid) -> Vec<Oid> {
        let all = store::all::<Mapping>(self.subscription).into_iter();
        all.filter(|mapping| mapping.parent == Some(parent)).map(|mapping| mapping.remote_oid).collect()
    }

    fn on_remove(&self, root: Oid) -> OnRemove {
        TreeOptions::of(root).on_remove.unwrap_or(self.on_remove)
    }

    fn may_retain_rows(&self, remote_oid: Oid, local: Oid) -> bool {
        let is_about_them = |Queued { doubt, .. }| doubt.cause == Cause::LeafRemoved || doubt.work.needs_a_person();
        doubts::is_accepted(self.subscription, local)
            || store::get(self.subscription, remote_oid).is_some_and(is_about_them)
    }

    fn shared(&self, remote_oid: Oid) -> Option<Shared> {
        store::get(self.subscription, remote_oid)
    }

    fn shared_of_local(&self, local: Oid) -> Option<Shared> {
        store::of_local(self.subscription, local)
    }

    fn build(&self, remote_oid: Oid) -> Option<Build> {
        store::get(self.subscription, remote_oid)
    }

    fn template(&self, root: Oid) -> Option<Oid> {
        TreeOptions::of(root).template
    }

    fn grows(&self, root: Oid) -> bool {
        TreeOptions::of(root).growth.is_some()
    }

    fn cutoff(&self, root: &partrep_core::model::Table) -> Option<partrep_core::plan::Cutoff> {
        TreeOptions::cutoff(root)
    }

    fn max_leaves(&self) -> usize {
        settings::max_leaves()
    }
}

stored_as!(partrep_core::follow::FollowedPartitioning: "T-SQL partitioning");

/// A local table stands for one of the publisher's at a time.
pub fn remember(subscription: Oid, mapping: &Mapping) {
    let earlier = mapping.local.and_then(|local| store::of_local::<Mapping>(subscription, local));
    if let Some(earlier) = earlier.filter(|earlier| earlier.remote_oid != mapping.remote_oid) {
        store::remove::<Mapping>(subscription, earlier.remote_oid);
        store::remove::<Queued>(subscription, earlier.remote_oid);
    }
    doubts::rename(subscription, mapping.remote_oid, &mapping.name);
    store::put(subscription, mapping.remote_oid, mapping);
}

/// The mappings, unless they are of another database: after an upgrade by dump or a change of
/// publisher, every table would look dropped and made anew.
pub fn mappings_of_publisher(subscription: Oid, identity: &str) -> Vec<Mapping> {
    if is_of_publisher(subscription, identity) { store::all(subscription) } else { Vec::new() }
}

pub fn is_of_publisher(subscription: Oid, identity: &str) -> bool {
    store::get::<PublisherIdentity>(subscription, NONE).is_some_and(|stored| stored.0 == identity)
}

/// Drops the mappings of any other publisher. Work that was due for it is left to a person.
pub fn adopt_publisher(subscription: Oid, name: &str, identity: &str) {
    let identity = PublisherIdentity(identity.to_owned());
    if store::get::<PublisherIdentity>(subscription, NONE).as_ref() == Some(&identity) {
        return;
    }
    for mapping in store::all::<Mapping>(subscription) {
        store::remove::<Mapping>(subscription, mapping.remote_oid);
    }
    for shared in store::all::<Shared>(subscription) {
        store::remove::<Shared>(subscription, shared.identity().0);
    }
    store::all::<Build>(subscription).iter().for_each(|build| store::remove::<Build>(subscription, build.remote_oid));
    store::remove::<Memberships>(subscription, NONE);
    doubts::record_raised(subscription);
    for Queued { doubt, .. } in store::all(subscription) {
        let problem = format!("Table {} was still in doubt when the publisher changed.", doubt.relation);
        let work = Work::accept_or_resync(problem, name, &doubt.relation, false);
        doubts::record(subscription, Doubt { work, ..doubt });
    }
    store::put(subscription, NONE, &identity);
}

/// While this is stored, a new leaf is compared with the publisher's even if it was created in its
/// tree: its first rows may have gone into a table that has left since, or follow an unseen leaf's.
#[derive(Serialize, Deserialize)]
pub struct NewLeavesInDoubt;

pub fn are_new_leaves_in_doubt(subscription: Oid) -> bool {
    store::get::<NewLeavesInDoubt>(subscription, NONE).is_some()
}

pub fn set_new_leaves_in_doubt(subscription: Oid, doubts: bool) {
    if !doubts {
        store::remove::<NewLeavesInDoubt>(subscription, NONE);
    } else if !are_new_leaves_in_doubt(subscription) {
        store::put(subscription, NONE, &NewLeavesInDoubt);
    }
}

/// Takes the rows of a leaf which the publisher no longer has, until apply is past them.
#[derive(Serialize, Deserialize)]
pub struct StandIn {
    pub table: Oid,
    /// The leaf was gone by this point of the publisher's log. It is set once the table has been made.
    pub needed_until: Option<Lsn>,
}

impl StandIn {
    pub fn store(subscription: Oid, table: Oid, needed_until: Option<Lsn>) {
        store::put(subscription, table, &Self { table, needed_until });
    }
}
