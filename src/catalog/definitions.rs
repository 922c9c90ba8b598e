//! Tables' definitions, types and sequences, read from either server.

use std::collections::HashMap;

use itertools::Itertools;
use partrep_core::model::{Definition, Description, Oid, SequenceDefinition, Table, UserType};

use super::{Server, oids, rows, to_json, values};

pub(super) const DEFINITIONS: &str = include_str!("sql/definitions.sql");

/// Fills in the fields that a table's column shares with the parts of a type.
pub(super) fn with_column_fields(query: &str) -> String {
    query.replace(":column_fields", include_str!("sql/columns.sql").trim())
}

pub(super) fn types_query() -> String {
    with_column_fields(include_str!("sql/types.sql"))
}

/// With `minds_locks`, it does not wait for a table that is locked.
pub fn of_tables(server: &dyn Server, tables: &[Oid], minds_locks: bool) -> Vec<Definition> {
    if tables.is_empty() { Vec::new() } else { rows(server, DEFINITIONS, &[&tables, &minds_locks]) }
}

pub fn types(server: &dyn Server, of_tables: &[Oid], also: &[Oid]) -> Vec<UserType> {
    rows(server, &types_query(), &[&of_tables, &also])
}

pub fn sequence(server: &dyn Server, oid: Oid) -> Option<SequenceDefinition> {
    sequences(server, None, &[oid], None).pop()
}

/// `schemas` are those whose standalone sequences are wanted, or `None` for all.
pub fn sequences(
    server: &dyn Server,
    of_tables: Option<&[Oid]>,
    also: &[Oid],
    schemas: Option<Vec<&String>>,
) -> Vec<SequenceDefinition> {
    rows(server, include_str!("sql/sequence_definitions.sql"), &[&of_tables, &also, &schemas.map(|it| to_json(&it))])
}

fn roots(description: &Description) -> Vec<Oid> {
    description.tables.iter().filter(|table| table.parent.is_none()).map(|table| table.oid).collect()
}

/// Adds the types of the roots and `also` those, and the definitions that are wanted.
pub fn add_some(server: &dyn Server, description: &mut Description, also: &[Oid], is_wanted: impl Fn(&Table) -> bool) {
    let wanted = description.tables.iter().filter(|table| is_wanted(table)).map(|table| table.oid).collect_vec();
    description.add_definitions(of_tables(server, &wanted, true));
    let has_user_type = description.tables.iter().flat_map(|table| &table.columns).any(|it| it.type_name.contains('.'));
    if has_user_type || !also.is_empty() {
        description.types = types(server, &roots(description), also);
    }
}

/// For a description of all that is published. `also` are further types and sequences, and `is_wanted` sees each table's version.
pub fn add_all(server: &dyn Server, description: &mut Description, also: &[Oid], is_wanted: impl Fn(&Table) -> bool) {
    let versions: HashMap<Oid, i64> = values(server, include_str!("sql/versions.sql"), &[]).pop().unwrap_or_default();
    for table in &mut description.tables {
        table.version = Some(versions.get(&table.oid).copied().unwrap_or(0));
    }
    add_some(server, description, also, is_wanted);
    description.sequences = sequences(server, Some(&roots(description)), also, whole_schemas(description));
}

/// Those of which every table is published. `None` stands for all.
fn whole_schemas(description: &Description) -> Option<Vec<&String>> {
    let publications = &description.publications;
    publications.iter().all(|it| !it.all_tables).then(|| publications.iter().flat_map(|it| &it.schemas).collect())
}

/// The types in those schemas, whether a table uses them or not.
pub fn types_of_schemas(server: &dyn Server, description: &Description) -> Vec<Oid> {
    let sql = "SELECT t.oid FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
        WHERE t.oid::int8 >= 16384 AND (typtype IN ('e', 'd') OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
          AND nspname !~ '^(pg_|partrep$)' AND ($1 IS NULL OR nspname IN (SELECT json_array_elements_text($1::json)))";
    match whole_schemas(description) {
        Some(schemas) if schemas.is_empty() => Vec::new(),
        schemas => oids(server, sql, &[&schemas.map(|it| to_json(&it))]),
    }
}

/// The same, with every definition that there is.
pub fn add_every(server: &dyn Server, description: &mut Description) {
    add_all(server, description, &[], |table| table.version != Some(0));
}
