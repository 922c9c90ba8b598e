//! The queries with which each server sums up its own rows, so that equal tables need not be copied to be compared.
//!
//! A checksum is the sum of a 64-bit hash of each row. Those of a group's leaves add up, in whatever layout.

use super::{LeafCopy, LeafGroup};
use crate::model::{Table, types};
use crate::sql::{identifier, identifiers, literal};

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
    let condition = group.unexpired().map(|it| format!(" WHERE {it}")).unwrap_or_default();
    format!("CASE WHEN {is_same} THEN {} END", of_rows(group, &format!("ONLY {}{condition}", leaf.name)))
}

/// Calling these directly takes a third less time than `record_send`, which serves for any other type.
const SEND_FUNCTIONS: [(&str, &str); 9] = [
    ("integer", "int4send"),
    ("bigint", "int8send"),
    ("numeric", "numeric_send"),
    ("double precision", "float8send"),
    ("text", "textsend"),
    ("character varying", "varcharsend"),
    ("uuid", "uuid_send"),
    ("timestamp with time zone", "timestamptz_send"),
    ("timestamp without time zone", "timestamp_send"),
];

/// It calls only the types' send and output functions. A cast or a type's hash function could be any role's code.
fn of_rows(group: &LeafGroup, from_clause: &str) -> String {
    let (mut parts, mut binary, mut text) = (Vec::new(), Vec::new(), Vec::new());
    for (name, both) in group.columns.iter().zip(&group.types) {
        match SEND_FUNCTIONS.iter().find(|(type_name, _)| types::without_modifier(&both.own) == *type_name) {
            _ if !both.has_one_binary_form() => text.push(name),
            Some((_, send)) => parts.push(format!("{send}({})", identifier(name))),
            None => binary.push(name),
        }
    }
    parts.extend((!binary.is_empty()).then(|| format!("record_send(ROW({}))", identifiers(binary))));
    parts.extend((!text.is_empty()).then(|| format!("textsend(textin(record_out(ROW({}))))", identifiers(text))));
    // An array's hash is linear in those of its elements. Without the second one, two rows could exchange a value.
    let hash = format!("hashint8extended(0, hash_array_extended(ARRAY[{}], 0))", parts.join(", "));
    format!("(SELECT coalesce(sum({hash}), 0) FROM {from_clause})")
}
