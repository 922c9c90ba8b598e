//! How a table's columns differ from what was last followed, and whose older values are in doubt for that. They are
//! matched by number.

use itertools::Itertools;

use super::clause::{Wanted, generation};
use super::followed::FollowedColumn;
use super::planner::Planner;
use super::{Cause, Function, Mapping, Statement, Work};
use crate::model::{Column, ColumnDefault, Table, types};
use crate::sql::identifiers;

/// One table's columns as last followed, beside the publisher's present ones.
#[derive(Default)]
pub struct Changes<'t> {
    pub kept: Vec<(FollowedColumn, Wanted<'t>)>,
    pub added: Vec<Wanted<'t>>,
    pub dropped: Vec<FollowedColumn>,
    /// The publication no longer sends them.
    pub unlisted: Vec<FollowedColumn>,
    /// The event is older than the read of the catalogs that showed them.
    pub unborn: Vec<FollowedColumn>,
}

impl<'t> Changes<'t> {
    pub fn of(root: &Table, wanted: &[Wanted<'t>], followed: &[FollowedColumn], in_stream: bool) -> Self {
        let mut changes = Self::default();
        // In the catalogs, a number that is yet to be given out was a wrong guess.
        let count = root.definition.as_ref().filter(|_| in_stream).map_or(i16::MAX, |it| it.column_count);
        for column in followed.iter().cloned() {
            let number = column.published.number;
            match wanted.iter().find(|it| it.column.number == number) {
                Some(now) if now.is_sent && !column.is_sent && column.own.is_none() => {}
                Some(&now) => changes.kept.push((column, now)),
                None if number > count => changes.unborn.push(column),
                None if root.columns.iter().any(|it| it.number == number) => changes.unlisted.push(column),
                None => changes.dropped.push(column),
            }
        }
        let is_kept = |number| changes.kept.iter().any(|(_, now)| now.column.number == number);
        changes.added = wanted.iter().copied().filter(|it| !is_kept(it.column.number)).collect();
        changes
    }

    pub fn renamed(&self) -> impl Iterator<Item = (&FollowedColumn, &'t Column)> {
        self.kept.iter().map(|(was, now)| (was, now.column)).filter(|(was, now)| was.published.name != now.name)
    }

    pub fn retyped(&self) -> impl Iterator<Item = (&FollowedColumn, &'t Column)> {
        let is_retyped = |was: &Column, now: &Column| !was.has_type_of(now) || was.collation != now.collation;
        self.kept.iter().map(|(was, now)| (was, now.column)).filter(move |(was, now)| is_retyped(&was.published, now))
    }

    /// Those whose catalog row was written. A rewrite does that too, to a column that loses its initial value.
    pub fn written(&self) -> impl Iterator<Item = (&Column, &'t Column)> {
        let is_written = |(was, now): &(&Column, &Column)| {
            was.version != now.version
                && was.version != 0
                && (was.initial_value.is_none() || now.initial_value.is_some())
        };
        self.kept.iter().map(|(was, now)| (&was.published, now.column)).filter(is_written)
    }

    /// Whether the rows that are sent have another shape now.
    pub fn is_reshaping(&self) -> bool {
        !(self.added.is_empty() && self.dropped.is_empty() && self.unlisted.is_empty())
            || self.renamed().chain(self.retyped()).next().is_some()
            || self.kept.iter().any(|(was, now)| was.is_sent != now.is_sent)
    }

    /// A column whose generation has changed is dropped and added.
    pub fn regenerate(&mut self, root: &Table, local_text: impl Fn(&str) -> Option<String>) {
        let is_regenerated = |(was, now): &mut (FollowedColumn, Wanted)| {
            let text = generation(root, now).filter(|&text| was.generation.as_ref() != Some(text));
            let had_another = was.is_sent || was.generation.is_some();
            text.is_some_and(|text| had_another && local_text(&now.column.name).as_ref() != Some(text))
        };
        if self.renamed().chain(self.retyped()).next().is_none() {
            for (was, now) in self.kept.extract_if(.., is_regenerated) {
                self.dropped.push(was);
                self.added.push(now);
            }
        }
    }
}

impl Planner<'_> {
    /// The columns whose older values may be other ones on the publisher.
    pub(super) fn doubted_values<'t>(
        &mut self,
        root: &Table,
        changes: &Changes<'t>,
        mapping: &Mapping,
        first_sight: bool,
    ) -> Vec<&'t Column> {
        let rewritten = mapping.rewritten || self.request.evidence.rewritten;
        let is_exact = self.in_stream();
        if self.as_met.get(&root.oid).is_some_and(|met| met.is_guess) {
            return changes.kept.iter().map(|(_, now)| now).chain(&changes.added).map(|it| it.column).collect();
        }
        // From the catalogs, rows may have been applied while a name meant another column.
        let had_other_number = |column: &Column| {
            let mut numbers = changes.added.iter().map(|it| it.column.number);
            mapping.columns.iter().any(|it| it.published.name == column.name && it.published.number != column.number)
                || column.number > mapping.last_column + 1 && !numbers.contains(&(column.number - 1))
        };
        let is_unknown = |column: &&Column| {
            let has_default = column.default != ColumnDefault::None;
            column.initial_value.is_none() && (rewritten || has_default)
                || first_sight && !self.request.previews && (has_default || column.initial_value.is_some())
                || !first_sight && column.number <= mapping.last_column
                || !is_exact && had_other_number(column)
        };
        let added = changes.added.iter().filter(|it| it.is_sent).map(|it| it.column).filter(is_unknown);
        let swapped = changes.renamed().map(|(_, now)| now).filter(|now| !is_exact && had_other_number(now));
        let converted = changes.retyped().filter(|(was, now)| rewritten || !is_relabeled(&was.published, now));
        let written = changes.written().filter(|_| rewritten).map(|(_, now)| now);
        let mut doubted = added.chain(swapped).chain(converted.map(|(_, now)| now)).chain(written).collect_vec();
        // A column that keeps its type cannot be told from those that only lose their initial values. Nor does its version
        // change within one transaction.
        if self.request.evidence.rewritten && doubted.is_empty() {
            let kept =
                || changes.kept.iter().map(|(was, now)| (was.published.version != now.column.version, now.column));
            let any_touched = kept().any(|(is_touched, _)| is_touched);
            doubted.extend(kept().filter(|&(is_touched, _)| is_touched == any_touched).map(|(_, column)| column));
        }

        if !is_exact {
            self.doubt_generated_values(root, changes, mapping);
        }
        // Two names may also have been exchanged and changed back.
        let is_unexplained =
            |(was, now): &(&Column, &Column)| **was == Column { version: was.version, ..(*now).clone() };
        if !is_exact && changes.written().filter(is_unexplained).nth(1).is_some() {
            self.local.doubt(root, Cause::ChangedColumn);
        }
        doubted
    }

    /// Rows may have been applied while a generated column had another precision here. No comparison covers its values.
    fn doubt_generated_values(&mut self, root: &Table, changes: &Changes, mapping: &Mapping) {
        let rounds = |from: &Column, to: &Column| types::rounding(&from.type_name, &to.type_name).is_some();
        let retyped = changes.retyped().filter(|(was, now)| {
            !was.is_sent && now.generated && (rounds(now, &was.published) || rounds(&was.published, now))
        });
        let names = identifiers(retyped.map(|(_, now)| &now.name));
        let local = self.local.table_of(mapping).filter(|local| !names.is_empty() && self.local.holds_rows(local));
        if let Some(Table { name, .. }) = local.as_deref() {
            let problem = format!(
                "Generated column {names} of {name} has another precision now, and rows that were written meanwhile may have been rounded here."
            );
            let advice =
                "Compare its values with the publisher's. An UPDATE of a column that it reads computes it anew. Then:";
            let fix = [Statement::Comment(advice.to_owned()), self.call(Function::resync(name, false))];
            self.local.leave(root, Cause::ChangedColumn, Work::decide(problem, &fix));
        }
    }
}

/// Whether every value keeps its text.
fn is_relabeled(from: &Column, to: &Column) -> bool {
    let is_same = types::without_modifier(&from.type_name) == types::without_modifier(&to.type_name);
    is_same && !to.type_name.contains('.') || types::is_text(&from.type_name) && types::is_text(&to.type_name)
}
