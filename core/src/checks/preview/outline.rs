//! A tree as indented lines, with partitions in the order of their bounds.

use std::cmp::Ordering;

use super::node::{Node, depth_first};
use crate::model::{Bound, Kind, RangeDatum};

/// What a `Node` leaves out.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub bound: Option<String>,
    pub key: Option<String>,
    /// `None` if it could not be had.
    pub bytes: Option<i64>,
}

#[derive(Debug)]
pub struct Line {
    pub label: String,
    /// A partitioned table has the sum of its leaves' sizes.
    pub facts: Facts,
    /// For a partitioned table, the sum over the leaves that have an estimate.
    pub estimated_rows: Option<i64>,
    pub identity: String,
}

/// `facts` has one entry for each node.
pub fn lines(nodes: &[Node], mut facts: Vec<Facts>) -> Vec<Line> {
    let mut rows: Vec<_> = nodes.iter().map(|node| node.estimated_rows.filter(|_| !node.is_partitioned())).collect();
    for (at, parent) in nodes.iter().enumerate().rev().filter_map(|(at, node)| Some((at, node.parent?))) {
        rows[parent] = rows[at].into_iter().chain(rows[parent]).reduce(i64::saturating_add);
        facts[parent].bytes = facts[parent].bytes.zip(facts[at].bytes).map(|(sum, more)| sum + more);
    }
    let places: Vec<_> = facts.iter().map(|facts| place(facts.bound.as_deref())).collect();
    let order = depth_first(nodes, |one, other| compare(&places[one], &places[other]));
    let mut last_child = vec![0; nodes.len()];
    for &at in &order {
        nodes[at].parent.into_iter().for_each(|parent| last_child[parent] = at);
    }
    let mut indents = vec![String::new(); nodes.len()];
    let line = |at: usize| {
        let node = &nodes[at];
        let mut label = String::new();
        if let Some(parent) = node.parent {
            // ASCII, which every database's encoding has.
            let (branch, below) = if last_child[parent] == at { ("`- ", "   ") } else { ("|- ", "|  ") };
            label = format!("{}{branch}", indents[parent]);
            indents[at] = format!("{}{below}", indents[parent]);
        }
        label += &node.name.to_string();
        let notes = [
            (node.kind == Kind::Foreign, " (foreign)"),
            (node.unlogged, " (unlogged)"),
            (node.detach_pending, " (detach pending)"),
        ];
        label.extend(notes.into_iter().filter(|note| note.0).map(|note| note.1));
        Line { label, facts: std::mem::take(&mut facts[at]), estimated_rows: rows[at], identity: node.identity_text() }
    };
    order.into_iter().map(line).collect()
}

/// A value's rank (MINVALUE, number, other text, last), its number, and its text. Under pinned
/// settings dates and times sort as text. The type's own order would need the table's lock.
type Place = Vec<(u8, f64, String)>;

fn place(bound: Option<&str>) -> Place {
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

fn compare(one: &Place, other: &Place) -> Ordering {
    let mut parts =
        one.iter().zip(other).map(|(a, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then_with(|| a.2.cmp(&b.2)));
    parts.find(|order| order.is_ne()).unwrap_or(one.len().cmp(&other.len()))
}
