//! Columns that only one side has, or that differ.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;

use super::differ::{Differ, Target};
use crate::model::{Column, ColumnDefault, Fit, Table, types};
use crate::plan::alteration::Conversion;
use crate::plan::{Alteration, Finding, FindingKind, Overlay, Severity, Statement, distinct, report};
use crate::sql::{identifier, identifiers};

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

impl<'a> Differ<'a> {
    /// For the planner's task that adds them.
    pub(super) fn new_columns(&self, table: &Table, local: &Table) -> Finding {
        let route = self.forest.route(table);
        let is_new = |column: &&Column| {
            route.as_ref().is_some_and(|route| route.sends(column)) && local.column(&column.name).is_none()
        };
        let columns: Vec<_> = table.columns.iter().filter(is_new).collect();
        let names = identifiers(columns.iter().map(|column| &column.name));
        let noun = if columns.len() == 1 { "column" } else { "columns" };
        let consequence = format!("Table {} lacks the published {noun} {names}, which will stop apply.", local.name);
        let published = columns.into_iter().map(definition).join(", ");
        FindingKind::MissingColumn.error(&local.name, consequence).sides(published, "nothing")
    }

    pub(super) fn check_columns(&mut self, targets: &[Target<'a>]) {
        let mut flows = BTreeMap::new();
        for target in targets.iter().filter(|target| !Overlay::is_planned(&target.local)) {
            let (published, root) = (self.forest.root(target.table), self.local.root(&target.local));
            let sent: Vec<_> = published.columns.iter().filter(|column| target.route.sends(column)).collect();
            let key = (published.oid, root.oid, sent.iter().map(|column| column.number).collect::<Vec<_>>());
            flows.entry(key).or_insert(Flow { published, sent, root, targets: Vec::new() }).targets.push(target);
        }
        let mut findings = Vec::new();
        for flow in flows.values() {
            self.local.server.allow_cancel();
            let mut unsent: Vec<_> = flow.root.columns.iter().collect();
            for column in &flow.sent {
                let own = flow.root.column(&column.name);
                findings.extend(
                    own.map_or_else(|| self.missing_column(flow, column), |it| self.compare_column(flow, column, it)),
                );
                let taker =
                    own.cloned().or_else(|| report::renamed_column(&self.local, flow.published, &flow.root, column));
                unsent.retain(|own| Some(*own) != taker.as_ref());
            }
            findings.extend(unsent.into_iter().filter_map(|own| self.extra_column(flow, own)));
        }
        self.findings.extend(distinct(findings));
    }

    fn missing_column(&self, Flow { published, root, .. }: &Flow, column: &Column) -> Vec<Finding> {
        let finding = report::missing_column(&self.local, published, root, column);
        let is_added = matches!(finding.statements(), [Statement::Alter(_, Alteration::AddMissingColumn(_))]);
        if is_added
            && self.handled.contains(&(FindingKind::MissingColumn, root.oid))
            && self.mappings.get(&published.oid).is_some_and(|it| !it.missing_columns.contains(&column.name))
        {
            return Vec::new();
        }
        // A column that only the subscriber has may be this one under its old name.
        let has_values = column.default != ColumnDefault::None
            || column.not_null
            || root.columns.iter().any(|own| published.column(&own.name).is_none());
        let will_be_filled = self.is_followed() && self.counterpart(published.oid).is_some();
        let name = identifier(&column.name);
        let consequence = format!("The rows that {} already has will lack their values of column {name}.", root.name);
        let unfilled = (is_added && has_values && !will_be_filled && self.local.holds_rows(root))
            .then(|| self.missing_rows(Severity::Warning, &root.name, consequence));
        [finding].into_iter().chain(unfilled.flatten()).collect()
    }

    fn compare_column(&self, flow: &Flow, column: &Column, own: &Column) -> Vec<Finding> {
        let (table, name) = (&flow.root.name, identifier(&own.name));
        let say = |severity, text: &str, change: Option<Alteration>| {
            let finding = FindingKind::ColumnType.finding(severity, table, format!("Column {name} of {table} {text}."));
            finding.sides(definition(column), definition(own)).fix(change.map(|change| change.on(table)))
        };
        let mut findings = Vec::new();
        if own.generated {
            let text = "is generated here, so its published values will stop apply";
            findings.push(say(Severity::Error, text, Some(Alteration::DropExpression(own.name.clone()))));
        }
        let binary = self.subscription.is_some_and(|subscription| subscription.binary);
        let retype = || {
            self.local
                .new_column(column)
                .filter(|_| !self.partitions_by(&flow.root, own))
                .map(|new| Alteration::SetType(new, Conversion::ByText))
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
            findings.push(say(Severity::Warning, text, Some(Alteration::DropNotNull(own.name.clone()))));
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
        let rules = self.state.probe.column_rules(&tables, &own.name);
        let rules: BTreeMap<_, _> = rules.iter().map(|rule| (rule.table, rule)).collect();
        let gets_null = |target: &&&Target| {
            target.route.actions.insert && rules.get(&target.local.oid).is_some_and(|rule| !rule.has_default)
        };
        let mut refusing: Vec<_> =
            flow.targets.iter().filter(gets_null).flat_map(|target| self.local.subtree(&target.local)).collect();
        refusing.retain(|table| rules.get(&table.oid).is_some_and(|rule| rule.not_null));
        let say = |severity, text: &str| {
            let consequence = format!("Column {name} of {} {text}.", root.name);
            FindingKind::ExtraColumn.finding(severity, &root.name, consequence).sides("nothing", definition(own))
        };
        if refusing.is_empty() {
            let only_here = flow.published.column(&own.name).is_none();
            return only_here.then(|| say(Severity::Info, "exists only here, and takes its default"));
        }
        let altered = if own.not_null { vec![root.clone()] } else { refusing };
        let fix = altered.iter().map(|table| Alteration::DropNotNull(own.name.clone()).on(&table.name));
        let can_be_null = own.default == ColumnDefault::None && !self.is_keyed_by(flow, own);
        let finding = say(Severity::Error, "is not sent and gets no default, so its NOT NULL will stop apply");
        Some(finding.fix(fix.filter(|_| can_be_null)))
    }
}
