//! A row as the arrays `columns` and `identity`.

use super::column::holder;
use super::{Field, RowLayout, RowValues, TableNames, json};
use crate::model::{Action, Lsn};

pub struct ChangeLine<'a, R> {
    pub action: Action,
    pub lsn: Lsn,
    pub names: &'a TableNames,
    pub layout: &'a RowLayout,
    /// The columns whose old values the leaf logs.
    pub identity: &'a [Field],
    pub old: Option<&'a R>,
    pub new: Option<&'a R>,
}

/// A change in format 1.
#[inline]
pub(super) fn in_arrays<R: RowValues>(out: &mut Vec<u8>, is_first: bool, line: &ChangeLine<R>) {
    if let Some(arrays) = &line.layout.arrays {
        arrays.change(out, is_first, line.action, |out| line.names.0.write(out), line.identity, [line.old, line.new]);
    }
}

/// An unchanged value that `new` lacks is taken from `old`, or else left out. With `name_rest`, those are listed.
#[inline]
pub(super) fn columns<R: RowValues>(out: &mut Vec<u8>, layout: &RowLayout, new: &R, old: Option<&R>, name_rest: bool) {
    let holder = |field| holder(field, new, old);
    let mut left_out = false;
    out.extend_from_slice(b",\"columns\":[");
    for column in &layout.columns {
        let Some(row) = holder(column.field) else {
            left_out = true;
            continue;
        };
        column.open.write(out);
        row.write(column.field, out);
        if !column.details.is_empty() {
            out.extend_from_slice(&column.details);
        }
        out.extend_from_slice(b"},");
    }
    close_array(out);
    if left_out && name_rest {
        let unchanged = layout.columns.iter().filter(|column| holder(column.field).is_none());
        json::array(out, "unchanged", unchanged, |column, out| json::string(out, column.name.as_bytes()));
    }
}

#[inline]
pub(super) fn identity(out: &mut Vec<u8>, layout: &RowLayout, fields: &[Field], row: Option<&impl RowValues>) {
    out.extend_from_slice(b",\"identity\":[");
    if let Some(row) = row {
        for &field in fields.iter().filter(|field| !row.is_unchanged(**field)) {
            layout.columns[usize::from(field.column)].open.write(out);
            row.write(field, out);
            out.extend_from_slice(b"},");
        }
    }
    close_array(out);
}

/// Each element was followed by a comma.
#[inline]
fn close_array(out: &mut Vec<u8>) {
    match out.last_mut() {
        Some(comma @ b',') => *comma = b']',
        _ => out.push(b']'),
    }
}
