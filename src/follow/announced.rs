//! A table that the stream announces, just before its rows. If no event has made a place for them, the publisher's
//! catalogs are asked, inside the apply transaction.

use std::collections::BTreeSet;

use partrep_core::follow::{NewPartitions, Source, is_local_change};
use partrep_core::model::{Description, Forest, Oid, Relation, Table};
use partrep_core::plan::{Cause, Doubt, Evidence, Mapping, OnRemove, Place, Request, TableMap, Task, Timing};

use super::executor::Executor;
use crate::catalog::publisher::lookup;
use crate::catalog::{Publisher, Server, Subscription, Wanted, apply_monitor, trees};
use crate::pg::{OrRaise, Purpose, lock, log, partition, relation, subscription, xact};
use crate::state::{Following, Gap, Mappings, Note, Watched, doubts, store, table_map};

struct Announced {
    subscription: Oid,
    table: Relation,
    /// In root mode, the table that its rows are sent as, and that table's mapping.
    target: Option<(Relation, Mapping)>,
}

/// A failure is left to the worker, since apply may well get on without us.
pub fn follow_table(subscription: Oid, table: Relation, previous: Option<Relation>) {
    let mappings = Mappings::on_demand(subscription, OnRemove::default());
    let mapping = mappings.live_mapping(table.oid);
    // Only a partitioned table has no file. One TRUNCATE also announces several roots in a row.
    let previous = previous.filter(|_| mapping.as_ref().is_none_or(|it| it.parent.is_some() || it.filenode != 0));
    let target = previous.and_then(|it| Some((mappings.live_mapping(it.oid).filter(|it| it.filenode == 0)?, it)));
    let announced = Announced { subscription, table, target: target.map(|(mapping, target)| (target, mapping)) };
    let outcome = xact::subtransaction(|| announced.is_placed_by(mapping) || announced.make_place().unwrap_or(true));
    if !outcome.inspect_err(log).unwrap_or(false) {
        Gap::note(subscription, &BTreeSet::new());
        announced.doubt_if_misplaced();
    }
}

impl Announced {
    fn has_place(&self) -> bool {
        self.is_placed_by(Mappings::on_demand(self.subscription, OnRemove::default()).live_mapping(self.table.oid))
    }

    fn is_placed_by(&self, mapping: Option<Mapping>) -> bool {
        let is_in_tree = |it: &Mapping| it.parent.is_some() && !matches!(it.place, Place::Detached | Place::Kept);
        let is_mirrored = |it: &Mapping| !it.own_layout && it.local.is_some_and(partition::is_partitioned);
        match &self.target {
            Some(_) if mapping.as_ref().is_some_and(is_in_tree) => return true,
            // Its rows find a place in any case, but it needs a mapping for its removal to be noticed.
            Some((_, target)) if !is_mirrored(target) => return false,
            _ => {}
        }
        let Some(local) = relation::named(&self.table.name) else { return false };
        let is_its_twin = match mapping {
            Some(mapping) => mapping.local == Some(local),
            None => store::of_local::<Mapping>(self.subscription, local).is_none(),
        };
        is_its_twin
            && subscription::is_registered(self.subscription, local)
            && self.table.columns.iter().all(|column| relation::has_column(local, &column.name))
    }

    /// Apply goes by names. If the table gets its earlier name back, the catalogs will not show that rows went elsewhere.
    fn doubt_if_misplaced(&self) {
        let mapping = Mappings::on_demand(self.subscription, OnRemove::default()).live_mapping(self.table.oid);
        let is_misplaced = |it: &Mapping| it.published && it.local != relation::named(&self.table.name);
        if let Some(Mapping { remote_oid, name, .. }) = mapping.filter(|it| self.target.is_none() && is_misplaced(it)) {
            doubts::raise(self.subscription, [Doubt::new(remote_oid, &name, Cause::OtherName)]);
        }
        // A leaf that has gone again leaves its rows in any table that takes them.
        if let Some((_, target)) = self.target.as_ref().filter(|_| !self.has_place()) {
            doubts::raise(self.subscription, [Doubt::new(target.remote_oid, &target.name, Cause::LeafRemoved)]);
        }
    }

    /// Returns whether it is sure that its rows go where they belong. `None` if the subscription is not followed.
    fn make_place(&self) -> Option<bool> {
        self.give_way_to_worker();
        lock::shared(Purpose::Trees, self.subscription);
        let (following, subscription) =
            Following::of(self.subscription).zip(Subscription::with_oid(self.subscription))?;
        if self.has_place() {
            return Some(true);
        }
        let at_stall = self.target.iter().map(|(target, _)| target).chain([&self.table]).cloned().collect();
        let timing = Timing::Catalog { early: true, passed: BTreeSet::new(), at_stall, duplicate_in: None };
        // Most new leaves need nothing but their ancestors, and cost the same in any tree.
        for is_whole in [false, true] {
            let read = |publisher: &Publisher| xact::subtransaction(|| self.read(publisher, &subscription, is_whole));
            let (forest, evidence) = lookup::with(&subscription, read).or_raise()?;
            let table = forest.table(self.table.oid);
            let scope = Vec::from_iter(table.into_iter().flat_map(|it| forest.lineage(it)).map(|it| it.oid));
            let request = Request::new(&forest, &scope, &timing, &evidence);
            let request = Request { subscription_name: &subscription.name, two_way: subscription.two_way, ..request };
            let (on_remove, source) = (following.on_remove, Source::Catalog);
            let executor = Executor { subscription: &subscription, on_remove, request, source };
            let mappings = Mappings::on_demand(self.subscription, on_remove);
            let plan = executor.plan(&mappings);
            // It belongs to no tree that is followed.
            if table.is_some_and(|it| mappings.mapping(forest.root(it).oid).is_none()) && plan.tasks.is_empty() {
                return Some(true);
            }
            let is_known = |&oid: &Oid| mappings.live_mapping(oid).is_some();
            if is_whole || table.is_some() && scope[1..].iter().all(is_known) && is_local_change(&plan) {
                let redirects_rows = plan.tasks.iter().any(|task| !task.waiting && task.redirects_rows());
                self.run(&executor, plan.tasks, table.and_then(|it| mappings.mapping(it.parent?)));
                return Some(!redirects_rows && self.has_place());
            }
        }
        None
    }

    /// A leaf that we make in a prepared transaction is hidden from the next ones, which may write to it too. If the
    /// publisher has committed it, the worker can make it in a transaction of its own.
    fn give_way_to_worker(&self) {
        let Some(subscription) = Subscription::with_oid(self.subscription).filter(|it| it.two_phase) else { return };
        let read = |publisher: &Publisher| xact::subtransaction(|| trees::surroundings(publisher, self.table.oid));
        let is_committed_leaf = || lookup::with(&subscription, read).is_ok_and(|tables| tables.len() > 1);
        if Following::of(self.subscription).is_some_and(|it| it.source == Source::Catalog) && is_committed_leaf() {
            apply_monitor::wait(apply_monitor::CATCH_UP_WAIT, || {
                lock::accept_invalidations();
                self.has_place().then_some(())
            });
        }
    }

    /// Rows that a DEFAULT can take do not wait for a lock. The worker moves them later.
    fn run(&self, executor: &Executor, tasks: Vec<Task>, parent: Option<Mapping>) {
        let _ = Note::ChangedByApply.write(self.subscription, &());
        if self.target.is_some() && parent.and_then(|it| it.local).is_some_and(partition::has_default) {
            executor.run(tasks);
        } else {
            executor.run_in_apply(tasks);
        }
    }

    fn read(&self, publisher: &Publisher, subscription: &Subscription, is_whole: bool) -> Option<(Forest, Evidence)> {
        let oid = &subscription.oid;
        let (forest, mappings) = read_trees(publisher, subscription, self.table.oid, is_whole)?;
        let nothing_skipped = Watched::of(*oid).is_some() && store::all::<Gap>(*oid).is_empty();
        let new = NewPartitions::of(&forest, &mappings);
        let to_come = new.rows_are_to_come(nothing_skipped && !table_map::are_new_leaves_in_doubt(*oid), true);
        // These look at the size of a table, which takes a lock. Without an answer, the leaf is compared.
        let unless_locked = |ask: &dyn Fn() -> BTreeSet<Oid>| xact::subtransaction(ask).unwrap_or_default();
        let complete = unless_locked(&|| publisher.complete_leaves(&new.leaves, to_come.then_some(subscription)));
        let unused_defaults = unless_locked(&|| publisher.unused_defaults(&new.parents));
        Some((forest, Evidence { complete, unused_defaults, nothing_skipped, ..Evidence::default() }))
    }
}

/// The publisher's trees, or only the surroundings of one table, with their mappings. It waits for no lock there. `None`
/// if the mappings are of another database, which the worker has to sort out first.
pub(super) fn read_trees(
    publisher: &Publisher,
    subscription: &Subscription,
    table: Oid,
    is_whole: bool,
) -> Option<(Forest, Vec<Mapping>)> {
    let Subscription { oid, publications, .. } = subscription;
    table_map::is_of_publisher(*oid, &publisher.identity()).then_some(())?;
    let stored = Mappings::on_demand(*oid, Default::default());
    let (mut tables, mappings): (Vec<Table>, Vec<Mapping>) = if is_whole {
        let mappings: Vec<Mapping> = store::all(*oid);
        let also = &Vec::from_iter(mappings.iter().map(|it| it.remote_oid).chain([table]));
        let wanted = Wanted { publications, also, without_key_expressions: true };
        (trees::whole_trees(publisher, &wanted, &mut || {}), mappings)
    } else {
        let tables = trees::surroundings(publisher, table);
        let mappings = tables.iter().filter_map(|table| stored.mapping(table.oid)).collect();
        (tables, mappings)
    };
    let lacking = stored.add_key_expressions(&mut tables);
    if !lacking.is_empty() {
        tables.retain(|table| !lacking.contains(&table.oid));
        tables.extend(trees::tables(publisher, &lacking));
    }
    let published = trees::publications_without_filters(publisher, publications, &tables);
    Some((Forest::new(Description::new(publisher.version(), published, tables)).or_raise(), mappings))
}
