//! `preview`, `tree` and `describe`.

use partrep_core::checks::identity::identity_columns;
use partrep_core::checks::preview::{PreviewRow, Previewer, outline};
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::arguments::publication_names;
use crate::catalog::to_json;
use crate::checks::preview;
use crate::pg::{Call, Text, Value, cache, required};

#[pg_extern(sql = false)]
fn partrep_preview(call: Call, publications: Option<Text>, via_root: Option<bool>) {
    let forest = preview::published(&publication_names(publications));
    call.return_rows(Previewer::new(&forest, via_root).rows().map(preview_row));
}

#[pg_extern(sql = false)]
fn partrep_tree(call: Call, relation: Option<Oid>) {
    call.return_rows(preview::tree(required(relation, "relation").into()).into_iter().map(tree_row));
}

#[pg_extern(sql = false)]
fn partrep_describe(_call: Call, publications: Option<Text>) -> Text {
    Text(to_json(&preview::describe(&publication_names(publications))))
}

fn preview_row(row: PreviewRow<'_>) -> [Value<'_>; 13] {
    [
        Value::Oid(row.table.oid),
        row.root.map(Value::Oid).into(),
        row.published_as.map(Value::Oid).into(),
        Value::texts(row.publications),
        Value::texts(row.actions.iter().map(<&str>::from)),
        row.row_filter.into(),
        row.columns.map(Value::texts).into(),
        Value::word(row.table.identity),
        String::from(&*row.reason).into(),
        Value::texts(row.warnings.into_iter().map(|warning| warning.consequence)),
        row.update_filter.into(),
        row.delete_filter.into(),
        Value::texts(identity_columns(row.table).map(|column| column.name.as_str())),
    ]
}

fn tree_row(line: outline::OutlineLine) -> [Value<'static>; 7] {
    [
        line.label.into(),
        line.key.into(),
        line.bound.into(),
        line.estimated_rows.map(Value::BigInt).into(),
        line.bytes.and_then(cache::pretty_size).into(),
        line.bytes.map(Value::BigInt).into(),
        line.identity.into(),
    ]
}
