//! Columns that the publisher sends, and that the subscriber lacks or rounds.

use std::rc::Rc;

use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, FindingKind, Function, Mapping, Work, report};
use crate::model::{Column, ColumnDefault, Fit, Table, types};
use crate::sql::identifier;

impl Planner<'_> {
    /// Adds the columns that were added to a followed root. Any other missing one is a finding.
    pub(super) fn follow_columns(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping, first_sight: bool) {
        let own = self.local.columns(local);
        // With no earlier sight of the root, a column that only the subscriber has may be an old name.
        let may_be_renamed = own.iter().any(|own| root.column(&own.name).is_none());
        let was_here = |column: &Column| !first_sight && column.number <= mapping.last_column;
        let is_new = |column: &Column| match first_sight {
            true => !may_be_renamed,
            false => !was_here(column) && !mapping.missing_columns.contains(&column.name),
        };
        self.report_rounding(root, local, &own);
        // One that was added here first, or that outlasted an earlier one of its name, has values of its own.
        let is_adopted = |column: &Column| is_new(column) && own.iter().any(|own| own.name == column.name);
        let was_root = !first_sight && mapping.last_column > 0;
        if was_root && !self.request.two_way && root.columns.iter().any(is_adopted) && self.local.holds_rows(local) {
            self.local.doubt(root, Cause::ChangedColumn);
        }
        let missing = self.missing_columns(root, &own);
        let (new, other): (Vec<_>, Vec<_>) = missing.into_iter().partition(|column| is_new(column));
        let (added, untyped): (Vec<_>, Vec<_>) = new.into_iter().partition(|it| self.add_column(root, local, it));
        let action = if added.is_empty() { Action::Remember } else { Action::AddColumn };
        let mut last_column = root.columns.iter().map(|column| column.number).max().unwrap_or(0);
        for column in untyped.iter().chain(&other) {
            self.report(report::missing_column(&self.local, root, local, column));
            if !was_here(column) {
                last_column = last_column.min(column.number - 1);
            }
        }
        let missing_columns: Vec<_> = other.iter().map(|column| column.name.clone()).collect();
        if mapping.missing_columns.iter().any(|name| !missing_columns.contains(name)) {
            self.local.doubt(root, Cause::AddedColumn);
        }
        let note = |it: &mut Mapping| (it.last_column, it.missing_columns) = (last_column, missing_columns);
        self.advance(mapping, note, action, Need::Nothing);
    }

    /// A table that waits to be attached does not get them from its tree.
    pub(super) fn add_columns_to_staged(&mut self, table: &Table, local: &Table) {
        let root = self.request.publisher.root(table);
        for column in self.missing_columns(root, &self.local.columns(local)) {
            self.add_column(root, local, column);
        }
        self.finish(table.oid, Action::AddColumn, &local.name, Need::Nothing);
    }

    pub(super) fn missing_columns<'t>(&self, root: &'t Table, own: &[Column]) -> Vec<&'t Column> {
        let route = self.request.publisher.route(root);
        let is_sent = |column: &&Column| route.as_ref().is_some_and(|route| route.sends(column));
        root.columns.iter().filter(is_sent).filter(|column| !own.iter().any(|own| own.name == column.name)).collect()
    }

    /// Returns false if the subscriber lacks the type.
    fn add_column(&mut self, root: &Table, local: &Table, column: &Column) -> bool {
        let Some(new) = self.local.new_column(column) else { return false };
        let value = match (&column.initial_value, column.default) {
            (Some(value), ColumnDefault::Constant) => Some(value),
            (None, ColumnDefault::Constant) => column.default_literal.as_ref(),
            // Without its default, the value would not reach older rows that are still queued.
            (value, _) => value.as_ref().filter(|_| self.in_stream()),
        };
        let lost = value.is_none() && (column.default != ColumnDefault::None || column.initial_value.is_some());
        let not_null = column.not_null && value.is_some();
        self.local.alter(local, Alteration::AddColumn { column: new, not_null, default: value.cloned() });
        if value.is_some() && column.default != ColumnDefault::Constant {
            self.local.alter(local, Alteration::DropDefault(column.name.clone()));
        }
        if lost && (!self.in_stream() || self.local.holds_rows(local)) {
            let (column, table) = (identifier(&column.name), &local.name);
            let problem =
                format!("Column {column} was added to {table}, but its values in the older rows could not be carried.");
            // Without a key, a row with other values counts as extra. An archive's own extra rows must stay.
            let sends_deletes = self.request.publisher.route(root).is_some_and(|route| route.actions.delete);
            let may_lose_rows = sends_deletes && self.local.table(local.oid).is_some_and(|it| self.may_lose_rows(&it));
            let resync = self.call(Function::resync(&local.name, may_lose_rows && root.primary_key().is_none()));
            self.local.leave(root, Cause::AddedColumn, Work::decide(problem, &[resync]));
        } else if !self.in_stream() && column.initial_value.is_none() && (value.is_some() || self.was_rewritten(root)) {
            // The catalogs no longer say what the older rows were given.
            self.local.doubt(root, Cause::AddedColumn);
        }
        true
    }

    fn was_rewritten(&self, root: &Table) -> bool {
        let mut tables = self.request.publisher.subtree(root).into_iter();
        tables.any(|table| self.mapping(table).is_some_and(|mapping| mapping.filenode != table.filenode))
    }

    /// Such a type stops nothing, so no other sign of it would ever show.
    fn report_rounding(&mut self, table: &Table, local: &Table, own: &[Column]) {
        let Some(route) = self.request.publisher.route(table) else { return };
        let sent = table.columns.iter().filter(|column| route.sends(column));
        for (column, own) in sent.filter_map(|column| Some((column, own.iter().find(|it| it.name == column.name)?))) {
            let (from, to, name) = (&column.type_name, &own.type_name, identifier(&column.name));
            if types::fit(from, to, false) == Fit::Narrower && types::rounding(from, to).is_some() {
                let consequence =
                    format!("Column {name} of {} is {to} here, which rounds the publisher's {from}.", local.name);
                let finding = FindingKind::ColumnType.warning(&local.name, consequence);
                let finding = finding.sides(format!("{name} {from}"), format!("{name} {to}"));
                self.report(finding.fix([self.call(Function::Accept(local.name.clone()))]));
            }
        }
    }

    /// For a table that is not followed.
    pub(super) fn report_columns(&mut self, table: &Table, local: &Table) {
        let own = self.local.columns(local);
        self.report_rounding(table, local, &own);
        for column in self.missing_columns(table, &own) {
            self.report(report::missing_column(&self.local, table, local, column));
        }
    }
}
