//! The steps for columns that the publisher has added, dropped, renamed or retyped.

use std::rc::Rc;

use itertools::Itertools;

use super::alteration::Conversion;
use super::aside::free_column_name;
use super::clause::{Wanted, Writer, generation};
use super::column_diff::Changes;
use super::followed::{Due, FollowedColumn};
use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, FindingKind, Mapping, Step, report};
use crate::model::{Column, ColumnDefault, Fit, Table, types};
use crate::sql::identifier;

impl Planner<'_> {
    /// Returns whether the columns are about to change.
    pub(super) fn change_columns(
        &mut self,
        root: &Table,
        local: &Rc<Table>,
        wanted: &[Wanted],
        mapping: &mut Mapping,
        first_sight: bool,
    ) -> bool {
        let mut changes = Changes::of(root, wanted, &mapping.columns, self.in_stream());
        changes.regenerate(root, |name| self.local.server.definition(local)?.generations.get(name).cloned());
        let need = if first_sight { Need::Nothing } else { self.need_for_shape(root) };
        if !mapping.rewritten
            && (changes.is_reshaping() || changes.written().next().is_some())
            && self.was_rewritten(root)
        {
            // The new files may be noted before apply has come to the change.
            self.advance(mapping, |it| it.rewritten = true, Action::Remember, Need::Stuck);
        }
        if !self.can_change(root, local, &mut changes, mapping, need) {
            return true;
        }
        self.release_foreign_keys_for(local, &changes, mapping, need);

        let (mut next, mut own) = (Mapping { rewritten: false, ..mapping.clone() }, local.columns.clone());
        let mut doubted = self.doubted_values(root, &changes, mapping, first_sight);
        self.drop_columns(root, local, &changes, &mut next, &mut own);
        self.rename_columns(local, &changes, &mut next, &mut own);
        next.columns.clone_from(&changes.unborn);
        for (was, now) in &changes.kept {
            let followed = self.keep_column(root, local, was, now, was.own_among(&own));
            next.columns.push(followed);
        }
        for now in &changes.added {
            let adopted = own.iter().find(|it| it.name == now.column.name && !next.set_aside.contains(&it.number));
            let followed = match adopted {
                Some(adopted) => self.adopt_column(root, local, now, adopted, &mut doubted),
                None => self.add_column(root, local, now, &mut own),
            };
            next.columns.push(FollowedColumn { generation: generation(root, now).cloned(), ..followed });
            next.last_column = next.last_column.max(now.column.number);
        }
        next.columns.sort_by_key(|column| column.published.number);
        self.doubt_values(root, local, &doubted);

        let is_altered = self.local.runs_statements();
        if is_altered {
            self.cancel_build(root);
            self.mention_types();
            next.alterations += 1;
        }
        let only_adds = changes.dropped.is_empty() && changes.renamed().chain(changes.retyped()).next().is_none();
        let action = match is_altered {
            false => Action::Remember,
            true if only_adds && !changes.added.is_empty() => Action::AddColumn,
            true => Action::AlterColumns,
        };
        let is_news = is_altered || !changes.added.is_empty();
        self.advance(mapping, |it| *it = next, action, need);
        if is_news {
            self.note_unsettled(root.oid, need);
        }
        is_news
    }

    fn was_rewritten(&self, root: &Table) -> bool {
        let mut tables = self.request.publisher.subtree(root).into_iter().filter(|_| !self.in_stream());
        tables.any(|table| self.mapping(table).is_some_and(|mapping| mapping.filenode != table.filenode))
    }

    /// Makes the types that the change needs, and reports what is in its way. Leaves out what can wait.
    fn can_change(
        &mut self,
        root: &Table,
        local: &Rc<Table>,
        changes: &mut Changes,
        mapping: &Mapping,
        need: Need,
    ) -> bool {
        let retyped = changes.retyped().filter(|(was, _)| was.own.is_some_and(|own| !own.has_own_type));
        let is_new = |it: &&Wanted| local.column(&it.column.name).is_none_or(|own| mapping.has_local_column(own));
        let new = changes.added.iter().filter(is_new).copied().collect_vec();
        let typed = retyped.map(|(_, now)| now).chain(new.iter().map(|it| it.column)).collect_vec();
        if !self.supply_types(root, &typed, need) {
            return false;
        }
        let writer = self.writer(&local.owner, &root.columns);
        for column in typed {
            let wanted = new.iter().find(|it| it.column.number == column.number);
            if wanted.is_some_and(|it| !it.is_sent && generation(root, it).is_none()) {
                changes.added.retain(|it| it.column.number != column.number);
                self.plan.is_incomplete = true;
                continue;
            }
            let write = |writer: Writer| match wanted {
                Some(wanted) => Ok(Alteration::AddMissingColumn(writer.wanted_column(root, wanted)?)),
                None => Ok(Alteration::SetType(writer.column(column)?, Conversion::ByText)),
            };
            let Err(cause) = write(writer) else { continue };
            let fix = writer.quoted(|writer| write(writer).map(|it| it.on(&local.name)));
            let what = format!("column {} of {}", identifier(&column.name), local.name);
            if wanted.is_none_or(|it| it.is_sent) {
                self.report(report::not_carried(&local.name, &what, &cause, true).fix(fix));
                return false;
            }
            self.report(report::not_carried(&local.name, &what, &cause, false).fix(fix));
            changes.added.retain(|it| it.column.number != column.number);
        }
        self.can_rename(root, local, changes, mapping)
    }

    fn can_rename(&mut self, root: &Table, local: &Rc<Table>, changes: &Changes, mapping: &Mapping) -> bool {
        for (was, now) in changes.renamed() {
            let Some(own) = was.own_among(&local.columns).filter(|own| own.name != now.name) else { continue };
            let (table, old, new) = (&local.name, identifier(&own.name), identifier(&now.name));
            let finding = match local.column(&now.name) {
                Some(holder) if !mapping.has_local_column(holder) => {
                    let consequence = format!(
                        "The publisher has renamed column {old} of {table} to {new}, which is another column here."
                    );
                    let aside = free_column_name(&local.columns, &now.name);
                    let fix = Alteration::RenameColumn(now.name.clone(), aside).on(table);
                    let finding = FindingKind::NotCarried.error(table, consequence).fix([fix]);
                    self.plan.stop = Some(finding.clone());
                    finding
                }
                // The other publisher still sends the old name.
                _ if self.is_shared(local) => report::missing_column(&self.local, root, local, now),
                _ => continue,
            };
            self.report(finding);
            return false;
        }
        true
    }

    fn release_foreign_keys_for(&mut self, local: &Rc<Table>, changes: &Changes, mapping: &mut Mapping, need: Need) {
        let converted = changes.retyped().filter(|(was, now)| !is_widened(&was.published, now)).map(|(was, _)| was);
        let own = converted.chain(&changes.dropped).filter_map(|was| was.own_among(&local.columns));
        let columns = own.map(|own| own.name.clone()).collect_vec();
        if !columns.is_empty() {
            self.release_foreign_keys(local, Some(&columns), mapping, need);
        }
    }

    fn drop_columns(
        &mut self,
        root: &Table,
        local: &Rc<Table>,
        changes: &Changes,
        next: &mut Mapping,
        own: &mut Vec<Column>,
    ) {
        for (was, is_dropped) in
            changes.dropped.iter().map(|it| (it, true)).chain(changes.unlisted.iter().map(|it| (it, false)))
        {
            let Some(column) = was.own_among(own).cloned() else { continue };
            if is_dropped && !self.is_shared(local) {
                let taken = own.iter().chain(&root.columns).cloned().collect_vec();
                let aside = free_column_name(&taken, &column.name);
                let is_derived = column.generated && changes.added.iter().any(|it| it.column.name == column.name);
                self.remove_column(local, &column, &aside, is_derived, next);
                own.retain(|it| it.number != column.number);
                own.push(Column { name: aside, ..column });
            } else if was.published.not_null {
                self.if_possible(|planner| planner.allow_nulls(local, &column));
            }
        }
    }

    fn rename_columns(&mut self, local: &Table, changes: &Changes, next: &mut Mapping, own: &mut [Column]) {
        let renamed = changes.renamed().filter_map(|(was, now)| Some((was.own?.number, &now.name))).collect_vec();
        for (number, name) in renamed {
            // Whatever has the name is set aside, or is about to get another.
            if let Some(holder) = own.iter().find(|it| it.name == *name && it.number != number) {
                let (holder, aside) = (holder.number, free_column_name(own, name));
                self.rename_column(local, own, holder, &aside);
            }
            self.rename_column(local, own, number, name);
        }
        for name in next.keys.primary_key.iter_mut().chain(&mut next.keys.identity_columns).flatten() {
            if let Some((_, now)) = changes.renamed().find(|(was, _)| was.published.name == *name) {
                name.clone_from(&now.name);
            }
        }
    }

    fn rename_column(&mut self, local: &Table, own: &mut [Column], number: i16, name: &str) {
        if let Some(column) = own.iter_mut().find(|it| it.number == number && it.name != name) {
            let old = std::mem::replace(&mut column.name, name.to_owned());
            self.local.alter(local, Alteration::RenameColumn(old, name.to_owned()));
        }
    }

    /// A column that stays takes over its new type. Its new default and NOT NULL are left for the worker.
    fn keep_column(
        &mut self,
        root: &Table,
        local: &Rc<Table>,
        was: &FollowedColumn,
        now: &Wanted,
        own: Option<&Column>,
    ) -> FollowedColumn {
        let (before, column) = (&was.published, now.column);
        // NOT NULL is given up by a step of its own.
        let published = Column { not_null: column.not_null || before.not_null, ..column.clone() };
        let generation = generation(root, now).or(was.generation.as_ref()).filter(|_| !now.is_sent).cloned();
        let mut followed = FollowedColumn { published, is_sent: now.is_sent, generation, ..was.clone() };
        let Some(own) = own else { return followed };

        let default_of = |it: &Column| (it.default_text.clone(), it.identity);
        let has_new_default = default_of(before) != default_of(column);
        let takes_default = has_new_default && (was.due.default || default_of(own) == default_of(before));
        followed.due.default |= takes_default;
        followed.due.not_null |= column.not_null && !before.not_null;
        if now.is_sent && !was.is_sent && own.generated {
            self.local.alter(local, Alteration::DropExpression(own.name.clone()));
        }
        let has_new_type = !before.has_type_of(column) && own.type_name != column.type_name;
        let has_new_collation = before.collation != column.collation && own.collation == before.collation;
        let is_own = || {
            was.own.is_some_and(|it| it.has_own_type)
                || self.local.subtree(local).iter().any(|table| table.key_columns().contains(&own.name.as_str()))
                || self.is_shared(local) && !is_widened(own, column)
        };
        if (has_new_type || has_new_collation) && !is_own() {
            if takes_default && own.default_text.is_some() {
                self.local.alter(local, Alteration::DropDefault(own.name.clone()));
            }
            self.retype(root, local, own, column);
            followed.due.not_null |= own.not_null && column.not_null;
            followed.due.default |= default_of(own) == default_of(column) && own.default_text.is_some();
        }
        followed
    }

    /// The values are converted if they can be. Otherwise they are given up, and filled in afterwards.
    fn retype(&mut self, root: &Table, local: &Rc<Table>, own: &Column, column: &Column) {
        let Ok(new) = self.writer(&local.owner, &[]).column(column) else { return };
        let convert = |planner: &mut Self, how| planner.local.alter(local, Alteration::SetType(new.clone(), how));
        let mut ways = [Conversion::Assignment, Conversion::Cast, Conversion::ByText]
            .map(|how| self.steps_of(|planner| convert(planner, how)))
            .to_vec();
        let keep_copy = self.steps_of(|planner| planner.keep_copy(local));
        let give_up = self.steps_of(|planner| {
            planner.local.alter(local, Alteration::DropDefault(own.name.clone()));
            convert(planner, Conversion::Null);
            planner.doubt_values(root, local, &[column]);
        });
        ways.push([&keep_copy[..], &self.steps_of(|planner| planner.allow_nulls(local, own)), &give_up].concat());
        // A column of the key cannot be without values.
        if self.may_replace_rows(root, local) {
            let empty = Step::Empty { table: local.name.clone(), owner: local.owner.clone() };
            ways.push([keep_copy, vec![empty], give_up].concat());
        }
        self.local.push(Step::FirstOf(ways));
    }

    /// If the DDL that was run here is not the publisher's, the column's values are the subscriber's own.
    fn adopt_column<'t>(
        &mut self,
        root: &Table,
        local: &Table,
        now: &Wanted<'t>,
        own: &Column,
        doubted: &mut Vec<&'t Column>,
    ) -> FollowedColumn {
        let column = now.column;
        doubted.retain(|it| it.number != column.number);
        if now.is_sent && !self.request.two_way && self.local.holds_rows(local) {
            let is_alike = (&own.type_name, &own.default_text) == (&column.type_name, &column.default_text);
            match is_alike && column.default != ColumnDefault::None {
                true => doubted.push(column),
                false => self.local.doubt(root, Cause::ChangedColumn),
            }
        }
        FollowedColumn { due: Due::default(), ..FollowedColumn::made(column, now.is_sent) }
    }

    fn add_column(&mut self, root: &Table, local: &Table, now: &Wanted, own: &mut Vec<Column>) -> FollowedColumn {
        let (column, mut followed) = (now.column, FollowedColumn::made(now.column, now.is_sent));
        if let Some(holder) = own.iter().find(|it| it.name == column.name) {
            let (holder, aside) = (holder.number, free_column_name(own, &column.name));
            self.rename_column(local, own, holder, &aside);
        }
        let writer = self.writer(&local.owner, &root.columns);
        let Ok(new) = writer.wanted_column(root, now) else { return followed };
        // A tree without leaves keeps no initial value, though it may have rows here.
        let literal = column
            .default_literal
            .as_ref()
            .filter(|_| root.is_partitioned() && column.default == ColumnDefault::Constant);
        let value = column.initial_value.as_ref().or(literal).filter(|_| now.is_sent).cloned();
        let is_all = self.request.ddl.is_all();
        let not_null = is_all && column.not_null && value.is_some() && self.allows(Need::Passed, root.oid);
        // The worker makes sequences.
        let default = column.default_text.as_ref().filter(|text| is_all && now.is_sent && !text.contains("nextval("));
        let default = default.and_then(|text| writer.expression(text).ok());
        followed.due =
            Due { not_null: followed.due.not_null && !not_null, default: followed.due.default && default.is_none() };

        let name = column.name.clone();
        let then = match default {
            Some(sql) => Some(Alteration::SetDefault(name, sql)),
            None => value.is_some().then_some(Alteration::DropDefault(name)),
        };
        self.local.alter(local, Alteration::AddColumn { column: new, not_null, default: value });
        then.into_iter().for_each(|alteration| self.local.alter(local, alteration));
        own.push(Column { number: 0, ..column.clone() });
        followed
    }
}

fn is_widened(from: &Column, to: &Column) -> bool {
    matches!(types::fit(&from.type_name, &to.type_name, false), Fit::Same | Fit::Wider)
}
