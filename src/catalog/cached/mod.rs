//! This server's trees and publications, read without waiting for any table's lock.

mod nodes;

use partrep_core::checks::preview::{self, Survey, Warning, outline};
use partrep_core::error::Error;
use partrep_core::model::{Description, Oid, Publication};

use super::wide::{self, Wanted};
use super::{Local, STREAM_PUBLICATION, extras};
use crate::pg::error::{OrRaise, allow_cancel, raise};
use crate::pg::{cache, compat, text};

/// The names in a comma-separated list, as CREATE SUBSCRIPTION reads them.
pub fn parse_publications(list: &str) -> Vec<String> {
    let Some(names) = text::identifiers(list).filter(|names| !names.is_empty() && !names.contains(&String::new()))
    else {
        let hint = "Give one or more names, separated by commas. Put a name with capitals or spaces in double quotes.";
        raise(Error::invalid(format!("malformed list of publications: \"{list}\"")).hint(hint));
    };
    let mut seen = std::collections::HashSet::new();
    if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
        raise(error!(DUPLICATE_OBJECT, "publication name \"{name}\" used more than once"));
    }
    names
}

/// This database's publications, but for the one that carries tree changes.
pub fn publication_names() -> Vec<String> {
    cache::publication_names().into_iter().filter(|name| name != STREAM_PUBLICATION).collect()
}

/// Raises for one that does not exist.
fn publications(names: &[String]) -> Vec<Publication> {
    let with_hint =
        |error: Error, name: &str| match publication_names().iter().find(|other| other.eq_ignore_ascii_case(name)) {
            Some(other) => error.hint(format!("Perhaps you meant \"{other}\", with the double quotes.")),
            None => error,
        };
    names.iter().map(|name| cache::whole_publication(name).map_err(|error| with_hint(error, name)).or_raise()).collect()
}

/// The publications, and every tree that they touch.
pub fn survey(names: &[String]) -> Survey {
    let publications = publications(names);
    let nodes = nodes::under(nodes::published_tops(&publications));
    Survey { server_version: compat::SERVER_VERSION, publications, nodes }
}

/// What will hurt a subscriber of these publications together, each thing once.
pub fn warnings(names: &[String]) -> Vec<Warning> {
    let survey = survey(names);
    let previews = preview::Previewer::new(&survey, None);
    preview::distinct(previews.rows().inspect(|_| allow_cancel()).flat_map(|row| row.warnings))
}

/// The table and its partitions.
pub fn tree(top: Oid) -> Vec<outline::Line> {
    let Some(class) = cache::class(top) else {
        raise(
            error!(WRONG_OBJECT_TYPE, "relation with OID {top} is not a table")
                .hint("Name a partitioned table, a partition or a plain table."),
        );
    };
    let nodes = nodes::under(vec![class]);
    let mut bounds = cache::bounds(&nodes.iter().map(|node| node.oid).collect::<Vec<_>>());
    let facts = |node: &preview::Node| {
        allow_cancel();
        outline::Facts {
            bound: bounds.remove(&node.oid),
            key: node.is_partitioned().then(|| cache::key_text(node.oid)).flatten(),
            bytes: if node.is_partitioned() { Some(0) } else { cache::size_if_free(node.oid) },
        }
    };
    outline::lines(&nodes, nodes.iter().map(facts).collect())
}

/// What a subscriber would read of these publications over a connection.
pub fn describe(names: &[String]) -> Description {
    let mut publications = publications(names);
    publications.retain(|publication| publication.name != STREAM_PUBLICATION);
    publications.sort_by(|one, other| one.name.cmp(&other.name));
    let wanted = Wanted { publications: names, also: &[], without_key_expressions: true };
    let mut tables = wide::trees(&Local, &wanted, &mut || {});
    for table in &mut tables {
        if let Some(key) = &mut table.key {
            key.expressions = cache::key_expressions(table.oid);
        }
    }
    Description {
        extras: extras::extras(&Local, &tables),
        ..Description::new(compat::SERVER_VERSION, publications, tables)
    }
}
