//! This server's trees and publications, read without waiting for any table's lock.

use itertools::Itertools;
use partrep_core::error::Error;
use partrep_core::model::{Kind, OWN_SCHEMA, Oid, Publication, Table};
use rustc_hash::{FxHashMap, FxHashSet};

use super::STREAM_PUBLICATION;
use crate::pg::{CatalogSnapshot, raise, relation, text};

const CATALOG: CatalogSnapshot = CatalogSnapshot::LATEST;

/// The names in a comma-separated list, as CREATE SUBSCRIPTION reads them.
pub fn parse_publications(list: &str) -> Vec<String> {
    // A misplaced connection string must not be repeated in an error, as the list or as one of its names.
    let names = text::identifiers(list).filter(|_| list.contains('"') || !list.contains(['=', ':']));
    let Some(names) = names.filter(|names| !names.is_empty() && !names.contains(&String::new())) else {
        let hint = "Give one or more names, separated by commas. Put a name with capitals or spaces in double quotes.";
        raise(Error::invalid("malformed list of publications").hint(hint));
    };
    if let Some(name) = names.iter().duplicates().next() {
        raise(error!(DUPLICATE_OBJECT, "publication name \"{name}\" used more than once"));
    }
    names
}

/// This database's publications, except the one that carries tree changes.
pub fn publication_names() -> Vec<String> {
    CATALOG.publication_names().into_iter().filter(|name| name != STREAM_PUBLICATION).collect()
}

/// Raises for one that does not exist.
pub fn publications(names: &[String]) -> Vec<Publication> {
    let unknown = |name: &str| {
        let similar = publication_names().into_iter().find(|other| other.eq_ignore_ascii_case(name));
        let hint = similar.map(|other| format!("Perhaps you meant \"{other}\", with the double quotes."));
        raise(Error { hint, ..error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist") })
    };
    names.iter().map(|name| CATALOG.whole_publication(name).unwrap_or_else(|| unknown(name))).collect()
}

/// The root of each tree that the publications touch, and their plain tables, in the order of their names.
pub fn published_roots(publications: &[Publication]) -> Vec<Table> {
    let mut roots = if publications.iter().any(|publication| publication.all_tables) {
        CATALOG.user_tables(|_, is_partition| !is_partition)
    } else {
        let members = publications.iter().flat_map(|publication| publication.tables.keys().copied());
        let mut named = CATALOG.tables(&Vec::from_iter(members));
        let schemas = publications.iter().flat_map(|publication| &publication.schemas);
        let schemas: FxHashSet<_> = schemas.filter_map(|name| relation::schema_named(name)).collect();
        if !schemas.is_empty() {
            named.extend(CATALOG.user_tables(|schema, _| schemas.contains(&schema)));
        }
        roots_of(named)
    };
    roots.retain(|root| root.name.schema != OWN_SCHEMA && (root.is_partitioned() || root.is_publishable()));
    roots.sort_by(|one, other| one.name.cmp(&other.name));
    roots
}

fn roots_of(mut level: Vec<Table>) -> Vec<Table> {
    let (mut roots, mut seen) = (Vec::new(), FxHashSet::default());
    while !level.is_empty() {
        level.retain(|table| seen.insert(table.oid));
        roots.extend(level.extract_if(.., |table| !table.cached.is_partition));
        let above = CATALOG.parents(&Vec::from_iter(level.iter().map(|table| table.oid)));
        level = CATALOG.tables(&Vec::from_iter(above.iter().map(|attachment| attachment.parent)));
    }
    roots
}

/// The tables and all their partitions, parents first. Each level takes one scan of each catalog.
pub fn with_partitions(mut level: Vec<Table>) -> Vec<Table> {
    let (mut tables, mut seen) = (Vec::new(), FxHashSet::default());
    while !level.is_empty() {
        // With no lock, a table that is being moved may be met twice.
        level.retain(|table| seen.insert(table.oid));
        let parents: Vec<_> = level.iter().filter(|table| table.is_partitioned()).map(|table| table.oid).collect();
        tables.append(&mut level);
        let below: FxHashMap<Oid, _> = CATALOG.children(&parents).into_iter().map(|it| (it.table, it)).collect();
        level = CATALOG.tables(&Vec::from_iter(below.keys().copied()));
        level.iter_mut().for_each(|table| table.attach(below[&table.oid]));
    }
    for table in tables.iter_mut().filter(|table| table.kind == Kind::Plain && table.cached.has_children) {
        let children = CATALOG.children(&[table.oid]).into_iter().filter_map(|child| CATALOG.table(child.table));
        table.cached.inheritors = children.filter(Table::is_publishable).collect();
    }
    CATALOG.add_columns_and_identities(&mut tables);
    tables
}
