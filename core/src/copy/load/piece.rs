//! The copy of one of the publisher's leaves.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::copy::shadow::Unit;
use crate::model::{Forest, Name, Oid};
use crate::sql::copy_source;

/// A leaf of the publisher that is not empty.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Source {
    pub oid: Oid,
    pub bytes: u64,
    /// Its partition constraint, if it can only be read through an ancestor. It is SQL for the publisher.
    pub constraint: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub leaf: Oid,
    pub name: Name,
    pub bytes: u64,
    /// The publisher's table that `statement` names.
    pub read_from: Oid,
    /// `COPY ... TO STDOUT`
    pub statement: String,
    pub binary: bool,
    pub columns: Vec<String>,
    /// The local table that takes the rows, and routes them if it is partitioned.
    pub into: Oid,
    pub routed: bool,
    pub owner: String,
}

pub fn pieces(forest: &Forest, units: &[Unit], sources: &[Source]) -> Vec<Piece> {
    let sources: HashMap<_, _> = sources.iter().map(|source| (source.oid, source)).collect();
    let of_units = units.iter().flat_map(|unit| unit.sources.iter().map(move |leaf| (unit, leaf)));
    of_units.filter_map(|(unit, leaf)| piece(forest, unit, sources.get(leaf)?)).collect()
}

fn piece(forest: &Forest, unit: &Unit, source: &Source) -> Option<Piece> {
    let (leaf, target) = (forest.table(source.oid)?, forest.table(unit.target)?);
    let sent = || forest.root(leaf).columns.iter().filter(|column| unit.columns.contains(&column.name));
    let binary = unit.converted.is_empty() && sent().all(|column| is_portable(&column.type_name));

    let filters = forest.route(leaf)?.copy_filters();
    let filters: Vec<_> = filters.iter().filter_map(|filter| filter.member.row_filter.as_deref()).collect();
    let mut conditions = Vec::from_iter((!filters.is_empty()).then(|| filters.join(" OR ")));
    let from = match &source.constraint {
        Some(constraint) => {
            conditions.push(format!("({constraint}) AND tableoid = {}", leaf.oid));
            target
        }
        None => leaf,
    };
    let generated = sent().any(|column| column.generated);
    let rows = copy_source(&from.name.to_string(), from.is_partitioned(), &unit.columns, &conditions, generated);
    Some(Piece {
        leaf: leaf.oid,
        name: leaf.name.clone(),
        bytes: source.bytes,
        read_from: from.oid,
        statement: format!("COPY {rows} TO STDOUT (FORMAT {})", if binary { "binary" } else { "text" }),
        binary,
        columns: unit.columns.clone(),
        into: unit.local.oid,
        routed: unit.local.is_partitioned(),
        owner: unit.local.owner.clone(),
    })
}

/// Whether the type's binary form means the same on another server. That of a user's type, which is
/// printed with its schema, may hold OIDs or differ by release.
fn is_portable(type_name: &str) -> bool {
    let unfit = ["reg", "aclitem", "gtsvector"];
    !type_name.contains('.') && !unfit.iter().any(|prefix| type_name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_built_in_types_without_oids_travel_in_binary() {
        assert!(["numeric(10,2)", "text[]", "timestamp(3) with time zone", "real"].into_iter().all(is_portable));
        assert!(!["public.mood", "regclass[]", "aclitem"].into_iter().any(is_portable));
    }
}
