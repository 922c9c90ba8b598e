//! A tree as indented lines, with partitions in the order of their bounds.

use std::cmp::Ordering;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::checks::identity::identity_text;
use crate::model::{Bound, Kind, Oid, RangeDatum, Table};

#[derive(Debug)]
pub struct OutlineLine {
    pub label: String,
    pub key: Option<String>,
    pub bound: Option<String>,
    /// `None` if it could not be measured. For a partitioned table, the sum over its leaves.
    pub bytes: Option<i64>,
    /// For a partitioned table, the sum over the leaves that have an estimate.
    pub estimated_rows: Option<i64>,
    pub identity: String,
}

/// `bounds` are as `pg_get_expr` prints them, and `size` measures a leaf.
pub fn lines(tables: &[Table], mut bounds: FxHashMap<Oid, String>, size: fn(Oid) -> Option<i64>) -> Vec<OutlineLine> {
    let keys: FxHashMap<_, _> = tables.iter().map(|table| (table.oid, sort_key(bounds.get(&table.oid)))).collect();
    let tables = depth_first(tables, |one, other| compare(&keys[&one.oid], &keys[&other.oid]));
    let position: FxHashMap<_, _> = tables.iter().enumerate().map(|(at, table)| (table.oid, at)).collect();
    let partitions = tables.iter().enumerate().filter_map(|(at, table)| Some((at, position[&table.tree_parent()?])));
    let line = |table: &&Table| OutlineLine {
        label: label(table),
        key: table.key.as_ref().map(ToString::to_string),
        bound: bounds.remove(&table.oid),
        bytes: if table.is_partitioned() { Some(0) } else { size(table.oid) },
        estimated_rows: table.cached.estimated_rows.filter(|_| !table.is_partitioned()),
        identity: identity_text(table),
    };
    let mut lines: Vec<_> = tables.iter().map(line).collect();
    let mut last_child = vec![0; lines.len()];
    for (at, parent) in partitions.clone().rev() {
        let (rows, bytes, sum) = (lines[at].estimated_rows, lines[at].bytes, &mut lines[parent]);
        sum.estimated_rows = rows.into_iter().chain(sum.estimated_rows).reduce(i64::saturating_add);
        sum.bytes = sum.bytes.zip(bytes).map(|(sum, more)| sum + more);
        last_child[parent] = last_child[parent].max(at);
    }
    let mut indents = vec![String::new(); lines.len()];
    for (at, parent) in partitions {
        // ASCII, which every database's encoding has.
        let (branch, below) = if last_child[parent] == at { ("`- ", "   ") } else { ("|- ", "|  ") };
        lines[at].label.insert_str(0, &format!("{}{branch}", indents[parent]));
        indents[at] = format!("{}{below}", indents[parent]);
    }
    lines
}

fn label(table: &Table) -> String {
    let notes = [
        (table.kind == Kind::Foreign, " (foreign)"),
        (table.unlogged, " (unlogged)"),
        (table.detach_pending, " (detach pending)"),
    ];
    notes.into_iter().filter(|note| note.0).fold(table.name.to_string(), |label, note| label + note.1)
}

/// Each table followed by its partitions, with siblings in this order. Roots keep the order that they have.
pub(super) fn depth_first(tables: &[Table], order: impl Fn(&Table, &Table) -> Ordering) -> Vec<&Table> {
    let mut children = tables.iter().rev().into_group_map_by(|table| table.tree_parent());
    let (mut waiting, mut visited) = (children.remove(&None).unwrap_or_default(), Vec::with_capacity(tables.len()));
    while let Some(table) = waiting.pop() {
        visited.push(table);
        waiting.extend(children.remove(&Some(table.oid)).into_iter().flatten().sorted_by(|a, b| order(b, a)));
    }
    visited
}

/// For each value of a bound: its rank (MINVALUE, number, other text, last), its number, and its text.
/// Under pinned settings, dates and times sort as text. The type's own order would need the table's lock.
type SortKey = Vec<(u8, f64, String)>;

fn sort_key(bound: Option<&String>) -> SortKey {
    let value = |text: &str| text.parse().map_or((2, 0.0, text.to_owned()), |number| (1, number, text.to_owned()));
    let mark = |rank| (rank, 0.0, String::new());
    let datum =
        |datum: &RangeDatum| datum.value().map_or(mark(if *datum == RangeDatum::MinValue { 0 } else { 3 }), value);
    match bound.and_then(|text| text.parse().ok()) {
        Some(Bound::Range { from, .. }) => from.iter().map(datum).collect(),
        Some(Bound::List(values)) => values.iter().map(|text| text.as_deref().map_or(mark(3), value)).collect(),
        Some(Bound::Hash { remainder, .. }) => vec![value(&remainder.to_string())],
        Some(Bound::Default) | None => vec![mark(4)],
    }
}

fn compare(one: &SortKey, other: &SortKey) -> Ordering {
    let mut parts =
        one.iter().zip(other).map(|(a, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then_with(|| a.2.cmp(&b.2)));
    parts.find(|order| order.is_ne()).unwrap_or(one.len().cmp(&other.len()))
}
