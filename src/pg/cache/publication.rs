//! Publications, as the resolver takes them.

use partrep_core::error::{Error, Result};
use partrep_core::model::{Actions, Member, Oid, Publication};
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use super::class::{Class, attribute, schema_name};
use super::row::{By, Row, cached, name, scan, scan_all};
use super::{compat, expression};
use crate::pg::sys::server;
use crate::pg::text;

type MemberRow = Row<server::FormData_pg_publication_rel>;

/// Its OID, and the publication without members.
fn options(row: &Row<pg_sys::FormData_pg_publication>) -> (Oid, Publication) {
    let publication = Publication {
        name: name(&row.pubname),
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
    };
    (row.oid.into(), publication)
}

fn named(name: &str) -> Option<(Oid, Publication)> {
    let name = text::to_server(name);
    // A longer key would be read past its end.
    if name.as_bytes().len() >= pg_sys::NAMEDATALEN as usize {
        return None;
    }
    // SAFETY: this cache holds `pg_publication` by name.
    unsafe { cached(SysCacheIdentifier::PUBLICATIONNAME, [name.as_ptr().into(), Datum::null()], options) }
}

fn member(row: &MemberRow) -> Member {
    // SAFETY: these are the types of the two columns.
    let (filter_tree, numbers) = unsafe {
        (row.text(server::Anum_pg_publication_rel_prqual), row.numbers(server::Anum_pg_publication_rel_prattrs))
    };
    let column = |number| Some(attribute(row.prrelid.into(), number)?.name);
    let columns = numbers.map(|numbers| numbers.into_iter().filter_map(column).collect());
    Member { filter_tree, columns, ..Member::default() }
}

fn unknown(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist")
}

/// The publication, with only those of its tables and schemas that bear on `lineage`.
/// Row filters are in `Member::filter_tree`. `None` if it does not exist.
pub fn publication_for(name: &str, lineage: &[Class]) -> Option<Publication> {
    let (oid, mut publication) = named(name)?;
    for table in lineage {
        let exists = |_: &Row<server::FormData_pg_publication_namespace>| ();
        // SAFETY: these caches hold the two catalogs by member and publication.
        let (member, schema) = unsafe {
            (
                cached(SysCacheIdentifier::PUBLICATIONRELMAP, [table.oid.into(), oid.into()], member),
                cached(SysCacheIdentifier::PUBLICATIONNAMESPACEMAP, [table.schema.into(), oid.into()], exists),
            )
        };
        publication.tables.extend(member.map(|member| (table.oid, member)));
        publication.schemas.extend(schema.map(|()| table.name.schema.clone()));
    }
    Some(publication)
}

/// The publication with all its tables and schemas, and its row filters as SQL too.
pub fn whole_publication(name: &str) -> Result<Publication> {
    let (oid, mut publication) = named(name).ok_or_else(|| unknown(name))?;
    let by = By::new(server::PublicationRelPrpubidIndexId, server::Anum_pg_publication_rel_prpubid);
    scan(by, &[oid], |row: &MemberRow| _ = publication.tables.insert(row.prrelid.into(), member(row)));
    scan_all(|row: &Row<server::FormData_pg_publication_namespace>| {
        if row.pnpubid == oid.into() {
            publication.schemas.extend(schema_name(row.pnnspid.into()));
        }
    });
    for (&table, member) in &mut publication.tables {
        if let Some(tree) = &member.filter_tree {
            // SAFETY: the tree is an expression over that table.
            unsafe {
                member.row_filter = expression::sql(tree, table);
                member.filter_columns = expression::columns(tree, table);
            }
        }
    }
    Ok(publication)
}

/// Those of this database, in order.
pub fn publication_names() -> Vec<String> {
    let mut names = Vec::new();
    scan_all(|row: &Row<pg_sys::FormData_pg_publication>| names.push(name(&row.pubname)));
    names.sort();
    names
}
