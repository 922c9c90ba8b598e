//! Tables and publications, read by SQL from either server.

use std::collections::BTreeSet;

use itertools::Itertools;
use partrep_core::model::{
    Column, Description, Extras, Forest, Identity, Key, Kind, Name, Oid, Publication, Registration, Table, UniqueIndex,
};
use partrep_core::sql::Parameters;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::server::{column, stand_ins};
use super::{Local, STREAM_PUBLICATION, Server, from_json, oids, row, rows, to_json};
use crate::pg::{OrRaise, raise};

type NamesByOid = FxHashMap<Oid, String>;
type ColumnsByOid = FxHashMap<Oid, Vec<String>>;

/// An element of the array that `tables.sql` gives. The fields are in its order.
#[derive(Deserialize)]
struct TableRow {
    oid: Oid,
    schema: Oid,
    owner: Oid,
    name: String,
    /// `relkind`, `relpersistence` and `relreplident`.
    codes: [char; 3],
    filenode: Oid,
    is_partition: bool,
    /// The parent, the transaction that attached it, and its bound.
    attachment: Option<(Oid, u32, String)>,
    tablespace: Option<String>,
    reports_truncate: bool,
    registrations: Vec<Registration>,
    indexes: Vec<IndexRow>,
    key: Option<Key>,
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct IndexRow {
    oid: Oid,
    name: String,
    valid: bool,
    primary: bool,
    identity: bool,
    immediate: bool,
    inherited: bool,
    /// An index of the parent, if that stands in for `columns`.
    columns_of: Option<Oid>,
    columns: Vec<String>,
}

impl TableRow {
    fn into_table(mut self, schemas: &NamesByOid, roles: &NamesByOid, index_columns: &ColumnsByOid) -> Table {
        let index = |IndexRow { name, primary, identity, immediate, inherited, columns_of, columns, .. }| {
            let columns = columns_of.and_then(|parent| index_columns.get(&parent)).cloned().unwrap_or(columns);
            UniqueIndex { name, columns, primary, identity, deferrable: !immediate, inherited }
        };
        self.indexes.sort_by_key(|index| index.oid);
        let ([kind, persistence, identity], attachment) = (self.codes, self.attachment.as_ref());
        Table {
            oid: self.oid,
            name: Name { schema: schemas.get(&self.schema).cloned().unwrap_or_default(), name: self.name },
            kind: Kind::from_repr(kind as u8).unwrap_or_default(),
            unlogged: persistence == 'u',
            filenode: self.filenode,
            parent: attachment.map(|(parent, ..)| *parent),
            attached_by: attachment.map(|(_, transaction, _)| *transaction),
            bound: attachment.map(|(.., bound)| bound.parse().or_raise()),
            detach_pending: self.is_partition && attachment.is_none(),
            key: self.key,
            identity: Identity::from_repr(identity as u8).unwrap_or_default(),
            unique_indexes: self.indexes.into_iter().filter(|index| index.valid).map(index).collect(),
            columns: self.columns,
            owner: roles.get(&self.owner).cloned().unwrap_or_default(),
            tablespace: self.tablespace,
            registrations: self.registrations,
            reports_truncate: self.reports_truncate,
            ..Table::default()
        }
    }
}

/// The query for the tables that the CTE `wanted` picks. `tables.sql` explains the switches and the parameters.
fn query(wanted: &str, whole_trees: bool, initial_values: bool) -> String {
    let tables = include_str!("sql/tables.sql").replace(":whole_trees", &whole_trees.to_string());
    format!("SELECT * FROM (\n{wanted}\n{}) q", tables.replace(":initial_values", &initial_values.to_string()))
}

/// In the order of their OIDs.
fn read(server: &dyn Server, query: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<Table> {
    let (mut rows, schemas, roles): (Vec<TableRow>, NamesByOid, NamesByOid) =
        from_json(&server.query_beside(&[stand_ins(server), query].concat(), parameters, meanwhile).concat());
    rows.sort_by_cached_key(|row| row.oid);
    let parents_indexes = rows.iter().filter(|row| row.key.is_some()).flat_map(|row| &row.indexes);
    let index_columns = parents_indexes.map(|index| (index.oid, index.columns.clone())).collect();
    rows.into_iter().map(|row| row.into_table(&schemas, &roles, &index_columns)).collect()
}

/// `wanted` picks single tables, by the OIDs in `$1`.
fn read_some(server: &dyn Server, wanted: &str, oids: &[Oid], with_initial_values: &[Oid]) -> Vec<Table> {
    let query = query(wanted, false, !with_initial_values.is_empty());
    read(server, &query, &[&oids, &with_initial_values, &true], &mut || {})
}

/// Those that exist and are a user's tables.
pub fn tables(server: &dyn Server, oids: &[Oid]) -> Vec<Table> {
    read_some(server, "WITH wanted(oid) AS (SELECT unnest($1::oid[]))", oids, &[])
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
    read_some(server, wanted, &[parent], &[])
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
    let parameters: Parameters = &[also, &None::<Oid>, &!without_key_expressions, &to_json(publications)];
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
    let names = names.map(|names| to_json(&names));
    let members = members.map(|tables| tables.iter().map(|table| table.oid).collect_vec());
    rows(server, include_str!("sql/publications.sql"), &[&names, &members])
}

/// Every tree that the publications touch or that holds one of the tables in `also`.
pub fn published(server: &dyn Server, names: &[String], also: &[Oid]) -> Forest {
    let tables = whole_trees(server, &Wanted { publications: names, also, ..Wanted::default() }, &mut || {});
    Forest::new(Description::new(server.version(), publications(server, Some(names), None), tables)).or_raise()
}

/// The changed and the `related` tables with their ancestors, and every publication as it bears on them.
pub fn describe_change(server: &dyn Server, changed: &[Oid], related: &[Oid]) -> Description {
    let tables = read_some(server, include_str!("sql/wanted_lineage.sql"), &[changed, related].concat(), changed);
    Description::new(server.version(), publications(server, None, Some(&tables)), tables)
}

/// Changes whenever a tree, a publication or a subscription's list of tables does.
pub fn fingerprint(server: &dyn Server) -> String {
    column(server, include_str!("sql/fingerprint.sql"), &[]).concat()
}

#[derive(Debug, Clone, Deserialize)]
pub struct Capture {
    /// Whether tree changes are sent in the stream.
    pub publishing: bool,
    /// The system identifier and the database. Stored OIDs are valid only while it stays the same.
    pub identity: String,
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
    let has_babelfish = !oids(server, include_str!("sql/has_babelfish.sql"), &[]).is_empty();
    Extras {
        sequences: rows(server, include_str!("sql/sequences.sql"), &[&roots]),
        babelfish: has_babelfish.then(|| row(server, include_str!("sql/babelfish.sql"), &[])),
    }
}
