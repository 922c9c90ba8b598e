//! Publications, as the resolver takes them.

use partrep_core::model::{Actions, Member, Oid, Publication, Table};
use pgrx::pg_sys;

use super::CatalogSnapshot;
use super::expression::columns_read;
use super::index::{MEMBER, MEMBER_SCHEMA, MEMBERS, PUBLICATION};
use super::snapshot::CatalogRow;
use super::table::names;
use crate::pg::sys::server;
use crate::pg::{compat, text};

impl CatalogSnapshot<'_> {
    /// Its OID, and the publication without members. They are always as of the latest command.
    fn publication_options(self, name: &str) -> Option<(Oid, Publication)> {
        // A system cache would read a longer name past its end.
        let key = Some(text::to_server(name)).filter(|key| key.count_bytes() < pg_sys::NAMEDATALEN as usize)?;
        // SAFETY: the name is only read.
        let oid = unsafe { pg_sys::get_publication_oid(key.as_ptr(), true) }.into();
        let publication = self.latest().find(&PUBLICATION, &[oid], |row| Publication {
            name: name.to_owned(),
            all_tables: row.puballtables,
            via_root: row.pubviaroot,
            actions: Actions {
                insert: row.pubinsert,
                update: row.pubupdate,
                delete: row.pubdelete,
                truncate: row.pubtruncate,
            },
            generated_columns: compat::publishes_generated_columns(row),
            ..Publication::default()
        });
        Some((oid, publication?))
    }

    /// The row filter is always given as a node tree, and `with_sql` also as SQL and as the columns that it reads.
    fn member(self, row: &CatalogRow<server::FormData_pg_publication_rel>, with_sql: bool) -> Member {
        let table = row.prrelid.into();
        // SAFETY: these are the types of the two columns, and the filter is an expression over that table.
        unsafe {
            let filter = row.node_tree(server::Anum_pg_publication_rel_prqual);
            let (list, printed) =
                (row.numbers(server::Anum_pg_publication_rel_prattrs), filter.as_ref().filter(|_| with_sql));
            Member {
                row_filter: printed.and_then(|tree| self.deparse(tree, Some(table))),
                filter_columns: printed.map(|tree| columns_read(tree, &self.columns(table))).unwrap_or_default(),
                filter_tree: filter.as_ref().map(|tree| self.string(tree.as_ptr())),
                columns: list.map(|numbers| names(&self.columns(table), numbers)),
            }
        }
    }

    /// The publication, with only those of its tables and schemas that bear on `lineage`.
    pub fn publication_for(self, name: &str, lineage: &[Table]) -> Option<Publication> {
        let (oid, mut publication) = self.publication_options(name)?;
        for table in lineage {
            let member = self.find(&MEMBER, &[table.oid, oid], |row| self.member(row, false));
            publication.tables.extend(member.map(|member| (table.oid, member)));
            let schema = self.find(&MEMBER_SCHEMA, &[table.cached.schema, oid], |_| table.name.schema.clone());
            publication.schemas.extend(schema);
        }
        Some(publication)
    }

    /// The publication with all its tables and schemas.
    pub fn whole_publication(self, name: &str) -> Option<Publication> {
        let (oid, mut publication) = self.publication_options(name)?;
        self.scan(&MEMBERS, &[oid], None, |row| {
            _ = publication.tables.insert(row.prrelid.into(), self.member(row, true))
        });
        self.search(&MEMBER_SCHEMA, &mut [], |row| {
            if row.pnpubid == oid.into() {
                publication.schemas.extend(self.schema_name(row.pnnspid.into()));
            }
        });
        Some(publication)
    }

    /// Those of this database, in order.
    pub fn publication_names(self) -> Vec<String> {
        let mut names = Vec::new();
        self.search(&PUBLICATION, &mut [], |row| names.push(self.name(&row.pubname)));
        names.sort();
        names
    }
}
