//! Doubts the tables of which either server's catalogs show that their rows may have changed unsent.

use std::collections::HashMap;

use partrep_core::follow::{LocalFile, Membership, Memberships};
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Cause, Mapping, Place};

use crate::catalog::{Local, Publisher, Server, Subscription, rows, to_json, values};
use crate::pg::{Purpose, lock, relation, role};
use crate::state::{Following, NONE, doubts, store, table_map};

fn columns(server: &dyn Server, tables: &[Oid]) -> HashMap<Oid, Vec<i32>> {
    values(server, include_str!("../catalog/sql/column_versions.sql"), &[&tables]).into_iter().collect()
}

fn read(subscription: &Subscription, publisher: &Publisher) -> (Vec<Membership>, Vec<LocalFile>) {
    let (oid, publications) = (subscription.oid, to_json(&subscription.publications));
    let mut tables: Vec<Membership> = rows(publisher, include_str!("../catalog/sql/memberships.sql"), &[&publications]);
    // Any other table is not being written to.
    let receiver = |table: &Membership| match store::get::<Mapping>(oid, table.oid) {
        Some(mapping) => Some(mapping.local.unwrap_or(NONE)),
        None => relation::named(&table.name).filter(|&local| subscription.is_registered(local)),
    };
    let receivers = Vec::from_iter(tables.iter().map(receiver));
    let mut theirs = columns(publisher, &Vec::from_iter(tables.iter().map(|table| table.oid)));
    let ours = columns(&Local, &Vec::from_iter(receivers.iter().flatten().copied()));
    for (table, local) in tables.iter_mut().zip(receivers) {
        table.columns = theirs.remove(&table.oid).unwrap_or_default();
        table.own_columns = local.and_then(|local| ours.get(&local).cloned());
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
    let ((tables, files), earlier) = (read(subscription, publisher), stored(oid));
    let renewed = earlier.renewed(tables.clone(), files.clone(), is_here);
    if renewed == earlier {
        return;
    }
    lock::exclusive(Purpose::Trees, oid);
    // `follow` may have been called meanwhile, and has the worker check again.
    let is_current = Following::of(oid).is_some() && stored(oid) == earlier;
    if !is_current || !table_map::is_of_publisher(oid, &publisher.identity()) {
        return;
    }
    let was_partition =
        |table| store::get::<Mapping>(oid, table).is_some_and(|it| it.parent.is_some() || it.place != Place::Mirrored);
    earlier.doubts(&tables, was_partition).into_iter().for_each(|doubt| doubts::record(oid, doubt));
    let named = doubts::by_local_table(renewed.tables());
    for table in earlier.changed_here(&files, |local| store::of_local::<Mapping>(oid, local).is_some()) {
        doubts::about_local(oid, table, &named, Cause::LocalChange).into_iter().for_each(|it| doubts::record(oid, it));
    }
    store::put(oid, NONE, &renewed);
}

/// For tables that are about to be loaded, and so need no first comparison.
pub fn begin_watching(subscription: &Subscription, publisher: &Publisher) {
    let (tables, files) = read(subscription, publisher);
    store::put(subscription.oid, NONE, &Memberships::default().renewed(tables, files, is_here));
}
