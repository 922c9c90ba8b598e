//! The queries with which each server sums up its own rows, so that equal tables need not be copied to be compared.
//!
//! A checksum is the sum of a 64-bit hash of each row. Those of a group's leaves add up, in whatever layout.

use itertools::Itertools;

use super::{LeafCopy, LeafGroup};
use crate::model::Table;
use crate::sql::{identifiers, literal};

pub type Checksum = i128;

/// One query locks no more tables than this, and reads about so many bytes at most unless one group has more.
pub const TABLES_PER_QUERY: usize = 100;
pub const BYTES_PER_QUERY: u64 = 64 << 20;

/// A query for a JSON array of these checksums.
pub fn query(checksums: &[String]) -> String {
    format!("SELECT to_json(ARRAY[{}]::numeric[])", checksums.join(", "))
}

/// NULL if the leaf has a new file, which looks empty to an older snapshot.
pub fn of_published(group: &LeafGroup, copy: &LeafCopy, leaf: &Table) -> String {
    let is_same = format!("{}::regclass::oid = {}", literal(&copy.from_name), copy.read_from);
    let has_same_file = format!("pg_relation_filenode({}) = {}", leaf.oid, leaf.filenode);
    format!("CASE WHEN {is_same} AND {has_same_file} THEN {} END", of_rows(group, &copy.from_clause))
}

/// NULL if another table has taken its name.
pub fn of_local(group: &LeafGroup, leaf: &Table) -> String {
    let is_same = format!("{}::regclass::oid = {}", literal(&leaf.name.to_string()), leaf.oid);
    format!("CASE WHEN {is_same} THEN {} END", of_rows(group, &format!("ONLY {}", leaf.name)))
}

/// It calls only the types' send and output functions. A cast or a hash function could be any role's code.
fn of_rows(group: &LeafGroup, from_clause: &str) -> String {
    let columns = |binary: bool| {
        let both = group.columns.iter().zip(&group.types);
        identifiers(both.filter(|(_, types)| types.has_one_binary_form() == binary).map(|(name, _)| name))
    };
    let (binary, text) = (columns(true), columns(false));
    let text = if text.is_empty() { text } else { format!("textin(record_out(ROW({text})))") };
    let fields = [binary, text].iter().filter(|fields| !fields.is_empty()).join(", ");
    format!("(SELECT coalesce(sum(hash_array_extended(ARRAY[record_send(ROW({fields}))], 0)), 0) FROM {from_clause})")
}
