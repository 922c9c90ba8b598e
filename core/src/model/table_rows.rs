//! Tables as the query `tables.sql` gives them. Events hold this form, so a change to it needs a new format number.

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Column, Identity, Key, Kind, Name, Oid, Registration, Table, UniqueIndex};
use crate::error::Result;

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
    #[serde(default)]
    temporal: bool,
}

impl TableRow {
    fn into_table(mut self, schemas: &NamesByOid, roles: &NamesByOid, index_columns: &ColumnsByOid) -> Result<Table> {
        let index =
            |IndexRow { name, primary, identity, immediate, inherited, columns_of, columns, temporal, .. }| {
                let columns = columns_of.and_then(|parent| index_columns.get(&parent)).cloned().unwrap_or(columns);
                UniqueIndex { name, columns, primary, identity, deferrable: !immediate, inherited, temporal }
            };
        self.indexes.sort_by_key(|index| index.oid);
        let ([kind, persistence, identity], attachment) = (self.codes, self.attachment.as_ref());
        Ok(Table {
            oid: self.oid,
            name: Name { schema: schemas.get(&self.schema).cloned().unwrap_or_default(), name: self.name },
            kind: Kind::from_repr(kind as u8).unwrap_or_default(),
            unlogged: persistence == 'u',
            filenode: self.filenode,
            parent: attachment.map(|(parent, ..)| *parent),
            attached_by: attachment.map(|(_, transaction, _)| *transaction),
            bound: attachment.map(|(.., bound)| bound.parse()).transpose()?,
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
        })
    }
}

/// The tables, and the names of their schemas and of their owners.
#[derive(Deserialize)]
pub struct TableRows(Vec<TableRow>, NamesByOid, NamesByOid);

impl TableRows {
    /// In the order of their OIDs.
    pub fn into_tables(self) -> Result<Vec<Table>> {
        let Self(mut rows, schemas, roles) = self;
        rows.sort_by_cached_key(|row| row.oid);
        let parents_indexes = rows.iter().filter(|row| row.key.is_some()).flat_map(|row| &row.indexes);
        let index_columns = parents_indexes.map(|index| (index.oid, index.columns.clone())).collect();
        rows.into_iter().map(|row| row.into_table(&schemas, &roles, &index_columns)).collect()
    }
}
