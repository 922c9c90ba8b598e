//! `preview`, `tree` and `describe`.

use partrep_core::checks::preview::{Previewer, Row, outline};
use pgrx::{pg_extern, pg_sys::Oid};

use super::arguments::publication_names;
use crate::catalog::{cached, to_json};
use crate::pg::cache;
use crate::pg::call::{Call, Text, required};
use crate::pg::datum::Value;

#[pg_extern(sql = false)]
fn partrep_preview(call: Call, publications: Option<Text>, via_root: Option<bool>) {
    let survey = cached::survey(&publication_names(publications));
    call.return_rows(Previewer::new(&survey, via_root).rows().map(preview_row));
}

#[pg_extern(sql = false)]
fn partrep_tree(call: Call, relation: Option<Oid>) {
    call.return_rows(cached::tree(required(relation, "relation").into()).into_iter().map(tree_row));
}

#[pg_extern(sql = false)]
fn partrep_describe(_call: Call, publications: Option<Text>) -> Text {
    Text(to_json(&cached::describe(&publication_names(publications))))
}

fn preview_row(row: Row<'_>) -> [Value<'_>; 13] {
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
        Value::texts(row.warnings.into_iter().map(|warning| warning.sentence)),
        row.update_filter.into(),
        row.delete_filter.into(),
        Value::texts(row.table.identity_columns()),
    ]
}

fn tree_row(line: outline::Line) -> [Value<'static>; 7] {
    [
        line.label.into(),
        line.facts.key.into(),
        line.facts.bound.into(),
        line.estimated_rows.map(Value::BigInt).into(),
        line.facts.bytes.and_then(cache::pretty_size).into(),
        line.facts.bytes.map(Value::BigInt).into(),
        line.identity.into(),
    ]
}
