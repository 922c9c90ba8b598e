//! `preview`, `tree` and `describe`.

use partrep_core::preview::{Previewer, Row, outline};

use crate::catalog::{cached, to_json};
use crate::pg::cache;
use crate::pg::call::{Call, Value};

sql_function!("partrep_preview", |call| {
    let survey = cached::survey(&publications(call));
    call.stream(Previewer::new(&survey, call.boolean(1)).rows().map(preview_row))
});

sql_function!("partrep_tree", |call| {
    cached::tree(call.required_oid(0, "relation")).into_iter().map(tree_row).collect::<Vec<_>>()
});

sql_function!("partrep_describe", |call| Value::Text(to_json(&cached::describe(&publications(call)))));

fn publications(call: &Call) -> Vec<String> {
    cached::parse_publications(&call.required_text(0, "publications"))
}

fn words(words: impl IntoIterator<Item = impl Into<String>>) -> Value {
    Value::Texts(words.into_iter().map(Into::into).collect())
}

fn preview_row(row: Row) -> Vec<Value> {
    vec![
        Value::Oid(row.table.oid),
        row.root.map(Value::Oid).into(),
        row.published_as.map(Value::Oid).into(),
        words(row.publications),
        words(row.actions.iter().map(<&str>::from)),
        row.row_filter.into(),
        row.columns.map(words).into(),
        Value::word(row.table.identity),
        row.reason.into(),
        words(row.warnings.into_iter().map(|warning| warning.sentence)),
        row.update_filter.into(),
        row.delete_filter.into(),
        words(row.table.identity_columns()),
    ]
}

fn tree_row(line: outline::Line) -> Vec<Value> {
    vec![
        line.label.into(),
        line.facts.key.into(),
        line.facts.bound.into(),
        line.estimated_rows.map(Value::BigInt).into(),
        line.facts.bytes.and_then(cache::pretty_size).into(),
        line.facts.bytes.map(Value::BigInt).into(),
        line.identity.into(),
    ]
}
