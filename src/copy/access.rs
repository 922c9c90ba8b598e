//! Which rows are read, and with which rights. They are read on the publisher, and written here.

use std::collections::HashMap;

use itertools::Itertools;
use partrep_core::apply::Field;
use partrep_core::copy::ReadAccess;
use partrep_core::copy::shadow::row;
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::Cutoff;

use crate::catalog::{Reader, Subscription, apply_settings, rows};
use crate::follow::retention;
use crate::follow::steps::acting_as;
use crate::pg::{role, settings, subscription};

/// Reading a partition constraint keeps a lock on the publisher until the reader is reset.
const TABLES_PER_QUERY: usize = 250;

/// What the publisher's role may read of these leaves and of their ancestors.
pub fn read_access(reader: &Reader, forest: &Forest, leaves: &[Oid]) -> HashMap<Oid, ReadAccess> {
    let lineages = leaves.iter().filter_map(|&oid| forest.table(oid)).flat_map(|leaf| forest.lineage(leaf));
    let tables = lineages.map(|table| table.oid).unique().collect_vec();
    let read = |some: &[Oid]| {
        let found = rows::<ReadAccess>(reader, include_str!("sql/read_access.sql"), &[&some]);
        reader.reset();
        found
    };
    tables.chunks(TABLES_PER_QUERY).flat_map(read).map(|access| (access.oid, access)).collect()
}

/// For a line with this server's text for its values.
#[inline]
pub fn has_expired(subscription: &Subscription, cutoff: &Option<(usize, Cutoff)>, line: &[u8]) -> bool {
    cutoff.as_ref().is_some_and(|(at, cutoff)| {
        let key = row::fields(line).nth(*at).filter(|&key| key != row::NULL && key != row::UNCHANGED);
        key.is_some_and(|key| retention::has_expired(subscription, cutoff, Field::Text(key)))
    })
}

pub fn as_owner<T>(subscription: &Subscription, owner: &str, body: impl FnOnce() -> T) -> T {
    role::run_as(acting_as(subscription, owner), body)
}

/// Writes as apply does: foreign keys and ordinary triggers do not fire, and the rows count as replicated.
pub fn as_replica<T>(own: &Subscription, body: impl FnOnce() -> T) -> T {
    let body = || apply_settings::with(own.owner, body);
    settings::with(&[("session_replication_role", "replica")], || subscription::under_origin(body))
}
