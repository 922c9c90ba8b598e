//! Tables and publications, read by SQL from either server.

use std::collections::BTreeSet;

use itertools::Itertools;
use partrep_core::follow::Capture;
use partrep_core::model::{Description, Extras, Forest, Name, Oid, Publication, Table, TableRows};
use partrep_core::sql::Parameters;

use super::definitions::{DEFINITIONS, types_query, with_column_fields};
use super::server::{column, stand_ins};
use super::{Local, STREAM_PUBLICATION, Server, from_json, oids, row, rows, to_json};
use crate::pg::{OrRaise, raise};

const GIVEN_TABLES: &str = "WITH wanted(oid) AS (SELECT unnest($1::oid[]))";

/// The query for the tables that the CTE `wanted` picks. `tables.sql` explains the switches and the parameters.
fn query(wanted: &str, whole_trees: bool, initial_values: bool) -> String {
    let tables = with_column_fields(include_str!("sql/tables.sql")).replace(":whole_trees", &whole_trees.to_string());
    let tables = tables
        .replace(":is_variant", "(SELECT typoutput::text = 'sys.sqlvariantout' FROM pg_type WHERE oid = a.atttypid)");
    format!("SELECT * FROM (\n{wanted}\n{}) q", tables.replace(":initial_values", &initial_values.to_string()))
}

/// What the publisher's script has in place of each name that begins with a colon.
pub fn script_queries() -> [(&'static str, String); 7] {
    [
        (":definitions_query", DEFINITIONS.into()),
        (":types_query", types_query()),
        (":tables_query", query(GIVEN_TABLES, false, false)),
        (":tables_with_values_query", query(GIVEN_TABLES, false, true)),
        (":descendants_query", include_str!("sql/descendants.sql").into()),
        (":publications_query", include_str!("sql/publications.sql").into()),
        (":stand_ins_before_15", stand_ins(140000).into()),
    ]
}

/// In the order of their OIDs.
fn read(server: &dyn Server, query: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<Table> {
    let query = [stand_ins(server.version()), query].concat();
    from_json::<TableRows>(&server.query_beside(&query, parameters, meanwhile).concat()).into_tables().or_raise()
}

/// `wanted` picks single tables, by the OIDs in `$1`.
fn read_some(server: &dyn Server, wanted: &str, oids: &[Oid]) -> Vec<Table> {
    read(server, &query(wanted, false, false), &[&oids, &None::<Oid>, &None::<Oid>], &mut || {})
}

/// Those that exist and are a user's tables.
pub fn tables(server: &dyn Server, oids: &[Oid]) -> Vec<Table> {
    read_some(server, GIVEN_TABLES, oids)
}

/// A table that a user has named.
pub fn user_table(oid: Oid) -> Table {
    tables(&Local, &[oid]).pop().unwrap_or_else(|| {
        let error = error!(WRONG_OBJECT_TYPE, "relation with OID {oid} is not a user table");
        raise(error.hint("Name a partition, a partitioned table or a plain table."))
    })
}

pub fn partitions(server: &dyn Server, parent: Oid) -> Vec<Table> {
    let wanted = "WITH wanted(oid) AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = ($1::oid[])[1] AND NOT inhdetachpending)";
    read_some(server, wanted, &[parent])
}

/// Every tree that the publications touch or that holds one of the tables in `also`.
#[derive(Default)]
pub struct Wanted<'a> {
    pub publications: &'a [String],
    pub also: &'a [Oid],
    /// Printing a key's expressions takes a lock on its table.
    pub without_key_expressions: bool,
}

/// `meanwhile` is called while another server reads them.
pub fn whole_trees(server: &dyn Server, wanted: &Wanted, meanwhile: &mut dyn FnMut()) -> Vec<Table> {
    let Wanted { publications, also, without_key_expressions } = wanted;
    let parameters: Parameters =
        &[also, &None::<Oid>, &without_key_expressions.then(Vec::<Oid>::new), &to_json(publications)];
    read(server, &query(include_str!("sql/wanted_trees.sql"), true, true), parameters, meanwhile)
}

/// Every tree that holds one of these local tables.
pub fn local_trees(also: &[Oid]) -> Vec<Table> {
    if also.is_empty() { Vec::new() } else { whole_trees(&Local, &Wanted { also, ..Wanted::default() }, &mut || {}) }
}

pub fn local_forest(members: &[Oid]) -> Forest {
    Forest::new(Description { tables: local_trees(members), ..Description::default() }).or_raise()
}

/// The tables and all their partitions.
pub fn with_descendants(server: &dyn Server, tops: &[Oid]) -> Vec<Oid> {
    oids(server, include_str!("sql/descendants.sql"), &[&tops, &true])
}

/// The table and its partitions, except those whose detach is pending.
pub fn attached_tree(server: &dyn Server, top: Oid) -> BTreeSet<Oid> {
    oids(server, include_str!("sql/descendants.sql"), &[&vec![top], &false]).into_iter().collect()
}

/// `None` for `names` reads every publication, and `None` for `members` reads all their tables.
pub fn publications(server: &dyn Server, names: Option<&[String]>, members: Option<&[Table]>) -> Vec<Publication> {
    read_publications(server, names, members, true)
}

/// Printing a row filter would take a lock on its table.
pub fn publications_without_filters(server: &dyn Server, names: &[String], members: &[Table]) -> Vec<Publication> {
    read_publications(server, Some(names), Some(members), false)
}

fn read_publications(
    server: &dyn Server,
    names: Option<&[String]>,
    members: Option<&[Table]>,
    filters: bool,
) -> Vec<Publication> {
    let names = names.map(|names| to_json(&names));
    let members = members.map(|tables| tables.iter().map(|table| table.oid).collect_vec());
    rows(server, include_str!("sql/publications.sql"), &[&names, &members, &filters])
}

/// Every tree that the publications touch or that holds one of the tables in `also`.
pub fn published(server: &dyn Server, names: &[String], also: &[Oid]) -> Forest {
    Forest::new(describe(server, names, also)).or_raise()
}

/// The same, for a caller that has more to add.
pub fn describe(server: &dyn Server, names: &[String], also: &[Oid]) -> Description {
    let tables = whole_trees(server, &Wanted { publications: names, also, ..Wanted::default() }, &mut || {});
    Description::new(server.version(), publications(server, Some(names), None), tables)
}

/// The table and its ancestors, with what these publications say of them.
pub fn published_lineage(server: &dyn Server, names: &[String], table: Oid) -> Forest {
    let tables = read_some(server, include_str!("sql/wanted_lineage.sql"), &[table]);
    Forest::new(Description::new(server.version(), publications(server, Some(names), Some(&tables)), tables)).or_raise()
}

pub fn named(server: &dyn Server, Name { schema, name }: &Name) -> Option<Oid> {
    let sql = "SELECT c.oid::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               WHERE n.nspname = $1::name AND c.relname = $2::name";
    oids(server, sql, &[schema, name]).pop()
}

/// The table, its ancestors and their DEFAULTs, without key expressions. It takes no lock.
pub fn surroundings(server: &dyn Server, table: Oid) -> Vec<Table> {
    let lineage = include_str!("sql/wanted_lineage.sql");
    let wanted = format!(
        "WITH lineage AS ({lineage} TABLE wanted), wanted(oid) AS (
            TABLE lineage UNION SELECT partdefid FROM pg_partitioned_table WHERE partrelid IN (TABLE lineage))"
    );
    read(server, &query(&wanted, false, false), &[&vec![table], &None::<Oid>, &Vec::<Oid>::new()], &mut || {})
}

/// Changes whenever a tree, a publication or a subscription's list of tables does.
pub fn fingerprint(server: &dyn Server) -> String {
    column(server, include_str!("sql/fingerprint.sql"), &[]).concat()
}

pub fn capture(server: &dyn Server) -> Capture {
    row(server, include_str!("sql/capture.sql"), &[])
}

/// Those of the names that the publisher does not have, apart from ours.
pub fn missing_publications(names: &[String], found: &[Publication]) -> Vec<String> {
    let exists = |name: &&String| *name == STREAM_PUBLICATION || found.iter().any(|it| it.name == **name);
    names.iter().filter(|name| !exists(name)).cloned().collect()
}

/// The sequences of these tables, and Babelfish's partitioning objects.
pub fn extras(server: &dyn Server, tables: &[Table]) -> Extras {
    let roots = Vec::from_iter(tables.iter().filter(|table| table.parent.is_none()).map(|table| table.oid));

    Extras {
        sequences: rows(server, include_str!("sql/sequences.sql"), &[&roots]),
        babelfish: super::babelfish::Catalogs::of(server).map(|catalogs| catalogs.read(server)),
    }
}
