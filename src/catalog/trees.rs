//! Tables and publications.

use partrep_core::model::{Description, Oid, Publication, Table};
use serde::Deserialize;

use super::wide::{self, Wanted};
use super::{Server, oid_array, oids, row, rows, to_json};
use crate::pg::error::OrRaise;

/// A row of `tables.sql`.
#[derive(Deserialize)]
pub(super) struct TableRow {
    table: Table,
    bound: Option<String>,
}

impl From<TableRow> for Table {
    fn from(row: TableRow) -> Self {
        Self { bound: row.bound.map(|text| text.parse().or_raise()), ..row.table }
    }
}

/// `wanted` is a CTE that picks the tables, from `parameter`.
fn read(server: &dyn Server, wanted: &str, parameter: &str, with_initial_values: &[Oid]) -> Vec<Table> {
    let sql = format!("{wanted}\n{}", include_str!("sql/tables.sql"));
    let roots = oid_array(with_initial_values.iter().copied());
    let rows = rows::<TableRow>(server, &sql, &[&parameter, &roots, &"true"]);
    rows.into_iter().map(Table::from).collect()
}

/// Those that exist and are a user's tables.
pub fn tables(server: &dyn Server, oids: &[Oid]) -> Vec<Table> {
    read(server, "WITH wanted(oid) AS (SELECT unnest($1::oid[]))", &oid_array(oids.iter().copied()), &[])
}

pub fn partitions(server: &dyn Server, parent: Oid) -> Vec<Table> {
    let wanted =
        "WITH wanted(oid) AS (SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::oid AND NOT inhdetachpending)";
    read(server, wanted, &parent.to_string(), &[])
}

/// The tables and all their partitions.
pub fn with_descendants(server: &dyn Server, tops: &[Oid]) -> Vec<Oid> {
    oids(server, include_str!("sql/descendants.sql"), &[&oid_array(tops.iter().copied())])
}

/// All of this database's if `names` is `None`, and with all their members if `members` is.
pub fn publications(server: &dyn Server, names: Option<&[String]>, members: Option<&[Table]>) -> Vec<Publication> {
    let names = names.map(|names| to_json(&names));
    let members = members.map(|tables| oid_array(tables.iter().map(|table| table.oid)));
    rows(server, include_str!("sql/publications.sql"), &[&names, &members])
}

/// Every tree that the publications touch or that holds one of the tables in `also`.
pub fn describe(server: &dyn Server, names: &[String], also: &[Oid]) -> Description {
    let tables = wide::trees(server, &Wanted { publications: names, also, ..Wanted::default() }, &mut || {});
    Description::new(server.version(), publications(server, Some(names), None), tables)
}

/// The changed and the `related` tables with their ancestors, and every publication as it bears on them.
pub fn describe_change(server: &dyn Server, changed: &[Oid], related: &[Oid]) -> Description {
    let tables = read(server, include_str!("sql/wanted_lineage.sql"), &oid_array([changed, related].concat()), changed);
    Description::new(server.version(), publications(server, None, Some(&tables)), tables)
}

/// Changes whenever a tree, a publication or a subscription's list of tables does.
pub fn fingerprint(server: &dyn Server) -> String {
    #[derive(Deserialize)]
    struct Row {
        fingerprint: String,
    }
    row::<Row>(server, include_str!("sql/fingerprint.sql"), &[]).fingerprint
}

#[derive(Debug, Clone, Deserialize)]
pub struct Capture {
    /// Whether tree changes are sent in the stream.
    pub publishing: bool,
    /// OIDs mean the same only under the same identity.
    pub identity: String,
}

pub fn capture(server: &dyn Server) -> Capture {
    row(server, include_str!("sql/capture.sql"), &[])
}

/// Those of the names that the publisher does not have, apart from ours.
pub fn missing_publications(names: &[String], found: &[Publication]) -> Vec<String> {
    let exists = |name: &&String| *name == super::STREAM_PUBLICATION || found.iter().any(|it| it.name == **name);
    names.iter().filter(|name| !exists(name)).cloned().collect()
}
