//! Reads what `preview`, `tree` and `describe` show. None of them waits for a table's lock.

use partrep_core::checks::preview::outline::OutlineLine;
use partrep_core::checks::preview::{Previewer, outline};
use partrep_core::model::{Description, Forest, Oid};
use partrep_core::plan::{Finding, distinct};

use crate::catalog::{Local, STREAM_PUBLICATION, Wanted, cached, definitions, trees};
use crate::pg::{CatalogSnapshot, SERVER_VERSION, allow_cancel, cache, raise};

/// The publications and every tree that they touch, for a [`Previewer`].
pub fn published(names: &[String]) -> Forest {
    let publications = cached::publications(names);
    let tables = cached::with_partitions(cached::published_roots(&publications));
    Forest::unchecked(Description::new(SERVER_VERSION, publications, tables))
}

/// The warnings for a subscriber of these publications together, each once.
pub fn warnings(names: &[String]) -> Vec<Finding> {
    let forest = published(names);
    let by_leaf = partrep_core::checks::diagnose::trees::published_by_leaf(&forest);
    distinct(Previewer::new(&forest, None).rows().inspect(|_| allow_cancel()).flat_map(|row| row.warnings))
        .chain(by_leaf)
        .collect()
}

/// The table and its partitions.
pub fn tree(top: Oid) -> Vec<OutlineLine> {
    let catalog = CatalogSnapshot::LATEST;
    let Some(table) = catalog.table(top) else {
        let error = error!(WRONG_OBJECT_TYPE, "relation with OID {top} is not a table");
        raise(error.hint("Name a partitioned table, a partition or a plain table."));
    };
    let mut tables = cached::with_partitions(vec![table]);
    tables.iter_mut().filter(|table| table.is_partitioned()).for_each(|table| table.key = catalog.key(table.oid));
    let bounds = catalog.bounds(&Vec::from_iter(tables.iter().map(|table| table.oid)));
    outline::lines(&tables, bounds, cache::size_if_free)
}

/// What a subscriber would read of these publications over a connection.
pub fn describe(names: &[String]) -> Description {
    let mut publications = cached::publications(names);
    publications.retain(|publication| publication.name != STREAM_PUBLICATION);
    publications.sort_by(|one, other| one.name.cmp(&other.name));
    let wanted = Wanted { publications: names, also: &[], without_key_expressions: true };
    let mut tables = trees::whole_trees(&Local, &wanted, &mut || {});
    for table in &mut tables {
        if let Some(key) = &mut table.key {
            key.expressions = CatalogSnapshot::LATEST.key(table.oid).and_then(|key| key.expressions);
        }
    }
    let mut description = Description {
        extras: trees::extras(&Local, &tables),
        ..Description::new(SERVER_VERSION, publications, tables)
    };
    definitions::add_every(&Local, &mut description);
    description
}
