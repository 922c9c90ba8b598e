//! A row as the arrays `columns` and `identity`.

use super::{Field, RowLayout, json};

/// A row of the leaf.
pub trait RowValues {
    fn is_null(&self, field: Field) -> bool;
    /// Whether it is a TOASTed value that the log does not have.
    fn is_unchanged(&self, field: Field) -> bool;
    /// Writes the value as JSON.
    fn write(&self, field: Field, out: &mut Vec<u8>);
}

/// An unchanged value that `new` lacks is taken from `old`, or else left out. With `name_rest`, those are listed.
#[inline]
pub(super) fn columns<R: RowValues>(out: &mut Vec<u8>, layout: &RowLayout, new: &R, old: Option<&R>, name_rest: bool) {
    let holder = |field| match new.is_unchanged(field) {
        false => Some(new),
        true => old.filter(|old| !old.is_null(field) && !old.is_unchanged(field)),
    };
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
        out.extend_from_slice(b",\"unchanged\":[");
        for column in layout.columns.iter().filter(|column| holder(column.field).is_none()) {
            json::string(out, column.name.as_bytes());
            out.push(b',');
        }
        close_array(out);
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
