//! Whole trees in one statement, with their leaves in a form that is quicker to write and to read.

use std::collections::HashMap;

use partrep_core::model::{Identity, Kind, Name, Oid, Registration, Table, UniqueIndex};
use partrep_core::sql::Parameters;
use serde::Deserialize;

use super::trees::TableRow;
use super::{Local, Server, from_json, oid_array, stand_ins, to_json};
use crate::pg::error::OrRaise;

/// A row of `leaves.sql`, field by field.
#[derive(Deserialize)]
struct Leaf {
    oid: Oid,
    schema: Oid,
    name: String,
    /// `relkind`, `relpersistence` and `relreplident`.
    letters: String,
    filenode: Oid,
    parent: Oid,
    attached_by: u32,
    bound: String,
    owner: Oid,
    tablespace: Option<String>,
    reports_truncate: bool,
    registrations: Vec<Registration>,
    indexes: Vec<Index>,
}

#[derive(Deserialize)]
struct Index {
    oid: Oid,
    name: String,
    primary: bool,
    identity: bool,
    immediate: bool,
    parent: Option<Oid>,
    /// Empty if it has a parent.
    columns: Vec<String>,
}

#[derive(Deserialize)]
struct Names {
    schemas: HashMap<Oid, String>,
    roles: HashMap<Oid, String>,
    index_columns: HashMap<Oid, Vec<String>>,
}

impl Names {
    fn index(&self, Index { name, primary, identity, immediate, parent, columns, .. }: Index) -> UniqueIndex {
        let columns = parent.and_then(|parent| self.index_columns.get(&parent)).cloned().unwrap_or(columns);
        UniqueIndex { name, columns, primary, identity, deferrable: !immediate, inherited: parent.is_some() }
    }

    fn table(&self, mut leaf: Leaf) -> Table {
        let letter = |at| leaf.letters.as_bytes().get(at).copied();
        leaf.indexes.sort_by_key(|index| index.oid);
        Table {
            oid: leaf.oid,
            kind: if letter(0) == Some(b'f') { Kind::Foreign } else { Kind::Plain },
            unlogged: letter(1) == Some(b'u'),
            identity: match letter(2) {
                Some(b'n') => Identity::Nothing,
                Some(b'f') => Identity::Full,
                Some(b'i') => Identity::Index,
                _ => Identity::Default,
            },
            name: Name { schema: self.schemas.get(&leaf.schema).cloned().unwrap_or_default(), name: leaf.name },
            filenode: leaf.filenode,
            parent: Some(leaf.parent),
            bound: Some(leaf.bound.parse().or_raise()),
            attached_by: Some(leaf.attached_by),
            unique_indexes: leaf.indexes.into_iter().map(|index| self.index(index)).collect(),
            owner: self.roles.get(&leaf.owner).cloned().unwrap_or_default(),
            tablespace: leaf.tablespace,
            registrations: leaf.registrations,
            reports_truncate: leaf.reports_truncate,
            ..Table::default()
        }
    }
}

/// One value, so that the server has done its work before it needs a reader.
const QUERY: &str = concat!(
    "SELECT * FROM (\n",
    include_str!("sql/wanted_inner.sql"),
    "SELECT concat('[[', (SELECT string_agg(row_to_json(q)::text, ',') FROM (\n",
    include_str!("sql/tables.sql"),
    ") q), '],[', (SELECT string_agg(leaf, ',') FROM (\n",
    include_str!("sql/leaves.sql"),
    ") q(leaf)), '],', (SELECT row_to_json(q) FROM (\n",
    include_str!("sql/leaf_names.sql"),
    ") q), ']')) q",
);

/// Every tree that the publications touch or that holds one of the tables in `also`.
#[derive(Default)]
pub struct Wanted<'a> {
    pub publications: &'a [String],
    pub also: &'a [Oid],
    /// The text of a key's expressions takes a lock on its table.
    pub without_key_expressions: bool,
}

/// `meanwhile` is called while another server reads them.
pub fn trees(server: &dyn Server, wanted: &Wanted, meanwhile: &mut dyn FnMut()) -> Vec<Table> {
    let (also, publications) = (oid_array(wanted.also.iter().copied()), to_json(&wanted.publications));
    let parameters: Parameters = &[&also, &None::<Oid>, &!wanted.without_key_expressions, &publications];
    let sql = format!("{}{QUERY}", stand_ins(server));
    let answer = server.query_beside(&sql, parameters, meanwhile).pop();
    let (inner, leaves, names): (Vec<TableRow>, Vec<Leaf>, Names) = from_json(&answer.unwrap_or_default());
    let mut tables: Vec<_> =
        inner.into_iter().map(Table::from).chain(leaves.into_iter().map(|leaf| names.table(leaf))).collect();
    tables.sort_by_cached_key(|table| table.oid);
    tables
}

/// Every tree that holds one of these local tables.
pub fn local_trees(members: &[Oid]) -> Vec<Table> {
    if members.is_empty() {
        Vec::new()
    } else {
        trees(&Local, &Wanted { also: members, ..Wanted::default() }, &mut || {})
    }
}
