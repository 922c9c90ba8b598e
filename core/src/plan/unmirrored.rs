//! The rows of a partition that is not mirrored, above all when the publisher truncates or removes it.

use std::rc::Rc;

use itertools::Itertools;

use super::condition::{self, KeyColumn};
use super::planner::Planner;
use super::{
    Alteration, Cause, Doubt, FindingKind, Function, Layout, Level, Mapping, OnRemove, Overlay, Place, Statement, Step,
    Work, extent,
};
use crate::error::Error;
use crate::model::{Bound, Oid, Strategy, Table};

/// The publisher's table that a partition's rows are sent as, and the local table that they go through.
pub(super) struct Holder<'a> {
    pub target: &'a Table,
    local: Rc<Table>,
}

/// For partitions that were mirrored until `unfollow`, and that the publisher has removed since. `on_remove` does not
/// apply to them, so a person is asked.
pub fn doubts_about_former_leaves(local: &Overlay, former: &[Oid], subscription: &str) -> Vec<Doubt> {
    let is_left = |table: &Rc<Table>| local.on_remove(table) != OnRemove::Keep && local.holds_rows(table);
    let unmapped = former.iter().filter(|&&table| local.mapping_of_local(table).is_none());
    let by_parent =
        unmapped.filter_map(|&table| local.table(table)).filter(is_left).into_group_map_by(|table| table.parent);
    let doubt = |(parent, tables): (Option<Oid>, Vec<Rc<Table>>)| {
        let (mapping, parent) = (local.mapping_of_local(parent?)?, local.table(parent?)?);
        let names = tables.iter().map(|table| &table.name).join(", ");
        let problem = format!(
            "Table {} still has the rows of {names}, which the publisher removed while it was not followed.",
            parent.name
        );
        let choice = Work::choice_to_accept(subscription, &parent.name);
        let detach = tables.iter().map(|table| Alteration::Detach(table.name.clone()).on(&parent.name)).collect();
        let fix = [choice, Statement::Transaction(detach), Function::resync(&parent.name, false).on(subscription)];
        Some(Doubt {
            work: Work::decide(problem, &fix),
            ..Doubt::new(mapping.remote_oid, &mapping.name, Cause::LeafRemoved)
        })
    };
    by_parent.into_iter().filter_map(doubt).collect()
}

impl<'a> Planner<'a> {
    /// A table that receives a partition's rows, but that a query on its tree does not reach.
    pub(super) fn report_outside_tree(&mut self, table: &Table, mapping: &Mapping, level: &Level) {
        let is_outside = |local: &Rc<Table>| mapping.place == Place::NotMirrored && local.parent.is_none();
        if let Some((local, bound)) = self.local.table_of(mapping).filter(is_outside).zip(table.bound.clone()) {
            let (name, parent) = (&local.name, &level.parent.name);
            let consequence = format!("Partition {name} is not attached here, so {parent} lacks its rows.");
            let choice = Work::choice_to_accept(self.request.subscription_name, name);
            let fix = [choice, Alteration::Attach(name.clone(), bound).on(parent)];
            self.report(FindingKind::MissingLeaf.warning(name, consequence).fix(fix));
        }
    }
    /// `None` also where rows are expected to stay.
    pub(super) fn holder_under(&self, parent: Oid) -> Option<Holder<'a>> {
        let forest = self.request.publisher;
        let route = forest.route(forest.table(parent)?).filter(|route| route.actions.delete)?;
        let target = forest.table(route.target).filter(|target| self.is_target(target))?;
        let local = self.local.table_named(&target.name).filter(|local| self.may_lose_rows(local))?;
        Some(Holder { target, local })
    }

    /// Under `mirror` its rows go. Otherwise they stay, and a person is asked.
    pub(super) fn follow_removed_rows(&mut self, mapping: &Mapping) {
        let Some(parent) = mapping.parent.filter(|_| mapping.published && mapping.place == Place::NotMirrored) else {
            return;
        };
        let Some(holder) = self.holder_under(parent) else { return self.follow_removed_namesake(parent, mapping) };
        if self.local.on_remove(&holder.local) == OnRemove::Mirror {
            self.delete_rows(&holder, mapping, Cause::LeafRemoved);
        } else {
            self.local.doubt(holder.target, Cause::LeafRemoved);
        }
    }

    /// In leaf mode its rows are those of the local table of its name, which may be part of a tree here.
    fn follow_removed_namesake(&mut self, parent: Oid, mapping: &Mapping) {
        let forest = self.request.publisher;
        let route = forest.table(parent).and_then(|parent| forest.route(parent));
        let is_left = |local: &Rc<Table>| {
            local.parent.is_some()
                && self.local.is_registered(local)
                && self.may_lose_rows(local)
                && self.local.holds_rows(local)
        };
        let local = self.local.table_of(mapping).filter(|_| route.is_some_and(|route| route.actions.delete));
        let (Some(local), Some(parent)) = (local.filter(is_left), forest.table(parent)) else { return };
        let is_gone = forest.table(mapping.remote_oid).is_none_or(|table| !self.is_published(table));
        if is_gone && self.local.on_remove(&local) == OnRemove::Mirror && self.is_applying(&local) {
            return self.local.push(Step::Empty { table: local.name.clone(), owner: local.owner.clone() });
        }
        let (name, root) = (&local.name, self.local.root(&local));
        let problem = format!("The publisher removed partition {name}, whose rows are still in {} here.", root.name);
        let work = Work::accept_or_resync(problem, self.request.subscription_name, &root.name, true);
        self.local.leave(forest.root(parent), Cause::LeafRemoved, work);
    }

    /// Deletes the rows within the partition's bound. Where that may not be exact, the holder is doubted for `cause`.
    pub(super) fn delete_rows(&mut self, holder: &Holder, mapping: &Mapping, cause: Cause) {
        let Holder { target, local } = holder;
        // The catalogs are ahead, so rows with that bound may be those of a later partition.
        let is_safe = self.is_applying(local) && (self.in_stream() || self.is_vacant(holder, mapping) == Some(true));
        let condition = is_safe.then(|| self.condition(holder, mapping)).flatten();
        let is_exact = condition.is_some() && self.in_stream() && !self.sorts_text(mapping);
        if let Some(condition) = condition {
            self.local.mention(&local.name);
            let (from, only) = (local.name.clone(), !local.is_partitioned());
            self.local.run_as(&local.owner, Statement::DeleteRows { from, only, condition });
        }
        if !is_exact {
            self.local.doubt(target, cause);
        }
    }

    /// Two servers can sort differently under one locale.
    fn sorts_text(&self, mapping: &Mapping) -> bool {
        let forest = self.request.publisher;
        let above =
            mapping.parent.and_then(|parent| forest.table(parent)).into_iter().flat_map(|it| forest.lineage(it));
        let ranges = above.filter_map(|table| table.key.as_ref()).filter(|key| key.strategy == Strategy::Range);
        ranges.flat_map(|key| &key.parts).any(|part| part.order.as_ref().is_some_and(|it| it.collation.is_some()))
    }

    fn condition(&self, holder: &Holder, mapping: &Mapping) -> Option<String> {
        let forest = self.request.publisher;
        let parent = forest.table(mapping.parent?)?;
        let mut conditions = vec![self.condition_in(holder, parent, mapping.bound.as_ref()?)?];
        for level in forest.lineage(parent).take_while(|level| level.oid != holder.target.oid) {
            conditions.push(self.condition_in(holder, forest.table(level.parent?)?, level.bound.as_ref()?)?);
        }
        Some(format!("({})", conditions.join(") AND (")))
    }

    fn with_key<T>(&self, holder: &Holder, parent: &Table, body: impl FnOnce(&[KeyColumn]) -> Option<T>) -> Option<T> {
        let (published, own) = (&self.request.publisher.root(parent).columns, self.local.columns(&holder.local));
        let route = self.request.publisher.route(holder.target)?;
        let sent = published.iter().filter(|column| route.sends(column)).cloned().collect_vec();
        body(&KeyColumn::all_of(parent.key.as_ref()?, &sent, &own, self.local.server)?)
    }

    /// A DEFAULT has the rows that no other partition takes.
    fn condition_in(&self, holder: &Holder, parent: &Table, bound: &Bound) -> Option<String> {
        self.with_key(holder, parent, |columns| {
            if *bound != Bound::Default {
                return condition::of_bound(columns, bound);
            }
            // The rows that a removed leaf has left here are within its bound now, but were never its own.
            (!self.local.server.table_map().may_retain_rows(holder.target.oid, holder.local.oid)).then_some(())?;
            let others = self.local.server.table_map().partitions_of(parent.oid).into_iter();
            let bounds = others.filter_map(|oid| self.local.mapping(oid)).map(|other| other.bound);
            let bounds = bounds.filter(|bound| *bound != Some(Bound::Default));
            let others: Vec<_> = bounds.map(|bound| condition::of_bound(columns, &bound?)).collect::<Option<_>>()?;
            Some(format!("(({})) IS NOT TRUE", others.iter().map(String::as_str).chain(["false"]).join(") OR (")))
        })
    }

    /// Whether no partition that the publisher has now takes a row within the bound.
    fn is_vacant(&self, holder: &Holder, mapping: &Mapping) -> Option<bool> {
        let forest = self.request.publisher;
        let (parent, bound) = (forest.table(mapping.parent?)?, mapping.bound.as_ref()?);
        let others = forest.children(parent.oid).filter_map(|other| other.bound.as_ref());
        let (key, bounds) = (parent.key.as_ref()?, [bound].into_iter().chain(others).collect_vec());
        let is_in_place = |level: &Table| self.mapping(level).is_some_and(|it| it.is_current(level));
        let is_plain = |bound: &&Bound| **bound != Bound::Default && extent::fits(bound, key);
        (bounds.iter().all(is_plain) && forest.lineage(parent).all(|it| is_in_place(it) && !it.is_default()))
            .then_some(())?;
        let extents = self.with_key(holder, parent, |columns| {
            let rank = |part: usize, values: &[&str]| match columns[part].sorting_type() {
                Some(type_name) => self.local.server.rank_as(&holder.local, &type_name, values),
                None => Err(Error::invalid("an enum has no order that both servers share")),
            };
            extent::extents(key, &bounds, rank).ok()
        })?;
        Some(Layout::new(&extents[1..]).overlapping(&extents[0]).is_empty())
    }
}
