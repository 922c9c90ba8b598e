//! `preview`, `tree` and `describe`.

use partrep_core::checks::preview::{Previewer, Row, outline};

use crate::catalog::{cached, to_json};
use crate::pg::cache;
use crate::pg::call::{Call, Value};
use crate::pg::set::{Cell, Set};

sql_function!("partrep_preview", |call| {
    let survey = cached::survey(&publications(call));
    let mut set = Set::new(call);
    Previewer::new(&survey, call.boolean(1)).rows().for_each(|row| give_row(&mut set, &row));
});

sql_function!("partrep_tree", |call| {
    cached::tree(call.required_oid(0, "relation")).into_iter().map(tree_row).collect::<Vec<_>>()
});

sql_function!("partrep_describe", |call| Value::Text(to_json(&cached::describe(&publications(call)))));

fn publications(call: &Call) -> Vec<String> {
    cached::parse_publications(&call.required_text(0, "publications"))
}

fn give_row(set: &mut Set<13>, row: &Row) {
    let actions: Vec<_> = row.actions.iter().map(<&str>::from).collect();
    let warnings: Vec<_> = row.warnings.iter().map(|warning| warning.sentence.as_str()).collect();
    let identity_columns: Vec<_> = row.table.identity_columns().collect();
    set.push([
        Cell::Oid(Some(row.table.oid)),
        Cell::Oid(row.root),
        Cell::Oid(row.published_as),
        Cell::Texts(Some(&row.publications)),
        Cell::Texts(Some(&actions)),
        Cell::Text(row.row_filter.as_deref()),
        Cell::Texts(row.columns.as_deref()),
        Cell::Text(Some(&row.table.identity.to_string())),
        Cell::Text(Some(&row.reason)),
        Cell::Texts(Some(&warnings)),
        Cell::Text(row.update_filter.as_deref()),
        Cell::Text(row.delete_filter.as_deref()),
        Cell::Texts(Some(&identity_columns)),
    ]);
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
