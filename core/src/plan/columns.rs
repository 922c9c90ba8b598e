//! The columns of a root or a plain table: which local one stands for each, and what the publisher has changed.

use std::rc::Rc;

use itertools::Itertools;

use super::clause::Wanted;
use super::followed::{Due, FollowedColumn, OwnColumn};
use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, FindingKind, Function, Mapping, report};
use crate::model::{Column, ColumnDefault, Fit, Table, types};
use crate::sql::identifier;

/// The rows of `CREATE TABLE AS` come before its event, so the table was made with the numbers that the catalogs had
/// later. No command lowers a number. Returns whether there were such.
fn renumber(followed: &mut [FollowedColumn], root: &Table) -> bool {
    let now = followed.iter().filter_map(|it| root.column(&it.published.name)).collect_vec();
    let is_ahead =
        now.len() == followed.len() && now.iter().zip(&*followed).any(|(now, it)| now.number < it.published.number);
    for (now, followed) in now.into_iter().zip(followed).filter(|_| is_ahead) {
        (followed.published.number, followed.published.version) = (now.number, now.version);
    }
    is_ahead
}

impl Planner<'_> {
    pub(super) fn wanted_columns<'t>(&self, root: &'t Table) -> Vec<Wanted<'t>> {
        let route = self.request.publisher.route_within(root);
        let is_sent = |column: &Column| match self.as_met.get(&root.oid) {
            Some(met) => met.sent.contains(&column.number),
            None => route.as_ref().is_some_and(|route| route.sends(column)),
        };
        let is_row_version = |column: &Column| types::is_row_version(&column.type_name);
        let has_all = root.columns.iter().all(|column| column.generated || is_row_version(column) || is_sent(column));
        let is_made_here =
            |column: &Column| is_row_version(column) && self.local.server.type_name(&column.type_name).is_some();
        let wanted = root.columns.iter().map(|column| Wanted { column, is_sent: is_sent(column) });
        wanted.filter(|it| it.is_sent || it.column.generated && has_all || is_made_here(it.column)).collect()
    }

    pub(super) fn follow_columns(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping, first_sight: bool) {
        let (wanted, own) = (self.wanted_columns(root), self.local.columns(local));
        if wanted.iter().any(|it| self.unsettled.contains(&it.column.type_id)) {
            self.unsettled.insert(root.oid);
            return;
        }
        // An outline has no columns.
        if wanted.is_empty() || !self.link_columns(root, &wanted, &own, mapping, first_sight) {
            return;
        }
        self.drop_not_null(root, local, mapping);
        if !self.change_columns(root, local, &wanted, mapping, first_sight) || self.request.previews {
            let unchanged = wanted
                .iter()
                .map(|it| it.column)
                .filter(|column| mapping.column(column.number).is_some_and(|it| it.published.name == column.name));
            self.report_mismatches(root, local, &Vec::from_iter(unchanged));
        }
    }

    /// Finds the local column of each followed one that has none. Returns false if that has to wait.
    fn link_columns(
        &mut self,
        root: &Table,
        wanted: &[Wanted],
        own: &[Column],
        mapping: &mut Mapping,
        first_sight: bool,
    ) -> bool {
        let mut columns = mapping.columns.clone();
        if self.in_stream() && mapping.made && mapping.alterations == 0 && renumber(&mut columns, root) {
            self.local.doubt(root, Cause::ChangedColumn);
        }
        let is_here = |column: &Column| own.iter().any(|own| own.name == column.name);
        if columns.is_empty() {
            // With no earlier sight of the table, a column that only the subscriber has may be an old name.
            let may_be_renamed = first_sight && own.iter().any(|own| root.column(&own.name).is_none());
            let is_known = |&&Wanted { column, is_sent }: &&Wanted| match first_sight || mapping.last_column == 0 {
                true => is_here(column) || may_be_renamed || !is_sent,
                false => column.number <= mapping.last_column || mapping.missing_columns.contains(&column.name),
            };
            let entry =
                |it: &Wanted| FollowedColumn { due: Due::default(), ..FollowedColumn::made(it.column, it.is_sent) };
            columns.extend(wanted.iter().filter(is_known).map(entry));
        }
        for at in 0..columns.len() {
            let is_free = |own: &&Column| columns.iter().all(|it| it.own.is_none_or(|it| it.number != own.number));
            let FollowedColumn { published, own: link, .. } = &columns[at];
            let namesake = || own.iter().filter(is_free).find(|own| own.name == published.name);
            columns[at].own = columns[at].own_among(own).or_else(namesake).map(|own| {
                let is_unchanged =
                    |it: &OwnColumn| (it.number, it.type_id) == (own.number, (own.type_id, own.modifier));
                link.filter(is_unchanged).unwrap_or_else(|| OwnColumn::new(own, published))
            });
        }
        let missing = columns.iter().filter(|it| it.is_sent && it.own.is_none()).map(|it| it.published.name.clone());
        let missing = Vec::from_iter(missing);
        let has_arrived =
            |it: &FollowedColumn| it.own.is_some() && mapping.missing_columns.contains(&it.published.name);
        if columns.iter().any(has_arrived) {
            self.local.doubt(root, Cause::AddedColumn);
        }
        let last = columns.iter().filter(|it| it.own.is_some()).map(|it| it.published.number).max().unwrap_or(0);
        let linked = Mapping {
            last_column: if first_sight { last } else { last.max(mapping.last_column) },
            set_aside: own.iter().map(|own| own.number).filter(|it| mapping.set_aside.contains(it)).collect(),
            missing_columns: missing,
            columns,
            ..mapping.clone()
        };
        // Each pass of one transaction must see what the last has made, wherever apply is.
        let need = if mapping.columns.is_empty() { Need::Nothing } else { Need::Stuck };
        self.advance(mapping, |it| *it = linked.clone(), Action::Remember, need);
        *mapping == linked
    }

    /// That is safe before apply has come to it.
    fn drop_not_null(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        let (mut columns, previews) = (mapping.columns.clone(), self.request.previews);
        for followed in columns.iter_mut().filter(|it| it.published.not_null && !previews) {
            let now = root.columns.iter().find(|it| it.number == followed.published.number);
            let own = followed.own_among(&local.columns).filter(|own| own.not_null);
            let keys = local.unique_indexes.iter().filter(|index| index.primary || index.identity);
            let is_in_key = own.is_some_and(|own| keys.flat_map(|key| &key.columns).contains(&own.name));
            // The publisher took NULLs for a while. The worker sets NOT NULL again.
            if let Some(own) = own.filter(|own| followed.is_sent && !is_in_key && self.is_stuck_on_null(local, own)) {
                followed.due.not_null = true;
                self.if_possible(|planner| planner.allow_nulls(local, own));
                self.note_unsettled(root.oid, Need::Nothing);
            }
            // An event can be older than the column. In the catalogs it is gone, and its name may mean another by now.
            if now.map_or(self.in_stream(), |now| now.not_null) || is_in_key {
                continue;
            }
            (followed.published.not_null, followed.due.not_null) = (false, false);
            self.cancel_build(root);
            if let Some(own) = own {
                self.if_possible(|planner| planner.allow_nulls(local, own));
            }
        }
        let action = if self.local.runs_statements() { Action::DropConstraint } else { Action::Remember };
        self.advance(mapping, |it| it.columns = columns, action, Need::Nothing);
    }

    fn is_stuck_on_null(&self, local: &Table, own: &Column) -> bool {
        self.request
            .evidence
            .null_in
            .as_ref()
            .is_some_and(|(table, column)| (table, column) == (&local.name, &own.name) && own.identity.is_none())
    }

    pub(super) fn allow_nulls(&mut self, local: &Table, own: &Column) {
        if own.identity.is_some() {
            self.local.alter(local, Alteration::DropIdentity(own.name.clone()));
        }
        if own.not_null {
            self.local.alter(local, Alteration::DropNotNull(own.name.clone()));
        }
    }

    /// A table that waits to be attached does not get them from its tree.
    pub(super) fn add_columns_to_staged(&mut self, table: &Table, local: &Table) {
        let root = self.request.publisher.root(table);
        for column in self.missing_columns(root, &self.local.columns(local)) {
            let Some(new) = self.local.new_column(column) else { continue };
            let default = column.initial_value.clone();
            if default.is_some() || column.default != ColumnDefault::None {
                self.local.doubt(table, Cause::AddedColumn);
            }
            self.local.alter(local, Alteration::AddColumn { column: new, not_null: false, default });
        }
        self.finish(table.oid, Action::AddColumn, &local.name, Need::Nothing);
    }

    pub(super) fn missing_columns<'t>(&self, root: &'t Table, own: &[Column]) -> Vec<&'t Column> {
        let sent = self.wanted_columns(root).into_iter().filter(|it| it.is_sent).map(|it| it.column);
        sent.filter(|column| !own.iter().any(|own| own.name == column.name)).collect()
    }

    /// For a table whose columns are not followed.
    pub(super) fn report_columns(&mut self, table: &Table, local: &Table) {
        self.report_mismatches(table, local, &Vec::from_iter(&table.columns));
    }

    /// Those of the columns that are sent, and that the subscriber lacks or rounds.
    fn report_mismatches(&mut self, table: &Table, local: &Table, columns: &[&Column]) {
        let own = self.local.columns(local);
        let sent = self.wanted_columns(table).into_iter().filter(|it| it.is_sent).map(|it| it.column);
        for column in sent.filter(|sent| columns.iter().any(|column| column.number == sent.number)) {
            let Some(own) = own.iter().find(|it| it.name == column.name) else {
                self.report(report::missing_column(&self.local, table, local, column));
                continue;
            };
            // Such a type stops nothing, so no other sign of it would ever show.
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
}
