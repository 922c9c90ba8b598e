//! Columns and their values, as both formats take them.

use super::{Include, json, value};
use crate::model::Oid;

/// A column of the table whose name the lines bear.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OutputColumn {
    pub name: String,
    /// Its index in the leaf's rows.
    pub source: u16,
    pub number: i16,
    pub type_oid: Oid,
    pub type_modifier: i32,
    /// As `format_type` prints it.
    pub type_name: String,
    pub not_null: bool,
    pub default: Option<String>,
    pub in_primary_key: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// Its index in the layout.
    pub column: u16,
    /// Its index in the leaf's rows.
    pub source: u16,
}

/// A row of the leaf.
pub trait RowValues {
    fn is_null(&self, field: Field) -> bool;
    /// Whether it is a TOASTed value that the log does not have.
    fn is_unchanged(&self, field: Field) -> bool;
    /// Writes the value as JSON.
    fn write(&self, field: Field, out: &mut Vec<u8>);
}

/// The row that has a column's new value. An unchanged one that `new` lacks is taken from `old`.
#[inline(always)]
pub(super) fn holder<'a, R: RowValues>(field: Field, new: &'a R, old: Option<&'a R>) -> Option<&'a R> {
    match new.is_unchanged(field) {
        false => Some(new),
        true => old.filter(|old| !old.is_null(field) && !old.is_unchanged(field)),
    }
}

impl OutputColumn {
    pub(super) fn write_details(&self, out: &mut Vec<u8>, include: &Include) {
        if include.not_null {
            json::key(out, "optional");
            value::boolean(out, !self.not_null);
        }
        if include.column_positions {
            json::key(out, "position");
            value::integer(out, self.number.into());
        }
        if include.default {
            json::key(out, "default");
            json::optional(out, self.default.as_deref());
        }
    }
}

pub(super) fn name_and_type(column: &OutputColumn, include: &Include) -> Vec<u8> {
    let mut text = b"{\"name\":".to_vec();
    json::string(&mut text, column.name.as_bytes());
    if include.types {
        json::member(&mut text, "type", without_lone_quotes(&column.type_name));
    }
    if include.type_oids {
        json::key(&mut text, "typeoid");
        value::integer(&mut text, column.type_oid.into());
    }
    text
}

/// wal2json prints the type `"Mood"` as `Mood`, but `"Mood"[]` as it is.
pub(super) fn without_lone_quotes(type_name: &str) -> &str {
    let inside = type_name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.filter(|inside| !inside.contains('"')).unwrap_or(type_name)
}
