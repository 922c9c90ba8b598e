//! What the publisher has and replication has not carried.

use std::collections::HashSet;

use partrep_core::follow::{CutoverRow, CutoverState};
use partrep_core::model::{Actions, Forest, Oid};

use crate::catalog::{Local, Publisher, Server, trees, values};
use crate::pg::role;
use crate::state::TreeOptions;

const OBJECTS: &str = include_str!("../../catalog/sql/objects.sql");

/// Each table that has rows of its own, with its name and kind.
pub fn stored_tables(server: &dyn Server) -> Vec<(Oid, String, String)> {
    values(server, include_str!("../../catalog/sql/stored_tables.sql"), &[])
}

pub fn list(publisher: &Publisher, forest: &Forest) -> Vec<CutoverRow> {
    let row = |item: &str, detail: &str| CutoverRow {
        detail: Some(detail.to_owned()),
        ..CutoverRow::new(item, CutoverState::NotCarried)
    };
    let is_sent = |oid| forest.table(oid).is_some_and(|table| table.logs_rows() && forest.route(table).is_some());
    let tables = stored_tables(publisher).into_iter().filter(|(oid, ..)| !is_sent(*oid));
    let mut rows = Vec::from_iter(tables.map(|(_, name, kind)| row(&kind, "Its rows are not sent.").about(name)));

    let expiring = TreeOptions::retentions().into_iter().filter(|(_, it)| it.kept_from.is_some()).map(|(root, _)| root);
    let expiring = trees::tables(&Local, &Vec::from_iter(expiring))
        .into_iter()
        .filter(|own| forest.tables.iter().any(|it| it.name == own.name));
    rows.extend(
        expiring
            .map(|own| row("expired rows", "Those that are older than the retention are not here.").about(own.name)),
    );

    let partial = forest.publications.iter().filter(|it| it.actions != Actions::ALL);
    let omits = "It does not send every kind of change, so rows here may differ.";
    rows.extend(partial.map(|it| row("unpublished changes", omits).about(&it.name)));
    if !publisher.query("SELECT 1 FROM pg_largeobject_metadata LIMIT 1", &[]).is_empty() {
        rows.push(row("large objects", "They are not sent. Copy them with pg_dump."));
    }
    let here: HashSet<(String, String)> = role::as_superuser(|| values(&Local, OBJECTS, &[])).into_iter().collect();
    let mut missing = values::<(String, String)>(publisher, OBJECTS, &[]);
    missing.retain(|object| !here.contains(object));
    missing.sort();
    rows.extend(
        missing.into_iter().map(|(kind, name)| row(&format!("missing {kind}"), "It does not exist here.").about(name)),
    );
    rows
}
