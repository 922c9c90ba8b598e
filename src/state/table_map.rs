//! A subscription's records and backlog.

use std::collections::{BTreeMap, HashMap};

use partrep_core::follow::{Backlog, OnRemove, Record, Work};
use partrep_core::model::Oid;
use serde::{Deserialize, Serialize};

use crate::catalog::subscriber::Memory;
use crate::state::store::{self, NONE, Stored};
use crate::state::tree_options::TreeOptions;

impl Stored for Record {
    const KIND: &str = "record";

    fn local(&self) -> Option<Oid> {
        self.local
    }
}

/// A backlog entry and when it was made, so that work which began earlier does not clear it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queued {
    pub backlog: Backlog,
    pub at: i64,
}

impl Stored for Queued {
    const KIND: &str = "backlog";
}

/// The publisher's database that the records' OIDs are from.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Origin(String);

impl Stored for Origin {
    const KIND: &str = "publisher";
}

/// The stored records as the planner reads them.
pub struct Records {
    subscription: Oid,
    on_remove: OnRemove,
    /// By the publisher's OID and by the local one. Without them, each is read when asked for.
    all: Option<(BTreeMap<Oid, Record>, HashMap<Oid, Oid>)>,
}

impl Records {
    pub fn on_demand(subscription: Oid, on_remove: OnRemove) -> Self {
        Self { subscription, on_remove, all: None }
    }

    pub fn of(records: Vec<Record>, subscription: Oid, on_remove: OnRemove) -> Self {
        let by_local = records.iter().filter_map(|record| Some((record.local?, record.publisher))).collect();
        let by_publisher = records.into_iter().map(|record| (record.publisher, record)).collect();
        Self { subscription, on_remove, all: Some((by_publisher, by_local)) }
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Record> {
        self.all.iter().flat_map(|(by_publisher, _)| by_publisher.values())
    }
}

impl Memory for Records {
    fn record(&self, publisher: Oid) -> Option<Record> {
        match &self.all {
            Some((by_publisher, _)) => by_publisher.get(&publisher).cloned(),
            None => store::get(self.subscription, publisher),
        }
    }

    fn record_of_local(&self, local: Oid) -> Option<Record> {
        match &self.all {
            Some((_, by_local)) => self.record(*by_local.get(&local)?),
            None => store::of_local(self.subscription, local),
        }
    }

    fn on_remove(&self, root: Oid) -> OnRemove {
        TreeOptions::of(root).on_remove.unwrap_or(self.on_remove)
    }

    fn template(&self, root: Oid) -> Option<Oid> {
        TreeOptions::of(root).template
    }
}

/// A local table stands for one of the publisher's at a time.
pub fn remember(subscription: Oid, record: &Record) {
    let earlier = record.local.and_then(|local| store::of_local::<Record>(subscription, local));
    if let Some(earlier) = earlier.filter(|earlier| earlier.publisher != record.publisher) {
        store::remove::<Record>(subscription, earlier.publisher);
        store::remove::<Queued>(subscription, earlier.publisher);
    }
    let misnamed =
        store::get::<Queued>(subscription, record.publisher).filter(|queued| queued.backlog.relation != record.name);
    if let Some(Queued { backlog, at }) = misnamed {
        store::put(subscription, record.publisher, &Queued { backlog: backlog.renamed(&record.name), at });
    }
    store::put(subscription, record.publisher, record);
}

/// A decision that is due outranks a fill, since the `resync` that settles it fills too.
pub fn queue(subscription: Oid, mut backlog: Backlog) {
    match (store::get::<Queued>(subscription, backlog.publisher).map(|queued| queued.backlog.work), &mut backlog.work) {
        (Some(earlier @ Work::Decide { .. }), Work::Fill { .. }) => backlog.work = earlier,
        (Some(Work::Fill { delete_extra: earlier }), Work::Fill { delete_extra }) => *delete_extra |= earlier,
        _ => {}
    }
    store::put(subscription, backlog.publisher, &Queued { backlog, at: crate::pg::xact::now() });
}

/// The records, unless they are of another database: after an upgrade by dump or a change of
/// publisher, every table would look dropped and made anew.
pub fn records_of_publisher(subscription: Oid, identity: &str) -> Vec<Record> {
    let same = store::get::<Origin>(subscription, NONE).is_some_and(|origin| origin.0 == identity);
    if same { store::all(subscription) } else { Vec::new() }
}

/// Drops the records of any other publisher. Work that was due for it is left to a person.
pub fn adopt_publisher(subscription: Oid, name: &str, identity: &str) {
    let origin = Origin(identity.to_owned());
    if store::get::<Origin>(subscription, NONE).as_ref() == Some(&origin) {
        return;
    }
    for record in store::all::<Record>(subscription) {
        store::remove::<Record>(subscription, record.publisher);
    }
    for Queued { backlog, .. } in store::all(subscription) {
        let problem = format!("Table {} was not yet filled when the publisher changed.", backlog.relation);
        let fix = partrep_core::sql::call(
            "resync",
            name,
            &format!(", {}", partrep_core::sql::literal(&backlog.relation.to_string())),
        );
        queue(subscription, Backlog { work: Work::Decide { problem, fix }, ..backlog });
    }
    store::put(subscription, NONE, &origin);
}

/// While this is stored, a new leaf is compared with the publisher's even if it was born in its
/// tree: its first rows may have gone into a table that has left since, or follow an unseen leaf's.
#[derive(Serialize, Deserialize)]
struct BirthsInDoubt;

impl Stored for BirthsInDoubt {
    const KIND: &str = "doubt";
}

pub fn are_births_in_doubt(subscription: Oid) -> bool {
    store::get::<BirthsInDoubt>(subscription, NONE).is_some()
}

pub fn doubt_births(subscription: Oid) {
    if !are_births_in_doubt(subscription) {
        store::put(subscription, NONE, &BirthsInDoubt);
    }
}

pub fn trust_births(subscription: Oid) {
    store::remove::<BirthsInDoubt>(subscription, NONE);
}
