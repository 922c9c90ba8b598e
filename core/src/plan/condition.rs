//! The SQL condition that picks the rows of a published partition from a local table that is not partitioned like it.

use itertools::Itertools;

use super::Subscriber;
use crate::model::{Bound, Column, Fit, Key, KeyPart, Order, RangeDatum, Strategy, types};
use crate::sql::{identifier, literal};

/// PostgreSQL's `HASH_PARTITION_SEED`, and what `hash_combine64` adds to the hash of a key's only part. Stored
/// partitions depend on both, so they never change.
const HASH_SEED: u64 = 0x7A5B_2236_7996_DCFD;
const HASH_OFFSET: u64 = 0x49A0_F4DD_15E5_A8E3;

/// A part of the publisher's key, as a local column.
pub struct KeyColumn<'a> {
    name: String,
    /// These two are SQL of this server's.
    type_name: &'a str,
    collate: String,
    order: &'a Order,
}

impl<'a> KeyColumn<'a> {
    /// `None` unless this server can tell where the publisher puts each value.
    pub fn all_of(key: &'a Key, published: &[Column], own: &'a [Column], server: &dyn Subscriber) -> Option<Vec<Self>> {
        let column = |KeyPart { column, operator_class, order, .. }: &'a KeyPart| {
            let (name, order) = column.as_ref().zip(order.as_ref()).filter(|_| operator_class.is_none())?;
            let is_it = |column: &&Column| column.name == *name;
            let (from, to) = (&published.iter().find(is_it)?.type_name, &own.iter().find(is_it)?.type_name);
            let is_alike = match key.strategy {
                Strategy::Range => types::sorts_alike(from, to) || order.is_enum(),
                Strategy::List => true,
                Strategy::Hash => {
                    types::hashes_alike(from, to) && !from.contains('.') && order.type_name != "character"
                }
            };
            (is_alike && matches!(types::fit(from, to, false), Fit::Same | Fit::Wider)).then_some(())?;
            let collate = match &order.collation {
                Some(collation) if key.strategy == Strategy::Range => {
                    format!(" COLLATE {}", server.collation_like(collation)?)
                }
                Some(collation) => collation.deterministic.then(|| " COLLATE \"C\"".to_owned())?,
                None => String::new(),
            };
            Some(Self { name: identifier(name).into_owned(), type_name: to, collate, order })
        };
        key.parts.iter().map(column).collect()
    }

    /// What a value is cast to, so that it sorts as on the publisher. An enum's order may be another here.
    pub fn sorting_type(&self) -> Option<String> {
        (!self.order.is_enum()).then(|| format!("{}{}", self.type_name, self.collate))
    }

    fn value(&self) -> String {
        format!("{}{}", self.name, self.collate)
    }
}

/// `None` for a DEFAULT, and where it cannot be written. The condition may be NULL for a row of another partition.
pub fn of_bound(columns: &[KeyColumn], bound: &Bound) -> Option<String> {
    match (bound, columns) {
        (Bound::List(values), [column]) => {
            let null = values.contains(&None).then(|| format!("{} IS NULL", column.name));
            Some(null.into_iter().chain([one_of(&column.value(), values.iter().flatten())]).join(" OR "))
        }
        (Bound::Range { from, to }, [column]) if column.order.is_enum() => {
            let labels = &column.order.labels;
            let position = |end: &[RangeDatum]| match end.first()? {
                RangeDatum::MinValue => Some(0),
                RangeDatum::Value(value) => labels.iter().position(|label| label == value),
                RangeDatum::MaxValue => Some(labels.len()),
            };
            let within = labels.get(position(from)?..position(to)?).filter(|_| !labels.is_empty())?;
            Some(one_of(&format!("{}::text", column.name), within))
        }
        (Bound::Range { from, to }, _) if columns.iter().all(|column| !column.order.is_enum()) => {
            let not_null = columns.iter().map(|column| format!("{} IS NOT NULL", column.name));
            let ends = [range_end(columns, from, [">=", ">"]), range_end(columns, to, ["<", "<="])];
            Some(not_null.chain(ends.into_iter().flatten()).join(" AND "))
        }
        (Bound::Hash { modulus, remainder }, [KeyColumn { name, order, .. }]) => {
            let as_bytes = order.collation.as_ref().map(|it| format!("convert_to({name}, {})", literal(&it.encoding)));
            let hash = format!("hash_record_extended(ROW({}), {HASH_SEED})", as_bytes.as_ref().unwrap_or(name));
            let unsigned = format!("({hash}::numeric + {HASH_OFFSET} + {0}) % {0}", 1_u128 << 64);
            Some(format!("CASE WHEN {name} IS NULL THEN 0 ELSE {unsigned} END % {modulus} = {remainder}"))
        }
        _ => None,
    }
}

fn one_of<'v>(value: &str, list: impl IntoIterator<Item = &'v String>) -> String {
    match list.into_iter().map(|item| literal(item)).join(", ") {
        list if list.is_empty() => "false".to_owned(),
        list => format!("{value} IN ({list})"),
    }
}

/// The second operator is for an end whose values are followed by MAXVALUE.
fn range_end(columns: &[KeyColumn], end: &[RangeDatum], operators: [&str; 2]) -> Option<String> {
    let values = end.iter().map_while(RangeDatum::value).map(literal).collect_vec();
    let operator = operators[usize::from(end.get(values.len()) == Some(&RangeDatum::MaxValue))];
    let columns = columns.iter().take(values.len()).map(KeyColumn::value).join(", ");
    (!values.is_empty()).then(|| format!("({columns}) {operator} ({})", values.join(", ")))
}
