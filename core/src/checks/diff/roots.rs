//! Published trees of which the subscriber has nothing.

use super::differ::{Differ, key_text};
use crate::model::{Column, Kind, Table, UniqueIndex};
use crate::plan::{Finding, FindingKind, report};

impl Differ<'_> {
    /// With its root in the overlay, the planner makes the rest of a tree.
    pub(super) fn supply_roots(&mut self) {
        let forest = self.forest;
        for table in forest.tables.iter().filter(|table| table.is_partitioned()) {
            let Some(route) = forest.route(table).filter(|_| self.is_missing_top(table)) else { continue };
            let is_sent = |column: &&Column| route.sends(column);
            let columns: Vec<_> = forest.root(table).columns.iter().filter(is_sent).cloned().collect();
            let has_column = |name: &String| columns.iter().any(|column| column.name == *name);
            let mut key_parts = table.key.iter().flat_map(|key| &key.parts);
            let finding = report::missing_table(&self.local, forest, table);
            if finding.fix.is_none()
                || finding.kind == FindingKind::NotCarried
                || !key_parts.all(|part| part.column.as_ref().is_some_and(has_column))
            {
                continue;
            }
            let key = |index: &UniqueIndex| UniqueIndex { primary: true, identity: false, ..index.clone() };
            let root = Table {
                name: table.name.clone(),
                kind: Kind::Partitioned,
                key: table.key.clone(),
                unique_indexes: Vec::from_iter(table.identity_index().map(key)),
                columns,
                owner: self.state.caller.clone(),
                ..Table::default()
            };
            if self.local.add_planned(root) {
                self.local.commit();
                let finding = Finding { kind: FindingKind::MissingTable, ..finding };
                self.findings.push(finding.sides(key_text(table), "nothing"));
            }
        }
    }

    /// A subscriber may keep published leaves as tables of their own, and then needs no root.
    fn is_missing_top(&self, table: &Table) -> bool {
        let forest = self.forest;
        let is_missing = |table: &Table| {
            self.local.named(&table.name).is_none()
                && self.local.mapping(table.oid).and_then(|mapping| self.local.table_of(&mapping)).is_none()
        };
        forest.lineage(table).all(is_missing)
            && forest.lineage(table).nth(1).is_none_or(|parent| forest.route(parent).is_none())
            && forest.subtree(table).into_iter().all(|below| is_missing(below) || !forest.is_target(below))
    }
}
