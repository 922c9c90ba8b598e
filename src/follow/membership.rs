//! Doubts the tables of which either server's catalogs show that their rows may have changed unsent.

use std::collections::HashMap;

use partrep_core::follow::{LocalFile, Membership, Memberships};
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Cause, Doubt, Mapping, Place};

use crate::catalog::{Local, Publisher, Server, Subscription, rows, to_json, values};
use crate::pg::{Purpose, lock, relation, role};
use crate::state::{Following, NONE, doubts, store, table_map};

fn columns(server: &dyn Server, tables: &[Oid]) -> HashMap<Oid, Vec<i32>> {
    values(server, include_str!("../catalog/sql/column_versions.sql"), &[&tables]).into_iter().collect()
}

fn read(subscription: &Subscription, publisher: &Publisher) -> (Vec<Membership>, Vec<LocalFile>) {
    let (oid, publications) = (subscription.oid, to_json(&subscription.publications));
    let mut tables: Vec<Membership> = rows(publisher, include_str!("../catalog/sql/memberships.sql"), &[&publications]);
    let mappings = Vec::from_iter(tables.iter().map(|table| store::get::<Mapping>(oid, table.oid)));
    // Any other table is not being written to.
    let receiver = |(table, mapping): (&Membership, &Option<Mapping>)| match mapping {
        Some(mapping) => Some(mapping.local.unwrap_or(NONE)),
        None => relation::named(&table.name).filter(|&local| subscription.is_registered(local)),
    };
    let receivers = Vec::from_iter(tables.iter().zip(&mappings).map(receiver));
    let published = Vec::from_iter(tables.iter().map(|table| table.oid));
    let mut theirs = columns(publisher, &published);
    let mut labels: HashMap<Oid, Vec<i32>> =
        values(publisher, include_str!("../catalog/sql/label_versions.sql"), &[&published]).into_iter().collect();
    let ours = columns(&Local, &Vec::from_iter(receivers.iter().flatten().copied()));
    for ((table, local), mapping) in tables.iter_mut().zip(receivers).zip(mappings) {
        table.columns = theirs.remove(&table.oid).unwrap_or_default();
        table.labels = labels.remove(&table.oid).unwrap_or_default();
        table.own_columns = local.and_then(|local| ours.get(&local).cloned());
        table.alterations = mapping.filter(|it| !it.columns.is_empty()).map(|it| it.alterations);
    }
    (tables, role::as_superuser(|| rows(&Local, include_str!("../catalog/sql/local_files.sql"), &[&oid])))
}

fn is_here(name: &Name) -> bool {
    relation::named(name).is_some()
}

fn stored(subscription: Oid) -> Memberships {
    store::get(subscription, NONE).unwrap_or_default()
}

pub fn check(subscription: &Subscription, publisher: &Publisher) {
    let oid = subscription.oid;
    let change = Change::read(subscription, publisher);
    if change.renewed == change.earlier {
        return;
    }
    lock::exclusive(Purpose::Trees, oid);
    // `follow` may have been called meanwhile, and has the worker check again.
    let is_current = Following::of(oid).is_some() && stored(oid) == change.earlier;
    if !is_current || !table_map::is_of_publisher(oid, &publisher.identity()) {
        return;
    }
    change.doubts(oid).into_iter().for_each(|doubt| doubts::record(oid, doubt));
    store::put(oid, NONE, &change.renewed);
}

/// From what was last stored to what the catalogs show now.
struct Change {
    earlier: Memberships,
    renewed: Memberships,
    tables: Vec<Membership>,
    files: Vec<LocalFile>,
}

impl Change {
    fn read(subscription: &Subscription, publisher: &Publisher) -> Self {
        let ((tables, files), earlier) = (read(subscription, publisher), stored(subscription.oid));
        Self { renewed: earlier.renewed(tables.clone(), files.clone(), is_here), earlier, tables, files }
    }

    fn doubts(&self, oid: Oid) -> Vec<Doubt> {
        let is_followed = |it: Mapping| it.made || it.parent.is_some() || it.place != Place::Mirrored;
        let named = doubts::by_local_table(self.renewed.tables());
        let changed = self.earlier.changed_here(&self.files, |local| store::of_local::<Mapping>(oid, local).is_some());
        let here = changed.into_iter().filter_map(|table| doubts::about_local(oid, table, &named, Cause::LocalChange));
        let there = self.earlier.doubts(&self.tables, |table| store::get(oid, table).is_some_and(is_followed));
        there.into_iter().chain(here).collect()
    }
}

/// Those that the worker's next check would record.
pub fn unrecorded_doubts(subscription: &Subscription, publisher: &Publisher) -> Vec<Doubt> {
    let mut found = Change::read(subscription, publisher).doubts(subscription.oid);
    found.retain(|doubt| !doubts::is_excused(subscription.oid, doubt));
    found
}

/// For tables that are about to be loaded, and so need no first comparison.
pub fn begin_watching(subscription: &Subscription, publisher: &Publisher) {
    let (tables, files) = read(subscription, publisher);
    store::put(subscription.oid, NONE, &Memberships::default().renewed(tables, files, is_here));
}
