//! What becomes of values that the publisher has dropped or rewritten.

use std::rc::Rc;

use itertools::Itertools;

use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, Function, Mapping, OnRemove, Statement, Step, Work};
use crate::model::{Column, Identity, Name, Table};
use crate::sql::identifiers;

pub(super) fn free_column_name(columns: &[Column], name: &str) -> String {
    Name::new("", name).first_free("_old", |free| columns.iter().all(|column| column.name != free.name)).name
}

impl Planner<'_> {
    pub(super) fn is_shared(&self, local: &Rc<Table>) -> bool {
        self.local.subtree(local).iter().any(|table| self.local.is_shared(table))
    }

    /// Whether rows here may be deleted so that the publisher's can take their place.
    pub(super) fn may_replace_rows(&self, root: &Table, local: &Rc<Table>) -> bool {
        self.request.publisher.route_within(root).is_some_and(|route| route.actions.delete)
            && self.may_lose_rows(local)
            && !self.is_shared(local)
            && !self.local.server.table_map().may_retain_rows(root.oid, local.oid)
    }

    /// Before a step that destroys values. Under `mirror` nothing is kept.
    pub(super) fn keep_copy(&mut self, local: &Rc<Table>) {
        if self.local.on_remove(local) != OnRemove::Mirror {
            let (name, of, only) =
                (self.local.free_name(&local.name, "_old"), local.name.clone(), !local.is_partitioned());
            self.local.create_for(&local.owner, &name, |name| Statement::CreateCopy { name, of, only });
        }
    }

    /// Drops it under `mirror`, or if it is only derived from others. Otherwise it stays, under the name `aside`.
    pub(super) fn remove_column(
        &mut self,
        local: &Rc<Table>,
        column: &Column,
        aside: &str,
        is_derived: bool,
        mapping: &mut Mapping,
    ) {
        let name = || column.name.clone();
        let is_in = |key: &Option<Vec<String>>| key.as_ref().is_some_and(|key| key.contains(&column.name));
        if let Some(key) =
            local.primary_key().filter(|key| key.columns.contains(&column.name) && is_in(&mapping.keys.primary_key))
        {
            self.local.alter(local, Alteration::DropAnyConstraint(key.name.clone()));
            mapping.keys.primary_key = None;
        }
        let drop = self.steps_of(|planner| planner.local.alter(local, Alteration::DropColumn(name())));
        let keep = self.steps_of(|planner| {
            planner.allow_nulls(local, column);
            let stop = if column.generated { Alteration::DropExpression } else { Alteration::DropDefault };
            planner.local.alter(local, stop(name()));
            planner.local.alter(local, Alteration::RenameColumn(name(), aside.to_owned()));
        });
        let ways = match is_derived || self.local.on_remove(local) == OnRemove::Mirror {
            true => vec![drop, keep],
            false => vec![keep, [self.steps_of(|planner| planner.keep_copy(local)), drop].concat()],
        };
        self.local.push(Step::FirstOf(ways));
        mapping.set_aside.push(column.number);
    }

    /// Apply compares every column where a table has no key, and a two-way publisher would be sent them. Nor can a value of
    /// the table's type have more fields than are sent. So there the values of columns that were set aside move to a table
    /// of their own.
    pub(super) fn move_values_aside(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        let columns = local.columns.iter().filter(|own| mapping.set_aside.contains(&own.number));
        let names = columns.map(|own| own.name.clone()).collect_vec();
        let compares_all =
            |leaf: &Rc<Table>| lookup_key(leaf).is_none() && [leaf.identity, root.identity].contains(&Identity::Full);
        let is_in_the_way = || {
            self.request.two_way
                || self.local.leaves(local).iter().any(compares_all)
                || self.local.server.is_used_as_type(local)
        };
        if names.is_empty() || !is_in_the_way() {
            return;
        }
        self.keep_copy(local);
        let drop = self.steps_of(|planner| {
            names.iter().for_each(|name| planner.local.alter(local, Alteration::DropColumn(name.clone())))
        });
        // A view can keep them from being dropped.
        let clear = self
            .steps_of(|planner| planner.local.run_as(&local.owner, Statement::ClearColumns(local.name.clone(), names)));
        self.local.push(Step::FirstOf(vec![drop, clear]));
        let note = |it: &mut Mapping| (it.set_aside, it.alterations) = (Vec::new(), it.alterations + 1);
        self.advance(mapping, note, Action::AlterColumns, Need::Nothing);
        self.note_unsettled(root.oid, Need::Nothing);
    }

    /// The older rows may have other values in these columns on the publisher.
    pub(super) fn doubt_values(&mut self, root: &Table, local: &Rc<Table>, columns: &[&Column]) {
        if columns.is_empty() || self.in_stream() && !self.local.holds_rows(local) {
            return;
        }
        let is_doubted = |name: &str| columns.iter().any(|column| column.name == name);
        let tables = self.local.subtree(local);
        let is_keyless = tables.iter().any(|table| !table.is_partitioned() && lookup_key(table).is_none());
        let has_new_keys = is_keyless
            || tables.iter().map(Rc::as_ref).chain([root]).any(|table| {
                table.key_columns().chain(lookup_key(table).into_iter().flatten().map(String::as_str)).any(is_doubted)
            });
        if !has_new_keys {
            self.local.doubt(root, Cause::AddedColumn);
        } else if self.may_replace_rows(root, local) {
            self.local.doubt(root, Cause::RewrittenKey);
        } else if is_keyless {
            // A fill would add each row a second time, and the extra rows here have to stay.
            let (names, table) = (identifiers(columns.iter().map(|column| &column.name)), &local.name);
            let problem = format!("The values of {names} in the older rows of {table} could not be carried.");
            let choice = Work::choice_to_accept(self.request.subscription_name, table);
            let fix = [choice, self.call(Function::resync(table, false))];
            self.local.leave(root, Cause::RewrittenKey, Work::decide(problem, &fix));
        } else {
            self.local.doubt(root, Cause::ChangedColumn);
        }
    }
}

/// The columns by which apply finds a row.
fn lookup_key(table: &Table) -> Option<&Vec<String>> {
    table.identity_index().or(table.primary_key().filter(|key| !key.deferrable)).map(|key| &key.columns)
}
