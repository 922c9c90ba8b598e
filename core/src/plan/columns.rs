//! Columns that the publisher sends and the subscriber lacks.

use std::rc::Rc;

use super::{Action, Need, Planner, Subscriber};
use crate::follow::{Record, Work};
use crate::model::{Column, ColumnDefault, Forest, Table};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::{identifier, identifiers, literal};

impl Planner<'_> {
    /// Adds the columns that were added to a followed root. Any other missing one is a finding.
    pub(super) fn follow_columns(&mut self, root: &Table, local: &Rc<Table>, record: &mut Record, first_sight: bool) {
        let own = self.local.server.columns(local);
        // With no earlier sight of the root, a column that only the subscriber has may be an old name.
        let may_be_renamed = own.iter().any(|own| !root.columns.iter().any(|column| column.name == own.name));
        let is_new = |column: &Column| if first_sight { !may_be_renamed } else { column.number > record.last_column };
        let missing = self.missing_columns(root, &own);
        let (new, other): (Vec<_>, Vec<_>) = missing.into_iter().partition(|column| is_new(column));
        let mut last_column = root.columns.iter().map(|column| column.number).max().unwrap_or(0);
        let mut action = Action::Remember;
        for column in new {
            match self.add_column(root, local, column) {
                Some(()) => action = Action::AddColumn,
                None => {
                    last_column = last_column.min(column.number - 1);
                    self.report_missing_column(root, local, column);
                }
            }
        }
        other.iter().for_each(|column| self.report_missing_column(root, local, column));
        let missing_columns: Vec<_> = other.iter().map(|column| column.name.clone()).collect();
        if record.missing_columns.iter().any(|name| own.iter().any(|own| own.name == *name)) {
            self.local.queue(root, Work::Fill { delete_extra: false });
        }
        let note = |record: &mut Record| (record.last_column, record.missing_columns) = (last_column, missing_columns);
        self.advance(record, note, action, Need::Nothing);
    }

    pub(super) fn missing_columns<'t>(&self, root: &'t Table, own: &[Column]) -> Vec<&'t Column> {
        let route = self.request.publisher.route(root);
        let is_sent = |column: &&Column| route.as_ref().is_some_and(|route| route.sends(column));
        root.columns.iter().filter(is_sent).filter(|column| !own.iter().any(|own| own.name == column.name)).collect()
    }

    /// `None` if the subscriber lacks the type.
    fn add_column(&mut self, root: &Table, local: &Table, column: &Column) -> Option<()> {
        let add = self.add_column_statement(local, column)?;
        let value = match (&column.initial_value, column.default) {
            (Some(value), ColumnDefault::Constant) => Some(value),
            (None, ColumnDefault::Constant) => column.default_literal.as_ref(),
            // Without its default, the value would not reach older rows that are still queued.
            (value, _) => value.as_ref().filter(|_| self.in_stream()),
        };
        let lost = value.is_none() && (column.default != ColumnDefault::None || column.initial_value.is_some());
        match value {
            Some(value) => {
                let not_null = if column.not_null { " NOT NULL" } else { "" };
                self.local.run_as(&local.owner, format!("{add}{not_null} DEFAULT {}", literal(value)));
                if column.default != ColumnDefault::Constant {
                    self.local.run_as(
                        &local.owner,
                        format!("ALTER TABLE {} ALTER {} DROP DEFAULT", local.name, identifier(&column.name)),
                    );
                }
            }
            None => self.local.run_as(&local.owner, add),
        }
        if lost && (!self.in_stream() || self.local.server.holds_rows(local)) {
            let problem = format!(
                "Column {} was added to {}, but its values in the older rows could not be carried.",
                identifier(&column.name),
                local.name,
            );
            self.local.queue(root, Work::Decide { problem, fix: self.resync_fix(local) });
        } else if !self.in_stream() && column.initial_value.is_none() && (value.is_some() || self.was_rewritten(root)) {
            // The catalogs no longer say what the older rows were given.
            self.local.queue(root, Work::Fill { delete_extra: false });
        }
        Some(())
    }

    fn was_rewritten(&self, root: &Table) -> bool {
        let mut tables = self.request.publisher.subtree(root).into_iter();
        tables.any(|table| self.record(table).is_some_and(|record| record.filenode != table.filenode))
    }

    fn add_column_statement(&self, local: &Table, column: &Column) -> Option<String> {
        Some(format!("ALTER TABLE {} ADD COLUMN {}", local.name, column_definition(column, self.local.server)?))
    }

    pub(super) fn report_missing_columns(&mut self, table: &Table, local: &Table) {
        for column in self.missing_columns(table, &self.local.server.columns(local)) {
            self.report_missing_column(table, local, column);
        }
    }

    fn report_missing_column(&mut self, table: &Table, local: &Table, column: &Column) {
        let name = identifier(&column.name);
        let own = self.local.server.columns(local);
        let is_unpublished = |own: &&Column| !table.columns.iter().any(|column| column.name == own.name);
        let former = own
            .iter()
            .filter(is_unpublished)
            .find(|own| own.number == column.number && own.type_name == column.type_name);
        let (fix, remark) = match (former, self.add_column_statement(local, column)) {
            (Some(former), _) => {
                let former = identifier(&former.name);
                (
                    Some(format!("ALTER TABLE {} RENAME {former} TO {name}", local.name)),
                    format!(" (it seems to be {former}, renamed)"),
                )
            }
            (None, Some(add)) => (Some(add), String::new()),
            (None, None) => (None, format!(" and its type {}", column.type_name)),
        };
        let consequence =
            format!("Table {} lacks the published column {name}{remark}, which will stop apply.", local.name);
        let finding = Finding::new(Severity::Error, "missing_column", &local.name, consequence)
            .sides(format!("{name} {}", column.type_name), "nothing")
            .fix(Side::Subscriber, fix);
        self.plan.findings.push(finding);
    }

    pub(super) fn missing_table(&self, table: &Table) -> Finding {
        let fix = create_statement(self.request.publisher, table, self.local.server)
            .filter(|_| self.local.named(&table.name).is_none());
        let kind = if table.parent.is_some() { "missing_leaf" } else { "missing_table" };
        let consequence = format!("Table {} does not exist here, so its first change will stop apply.", table.name);
        Finding::new(Severity::Error, kind, &table.name, consequence).fix(Side::Subscriber, fix)
    }
}

fn column_definition(column: &Column, server: &dyn Subscriber) -> Option<String> {
    Some(format!("{} {}", identifier(&column.name), server.type_name(&column.type_name)?))
}

/// Makes a table, outside any tree, that takes the published rows. `None` if the subscriber lacks a type.
pub fn create_statement(forest: &Forest, table: &Table, server: &dyn Subscriber) -> Option<String> {
    let route = forest.route(table);
    let sent =
        forest.root(table).columns.iter().filter(|column| route.as_ref().is_none_or(|route| route.sends(column)));
    let key = table.identity_index().map(|index| format!("PRIMARY KEY ({})", identifiers(&index.columns)));
    let parts: Option<Vec<_>> = sent.map(|column| column_definition(column, server)).chain(key.map(Some)).collect();
    let by = table.key.as_ref().and_then(|key| key.definition()).map(|key| format!(" PARTITION BY {key}"));
    let (name, schema) = (&table.name, identifier(&table.name.schema));
    let in_schema = if server.has_schema(&name.schema) {
        String::new()
    } else {
        format!("CREATE SCHEMA IF NOT EXISTS {schema};\n")
    };
    Some(format!("{in_schema}CREATE TABLE {name} ({}){}", parts?.join(", "), by.unwrap_or_default()))
}
