//! Columns that only one side has, or that differ.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;

use super::sketch::Sketch;
use super::types::{self, Fit};
use super::{Differ, Target, script};
use crate::model::{Column, ColumnDefault, Oid, Table};
use crate::plan::Subscriber;
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::identifier;

/// What one table of a tree says of a column. Partitions need not agree with their root.
#[derive(Debug, Clone, Deserialize)]
pub struct ColumnRule {
    pub table: Oid,
    pub not_null: bool,
    pub has_default: bool,
}

/// Targets of one published tree that send the same columns into one local tree.
struct Flow<'t, 'a> {
    published: &'a Table,
    sent: Vec<&'a Column>,
    root: Rc<Table>,
    targets: Vec<&'t Target<'a>>,
}

fn definition(column: &Column) -> String {
    format!("{} {}", identifier(&column.name), column.type_name)
}

fn missing(local: &Table, columns: &[&Column]) -> Finding {
    let names = crate::sql::identifiers(columns.iter().map(|column| &column.name));
    let noun = if columns.len() == 1 { "column" } else { "columns" };
    let consequence = format!("Table {} lacks the published {noun} {names}, which will stop apply.", local.name);
    let definitions: Vec<_> = columns.iter().map(|column| definition(column)).collect();
    Finding::new(Severity::Error, "missing_column", &local.name, consequence).sides(definitions.join(", "), "nothing")
}

impl<'a> Differ<'a> {
    /// For the planner's task that adds them.
    pub(super) fn new_columns(&self, table: &Table, local: &Table) -> Finding {
        let route = self.forest.route(table);
        let is_new = |column: &&Column| {
            route.as_ref().is_some_and(|route| route.sends(column)) && local.column(&column.name).is_none()
        };
        missing(local, &table.columns.iter().filter(is_new).collect::<Vec<_>>())
    }

    pub(super) fn check_columns(&mut self, targets: &[Target<'a>]) {
        let mut flows = BTreeMap::new();
        for target in targets.iter().filter(|target| !Sketch::is_imagined(&target.local)) {
            let (published, root) = (self.forest.root(target.table), self.local.root(&target.local));
            let sent: Vec<_> = published.columns.iter().filter(|column| target.route.sends(column)).collect();
            let key = (published.oid, root.oid, sent.iter().map(|column| column.number).collect::<Vec<_>>());
            flows
                .entry(key)
                .or_insert_with(|| Flow { published, sent, root, targets: Vec::new() })
                .targets
                .push(target);
        }
        let mut findings = Vec::new();
        for flow in flows.values() {
            self.local.allow_cancel();
            for column in &flow.sent {
                match flow.root.column(&column.name) {
                    Some(own) => findings.extend(self.compare_column(flow, column, own)),
                    None => findings.extend(self.missing_column(&flow.root, column)),
                }
            }
            let unsent = flow.root.columns.iter().filter(|own| flow.sent.iter().all(|column| column.name != own.name));
            findings.extend(unsent.filter_map(|own| self.extra_column(flow, own)));
        }
        let mut seen = std::collections::HashSet::new();
        self.findings.extend(findings.into_iter().filter(|finding| seen.insert(finding.consequence.clone())));
    }

    fn missing_column(&self, root: &Table, column: &Column) -> Vec<Finding> {
        let (name, type_name) = (identifier(&column.name), self.local.type_name(&column.type_name));
        if self.handled.contains(&("missing_column", root.oid)) && type_name.is_some() {
            return Vec::new();
        }
        let add =
            type_name.map(|type_name| format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {name} {type_name}", root.name));
        let has_values = column.default != ColumnDefault::None || column.not_null;
        let consequence = format!("The rows that {} already has will lack their values of column {name}.", root.name);
        let unfilled = (has_values && add.is_some() && self.local.holds_rows(root))
            .then(|| self.missing_rows(Severity::Warning, &root.name, consequence));
        [missing(root, &[column]).fix(Side::Subscriber, add)].into_iter().chain(unfilled.flatten()).collect()
    }

    fn compare_column(&self, flow: &Flow, column: &Column, own: &Column) -> Vec<Finding> {
        let (table, name) = (&flow.root.name, identifier(&own.name));
        let say = |severity, text: &str, change: Option<String>| {
            Finding::new(severity, "column_type", table, format!("Column {name} of {table} {text}."))
                .sides(definition(column), definition(own))
                .fix(Side::Subscriber, change.map(|change| format!("ALTER TABLE {table} ALTER {name} {change}")))
        };
        let mut findings = Vec::new();
        if own.generated {
            let text = "is generated here, so its published values will stop apply";
            findings.push(say(Severity::Error, text, Some("DROP EXPRESSION".into())));
        }
        let binary = self.subscription.is_some_and(|subscription| subscription.binary);
        let retype = || {
            let type_name = self.local.type_name(&column.type_name).filter(|_| !self.partitions_by(&flow.root, own))?;
            Some(format!("TYPE {type_name} USING {name}::{}", types::lossless_cast(&type_name)))
        };
        findings.extend(match types::fit(&column.type_name, &own.type_name, binary) {
            Fit::Same => None,
            Fit::Wider => Some(say(Severity::Info, "has another type here, which takes every published value", None)),
            Fit::Unknown => Some(say(Severity::Warning, "has another type here, which may refuse a value", retype())),
            Fit::Narrower => {
                Some(say(Severity::Error, "has another type here, so a value can stop apply or be changed", retype()))
            }
        });
        if own.not_null && !column.not_null && own.default != ColumnDefault::Computed && !self.is_keyed_by(flow, own) {
            let text = "is NOT NULL only here, so a NULL will stop apply";
            findings.push(say(Severity::Warning, text, Some("DROP NOT NULL".into())));
        }
        findings
    }

    /// PostgreSQL cannot change the type of such a column.
    fn partitions_by(&self, root: &Rc<Table>, column: &Column) -> bool {
        self.local.subtree(root).iter().any(|table| table.key_columns().any(|name| name == column.name))
    }

    fn is_keyed_by(&self, flow: &Flow, column: &Column) -> bool {
        let tables = self.local.subtree(&flow.root);
        let mut indexes = tables.iter().flat_map(|table| &table.unique_indexes);
        indexes.any(|index| (index.primary || index.identity) && index.columns.contains(&column.name))
    }

    /// A row takes the default of the table that it is sent for, and meets the constraint of its leaf.
    fn extra_column(&self, flow: &Flow, own: &Column) -> Option<Finding> {
        let (root, name) = (&flow.root, identifier(&own.name));
        let tables: Vec<_> = self.local.subtree(root).iter().map(|table| table.oid).collect();
        let rules = self.probe.column_rules(&tables, &own.name);
        let rules: BTreeMap<_, _> = rules.iter().map(|rule| (rule.table, rule)).collect();
        let gets_null = |target: &&&Target| {
            target.route.actions.insert && rules.get(&target.local.oid).is_some_and(|rule| !rule.has_default)
        };
        let mut refusing: Vec<_> =
            flow.targets.iter().filter(gets_null).flat_map(|target| self.local.subtree(&target.local)).collect();
        refusing.retain(|table| rules.get(&table.oid).is_some_and(|rule| rule.not_null));
        let say = |severity, text: &str| {
            Finding::new(severity, "extra_column", &root.name, format!("Column {name} of {} {text}.", root.name))
                .sides("nothing", definition(own))
        };
        if refusing.is_empty() {
            let only_here = flow.published.column(&own.name).is_none();
            return only_here.then(|| say(Severity::Info, "exists only here, and takes its default"));
        }
        let altered = if own.not_null { vec![root.clone()] } else { refusing };
        let fix = script(altered.iter().map(|table| format!("ALTER TABLE {} ALTER {name} DROP NOT NULL", table.name)));
        let can_be_null = own.default == ColumnDefault::None && !self.is_keyed_by(flow, own);
        let finding = say(Severity::Error, "is not sent and gets no default, so its NOT NULL will stop apply");
        Some(finding.fix(Side::Subscriber, fix.filter(|_| can_be_null)))
    }
}
