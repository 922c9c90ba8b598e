//! Tables, with as much of the model as previews and the output plugin need.

use partrep_core::model::{
    Attachment, CacheDetails, Column, FIRST_USER_OID, Identity, Kind, Name, Oid, Table, UniqueIndex,
};
use partrep_core::wire::output::Include;
use pgrx::pg_sys::{self, FormData_pg_class};
use rustc_hash::FxHashMap;

use super::CatalogSnapshot;
use super::index::{CHILDREN, CLASS, COLUMNS, INDEXES, Index, PARENTS, SCHEMA, TYPE};
use super::snapshot::CatalogRow;
use crate::pg::sys::server;

impl CatalogSnapshot<'_> {
    pub(in crate::pg) fn schema_name(self, schema: Oid) -> Option<String> {
        self.find(&SCHEMA, &[schema], |row| self.name(&row.nspname))
    }

    /// `schemas` keeps the names that have been looked up.
    fn read_table(self, row: &FormData_pg_class, schemas: &mut FxHashMap<Oid, Option<String>>) -> Option<Table> {
        let (kind, schema) = (Kind::from_repr(row.relkind as u8)?, row.relnamespace.into());
        let schema_name = schemas.entry(schema).or_insert_with(|| self.schema_name(schema)).clone()?;
        Some(Table {
            oid: row.oid.into(),
            name: Name { schema: schema_name, name: self.name(&row.relname) },
            kind,
            unlogged: row.relpersistence as u8 != pg_sys::RELPERSISTENCE_PERMANENT,
            identity: Identity::from_repr(row.relreplident as u8).unwrap_or_default(),
            cached: CacheDetails {
                schema,
                is_partition: row.relispartition,
                has_children: row.relhassubclass,
                column_count: row.relnatts as usize,
                estimated_rows: (row.reltuples >= 0.0).then_some(row.reltuples as i64),
                ..CacheDetails::default()
            },
            ..Table::default()
        })
    }

    /// What `pg_class` says of it: no parent, columns or indexes. `None` if there is no such table.
    pub fn table(self, oid: Oid) -> Option<Table> {
        self.find(&CLASS, &[oid], |row| self.read_table(row, &mut FxHashMap::default()))?
    }

    /// The same for many tables at once.
    pub fn tables(self, oids: &[Oid]) -> Vec<Table> {
        let (mut tables, mut schemas) = (Vec::with_capacity(oids.len()), FxHashMap::default());
        self.scan(&CLASS, oids, None, |row| tables.extend(self.read_table(row, &mut schemas)));
        tables
    }

    /// The users' tables that are not temporary, chosen by their schema and by whether they are partitions.
    pub fn user_tables(self, wanted: impl Fn(Oid, bool) -> bool) -> Vec<Table> {
        let (mut tables, mut schemas) = (Vec::new(), FxHashMap::default());
        self.search(&CLASS, &mut [], |row| {
            let lasting = row.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP;
            // SAFETY: takes any OID. Babelfish has catalogs among the users' tables.
            let is_users = row.oid.to_u32() >= FIRST_USER_OID && !unsafe { pg_sys::IsCatalogRelationOid(row.oid) };
            if lasting && is_users && wanted(row.relnamespace.into(), row.relispartition) {
                tables.extend(self.read_table(row, &mut schemas));
            }
        });
        tables
    }

    pub fn attachment(self, table: Oid) -> Option<Attachment> {
        self.find(&PARENTS, &[table], read_attachment)
    }

    pub fn parents(self, children: &[Oid]) -> Vec<Attachment> {
        self.attachments(&PARENTS, children)
    }

    pub fn children(self, parents: &[Oid]) -> Vec<Attachment> {
        self.attachments(&CHILDREN, parents)
    }

    fn attachments(self, index: &Index<server::FormData_pg_inherits>, oids: &[Oid]) -> Vec<Attachment> {
        let mut found = Vec::new();
        self.scan(index, oids, None, |row| found.push(read_attachment(row)));
        found
    }

    /// The table, then its ancestors, also past a pending detach. Empty if there is no such table.
    pub fn lineage(self, oid: Oid) -> Vec<Table> {
        let with_parent = |oid| {
            let mut table = self.table(oid)?;
            if let Some(attachment) = table.cached.is_partition.then(|| self.attachment(oid)).flatten() {
                table.attach(attachment);
            }
            Some(table)
        };
        std::iter::successors(with_parent(oid), |table| with_parent(table.tree_parent()?)).collect()
    }

    /// Visits the columns of these tables that are not dropped. They have no defaults, and only Babelfish's `rowversion` has a type.
    fn each_column(self, tables: &[Oid], mut visit: impl FnMut(Oid, Column)) {
        let (mut not_system, number) = (pg_sys::ScanKeyData::default(), pg_sys::Anum_pg_attribute_attnum as i16);
        let greater = pg_sys::BTGreaterStrategyNumber as u16;
        // SAFETY: the column is a `smallint`, which is passed by value.
        unsafe { pg_sys::ScanKeyInit(&mut not_system, number, greater, pg_sys::F_INT2GT.into(), 0.into()) };
        self.scan(&COLUMNS, tables, Some(not_system), |row| {
            if !row.attisdropped {
                let (generated, is_virtual) = (row.attgenerated != 0, row.attgenerated as u8 == b'v');
                let type_name = if self.is_row_version(row.atttypid.into()) { "sys.rowversion" } else { "" }.to_owned();
                let (number, name) = (row.attnum, self.name(&row.attname));
                visit(
                    row.attrelid.into(),
                    Column { number, name, type_name, generated, is_virtual, ..Column::default() },
                );
            }
        });
    }

    fn is_row_version(self, oid: Oid) -> bool {
        let is_it = |row: &CatalogRow<pg_sys::FormData_pg_type>| {
            ["rowversion", "timestamp"].contains(&&*self.name(&row.typname))
                && self.schema_name(row.typnamespace.into()).is_some_and(|it| it == "sys")
        };
        oid >= FIRST_USER_OID && self.latest().find(&TYPE, &[oid], is_it) == Some(true)
    }

    pub fn columns(self, table: Oid) -> Vec<Column> {
        let mut columns = Vec::new();
        self.each_column(&[table], |_, column| columns.push(column));
        columns.sort_by_key(|column| column.number);
        columns
    }

    /// Adds their columns, and the indexes that could be their replica identity, without names.
    pub fn add_columns_and_identities(self, tables: &mut [Table]) {
        let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
        let position: FxHashMap<_, _> = oids.iter().copied().zip(0..).collect();
        tables.iter_mut().for_each(|table| table.columns.reserve_exact(table.cached.column_count));
        self.each_column(&oids, |table, column| tables[position[&table]].columns.push(column));
        tables.iter_mut().for_each(|table| table.columns.sort_by_key(|column| column.number));
        self.each_identity_index(&oids, |table, index, numbers| {
            let table = &mut tables[position[&table]];
            table.unique_indexes.reserve_exact(1);
            table.unique_indexes.push(UniqueIndex { columns: names(&table.columns, numbers), ..index });
        });
    }

    /// Visits each primary key and chosen index that can serve as a replica identity, with its columns' numbers.
    fn each_identity_index(self, tables: &[Oid], mut visit: impl FnMut(Oid, UniqueIndex, Vec<i16>)) {
        self.scan(&INDEXES, tables, None, |row| {
            let (primary, identity) = (row.indisprimary, row.indisreplident);
            if (primary || identity) && row.indislive && row.indisvalid && row.indimmediate {
                // SAFETY: that is the column's type.
                let mut numbers = unsafe { row.numbers(pg_sys::Anum_pg_index_indkey) }.unwrap_or_default();
                numbers.truncate(row.indnkeyatts as usize);
                visit(row.indrelid.into(), UniqueIndex { primary, identity, ..UniqueIndex::default() }, numbers);
            }
        });
    }

    /// The numbers of the key columns that the table has under this replica identity. Empty if it has no such index.
    pub(in crate::pg) fn identity_key(self, table: Oid, identity: Identity) -> Vec<i16> {
        let mut key = Vec::new();
        self.each_identity_index(&[table], |_, index, numbers| {
            key.extend(numbers.iter().filter(|_| index.serves(identity)))
        });
        key
    }

    /// As in wal2json, the base of a domain over a domain is the inner domain.
    pub fn shown_type(self, oid: Oid, modifier: i32, include: &Include) -> (Oid, i32) {
        let base = self.find(&TYPE, &[oid], |row| {
            let is_replaced = include.domain_data_type && row.typtype as u8 == pg_sys::TYPTYPE_DOMAIN;
            is_replaced.then(|| (row.typbasetype.into(), row.typtypmod))
        });
        base.flatten().unwrap_or((oid, modifier))
    }

    /// As `format_type` prints it, or else as `pg_type` has it.
    pub fn type_name(self, oid: Oid, modifier: i32, include: &Include) -> String {
        let (oid, modifier) = self.shown_type(oid, modifier, include);
        let bare = (!include.typmod).then(|| self.find(&TYPE, &[oid], |row| self.name(&row.typname))).flatten();
        // SAFETY: raises for an unknown type, and the result is terminated.
        bare.unwrap_or_else(|| unsafe { self.string(pg_sys::format_type_with_typemod(oid.into(), modifier)) })
    }
}

fn read_attachment(row: &CatalogRow<server::FormData_pg_inherits>) -> Attachment {
    // SAFETY: the tuple is pinned while the row is lent.
    let pg_sys::ItemPointerData { ip_blkid: block, ip_posid: item } = unsafe { (*row.tuple).t_self };
    let (table, parent) = (row.inhrelid.into(), row.inhparent.into());
    Attachment { table, parent, detach_pending: row.inhdetachpending, address: [block.bi_hi, block.bi_lo, item] }
}

/// The name of the column with this number.
pub(super) fn name_of(columns: &[Column], number: i16) -> Option<String> {
    columns.iter().find(|column| column.number == number).map(|column| column.name.clone())
}

pub(super) fn names(columns: &[Column], numbers: impl IntoIterator<Item = i16>) -> Vec<String> {
    numbers.into_iter().filter_map(|number| name_of(columns, number)).collect()
}
