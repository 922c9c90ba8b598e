//! The `COPY` that reads one of the publisher's leaves, for a fill and for `subscribe`.
//!
//! A grant on a partitioned table does not extend to its partitions. So a leaf that the role may not read is read
//! through an ancestor, with the leaf's partition constraint as the condition.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{ColumnTypes, LeafGroup};
use crate::model::{Forest, Name, Oid};
use crate::sql::identifier;

/// What the publisher's role may read of one table. The texts are SQL for the publisher, and run only there.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct ReadAccess {
    pub oid: Oid,
    pub name: String,
    pub bytes: u64,
    /// The columns that it may not select, `tableoid` included.
    pub denied: Vec<String>,
    /// The partition constraint of a leaf that has denied columns.
    pub constraint: Option<String>,
    /// The columns of Babelfish's `sql_variant`. A WAL sender prints their bytes, and any other session only their values.
    pub variants: Vec<String>,
}

type Access = HashMap<Oid, ReadAccess>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyPurpose {
    /// The rows that apply would have inserted, as text.
    Shadow,
    /// The rows that PostgreSQL's own first copy takes, in binary if their types allow it.
    FirstLoad,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeafCopy {
    pub leaf: Oid,
    pub name: Name,
    pub bytes: u64,
    /// The table that `statement` names: the leaf or an ancestor.
    pub read_from: Oid,
    /// The partition constraint that `statement` relies on, if it reads an ancestor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constraint: Option<String>,
    pub statement: String,
    /// What follows FROM in a query for the same rows, and the name in it.
    #[serde(skip)]
    pub from_clause: String,
    #[serde(skip)]
    pub from_name: String,
    pub binary: bool,
    /// Whether a query of `from_clause` prints a value otherwise than apply gets it.
    #[serde(skip)]
    pub has_variants: bool,
    pub columns: Vec<String>,
    /// The local table that takes the rows. `routed` says that it is partitioned.
    pub into: Oid,
    pub routed: bool,
    /// The leaves of a partitioned table that takes no other rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_leaves: Vec<Oid>,
    pub owner: String,
}

impl LeafCopy {
    /// `access` covers the leaf and its ancestors. Returns `None` if the leaf is unknown.
    pub fn new(forest: &Forest, access: &Access, group: &LeafGroup, leaf: Oid, purpose: CopyPurpose) -> Option<Self> {
        let (leaf, own) = (forest.table(leaf)?, access.get(&leaf)?);
        let filters: Vec<_> = match purpose {
            CopyPurpose::Shadow => group.filters.clone(),
            CopyPurpose::FirstLoad => {
                forest.route(leaf)?.copy_filters().iter().filter_map(|it| it.member.row_filter.clone()).collect()
            }
        };
        let constraint = |from: &ReadAccess| own.constraint.clone().filter(|_| from.oid != leaf.oid);
        let lacking_columns = |from: &&ReadAccess| {
            let conditions = filters.concat() + &constraint(from).unwrap_or_default();
            let is_read = |name: &&String| group.columns.contains(name) || conditions.contains(&*identifier(name));
            from.denied.iter().filter(is_read).count()
        };
        // The nearest table that lacks no grant. If there is none, the publisher's error says what is missing.
        let from = forest.lineage(leaf).filter_map(|table| access.get(&table.oid)).min_by_key(lacking_columns)?;

        let mut conditions = Vec::from_iter(constraint(from));
        if from.oid != leaf.oid && !from.denied.iter().any(|name| name == "tableoid") {
            conditions.push(format!("tableoid = {}", leaf.oid));
        }
        conditions.extend((!filters.is_empty()).then(|| format!("({})", filters.join(") OR ("))));
        conditions.extend(group.unexpired());
        let sent = || forest.root(leaf).columns.iter().filter(|column| group.columns.contains(&column.name));
        let as_sent = |name: &String| match own.variants.contains(name) {
            true => format!("sys.sqlvariantsend({}::sys.sql_variant)", identifier(name)),
            false => identifier(name).into_owned(),
        };
        let has_variants = group.columns.iter().any(|name| own.variants.contains(name));
        let (columns, only) =
            (group.columns.iter().map(as_sent).join(", "), if from.oid == leaf.oid { "ONLY " } else { "" });
        let from_clause = match conditions.as_slice() {
            [] => format!("ONLY {}", from.name),
            all => format!("{only}{} WHERE ({})", from.name, all.join(") AND (")),
        };
        // The COPY of a table is faster than that of a query, but takes no generated column.
        let rows = match conditions.is_empty() && !has_variants && !sent().any(|column| column.generated) {
            true => format!("{} ({columns})", from.name),
            false => format!("(SELECT {columns} FROM {from_clause})"),
        };
        let binary = purpose == CopyPurpose::FirstLoad && group.types.iter().all(ColumnTypes::has_one_binary_form);
        Some(Self {
            leaf: leaf.oid,
            name: leaf.name.clone(),
            bytes: own.bytes,
            read_from: from.oid,
            constraint: constraint(from),
            statement: format!("COPY {rows} TO STDOUT (FORMAT {})", if binary { "binary" } else { "text" }),
            from_clause,
            from_name: from.name.clone(),
            binary,
            has_variants,
            columns: group.columns.clone(),
            into: group.local.oid,
            routed: group.local.is_partitioned(),
            own_leaves: group
                .leaves
                .iter()
                .take_while(|_| group.local.is_partitioned() && group.sources.len() == 1)
                .map(|it| it.oid)
                .collect(),
            owner: group.local.owner.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::shadow::tests::forest;

    const ALL: &[&str] = &["tableoid", "id", "day", "secret"];

    /// The statement for column `id` of leaf 2, given the denied columns of the leaf and of its root.
    fn statement(on_leaf: &[&str], on_root: &[&str], filters: &[&str]) -> String {
        let strings = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        let access = [(2, "leaf", on_leaf), (1, "root", on_root)].map(|(oid, name, denied)| {
            let constraint = Some("day = 1".into());
            (
                oid,
                ReadAccess {
                    oid,
                    name: name.into(),
                    bytes: 0,
                    denied: strings(denied),
                    constraint,
                    variants: Vec::new(),
                },
            )
        });
        let group = LeafGroup { columns: strings(&["id"]), filters: strings(filters), ..LeafGroup::default() };
        let copy = LeafCopy::new(&forest(), &access.into(), &group, 2, CopyPurpose::Shadow).unwrap();
        copy.statement.replace(" TO STDOUT (FORMAT text)", "")
    }

    #[test]
    fn a_leaf_is_read_directly_if_its_sent_columns_are_granted() {
        assert_eq!(statement(&["tableoid", "day", "secret"], &[], &[]), "COPY leaf (id)");
        assert_eq!(statement(ALL, ALL, &[]), "COPY leaf (id)");
    }

    #[test]
    fn an_ancestor_is_read_with_tableoid_only_if_that_is_granted() {
        assert_eq!(statement(&["id"], &[], &[]), "COPY (SELECT id FROM root WHERE (day = 1) AND (tableoid = 2))");
        assert_eq!(statement(ALL, &["tableoid", "secret"], &[]), "COPY (SELECT id FROM root WHERE (day = 1))");
    }

    #[test]
    fn the_columns_of_a_row_filter_need_a_grant_too() {
        let filters = ["secret > 1", "id = 0"];
        let direct = "COPY (SELECT id FROM ONLY leaf WHERE ((secret > 1) OR (id = 0)))";
        assert_eq!(statement(&["day"], &[], &filters), direct);
        assert!(statement(&["secret"], &[], &filters).contains("FROM root"));
    }
}
