//! A table that the stream announces, just before its rows. If no event has made a place for them, the publisher's
//! catalogs are asked, inside the apply transaction.

use std::collections::BTreeSet;

use partrep_core::error::sqlstate;
use partrep_core::follow::{NewPartitions, Source, is_local_change};
use partrep_core::model::{Description, Forest, MAX_DEPTH, Oid, Relation, Table};
use partrep_core::plan::{
    Cause, Doubt, Evidence, Mapping, OnRemove, Place, Plan, Request, TableMap, Timing, is_as_followed,
};

use super::executor::Executor;
use crate::catalog::publisher::lookup;
use crate::catalog::{Publisher, Server, Subscription, Wanted, apply_monitor, definitions, trees};
use crate::pg::{OrRaise, Purpose, lock, log, partition, raise, relation, subscription, xact};
use crate::state::{Following, Gap, Mappings, NONE, Note, Watched, doubts, store, table_map};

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
    // It may also announce a plain table after a root. That is no leaf of it if it has other columns.
    let is_alone = mapping.as_ref().is_some_and(is_alone);
    let names = |it: &Relation| BTreeSet::from_iter(it.columns.iter().map(|column| column.name.clone()));
    let previous = previous.filter(|root| !is_alone || names(root) == names(&table));
    let target = previous.and_then(|it| Some((mappings.live_mapping(it.oid).filter(|it| it.filenode == 0)?, it)));
    let announced = Announced { subscription, table, target: target.map(|(mapping, target)| (target, mapping)) };
    let has_changed = (announced.target.is_none() || is_alone)
        && mapping.as_ref().is_some_and(|it| !is_as_followed(&mappings, it, &announced.table));
    let outcome = xact::subtransaction(|| {
        !has_changed && announced.is_placed_by(mapping) || announced.make_place(has_changed).unwrap_or(true)
    });
    // With other columns, its rows could go into the wrong ones.
    if let Some(error) =
        outcome.as_ref().err().filter(|error| has_changed && error.is(sqlstate::NOT_IN_PREREQUISITE_STATE))
    {
        raise(error.clone());
    }
    if !outcome.inspect_err(log).unwrap_or(false) {
        Gap::note(subscription, &BTreeSet::new());
        announced.doubt_if_misplaced();
    }
}

fn is_alone(mapping: &Mapping) -> bool {
    mapping.parent.is_none() && mapping.place == Place::Mirrored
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
            Some((_, target)) if !is_mirrored(target) || mapping.as_ref().is_some_and(is_alone) => return false,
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
    fn make_place(&self, has_changed: bool) -> Option<bool> {
        self.give_way_to_worker();
        lock::shared(Purpose::Trees, self.subscription);
        let (following, subscription) =
            Following::of(self.subscription).zip(Subscription::with_oid(self.subscription))?;
        if !has_changed && self.has_place() {
            return Some(true);
        }
        let at_stall = self.target.iter().map(|(target, _)| target).chain([&self.table]).cloned().collect();
        let timing = Timing::Catalog { early: true, passed: BTreeSet::new(), at_stall, duplicate_in: None };
        // Most new leaves need nothing but their ancestors, and cost the same in any tree.
        for extent in [if has_changed { Extent::Tree } else { Extent::Surroundings }, Extent::All] {
            let read = |publisher: &Publisher| {
                xact::subtransaction(|| self.read(publisher, &subscription, extent, has_changed))
            };
            let (forest, evidence) = lookup::with(&subscription, read).or_raise()?;
            let evidence = Evidence { has_events: following.source == Source::Stream, ..evidence };
            let table = forest.table(self.table.oid);
            let mappings = Mappings::on_demand(self.subscription, following.on_remove);
            let parent =
                |&oid: &Oid| forest.table(oid).map_or_else(|| mappings.live_mapping(oid)?.parent, |it| it.parent);
            let lineage = std::iter::successors(Some(self.table.oid), parent).take(MAX_DEPTH + 1);
            let scope = Vec::from_iter(lineage.chain(forest.types.iter().map(|it| it.oid)));
            let request = Request {
                ddl: following.ddl,
                is_at_message: true,
                ..Request::new(&forest, &scope, &timing, &evidence)
            };
            let request = Request { subscription_name: &subscription.name, two_way: subscription.two_way, ..request };
            let (on_remove, source) = (following.on_remove, Source::Catalog);
            let executor = Executor { subscription: &subscription, on_remove, request, source };
            let plan = executor.plan(&mappings);
            // It belongs to no tree that is followed.
            if table.is_some_and(|it| mappings.mapping(forest.root(it).oid).is_none()) && plan.tasks.is_empty() {
                return Some(true);
            }
            let has_known_parents =
                |table| forest.lineage(table).skip(1).all(|it| mappings.live_mapping(it.oid).is_some());
            if extent == Extent::All || table.is_some_and(has_known_parents) && is_local_change(&plan) {
                let redirects_rows = plan.tasks.iter().any(|task| !task.waiting && task.redirects_rows());
                self.run(&executor, plan, table.and_then(|it| mappings.mapping(it.parent?)));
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
    fn run(&self, executor: &Executor, plan: Plan, parent: Option<Mapping>) {
        let _ = Note::ChangedByApply.write(self.subscription, &());
        if self.target.is_some() && parent.and_then(|it| it.local).is_some_and(partition::has_default) {
            executor.run_passes(plan);
        } else {
            executor.run_in_apply(plan);
        }
    }

    fn read(
        &self,
        publisher: &Publisher,
        subscription: &Subscription,
        extent: Extent,
        has_changed: bool,
    ) -> Option<(Forest, Evidence)> {
        let oid = &subscription.oid;
        let (forest, mappings) = read_trees(publisher, subscription, self.table.oid, extent, has_changed)?;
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

/// How much is read around one table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Surroundings,
    Tree,
    /// Every published tree.
    All,
}

/// The publisher's tables, with their mappings, and with the definition of the table's root if that is new or `has_changed`. It waits for no lock there. `None`
/// if the mappings are of another database, which the worker has to sort out first.
pub(super) fn read_trees(
    publisher: &Publisher,
    subscription: &Subscription,
    table: Oid,
    extent: Extent,
    has_changed: bool,
) -> Option<(Forest, Vec<Mapping>)> {
    let Subscription { oid, publications, .. } = subscription;
    table_map::is_of_publisher(*oid, &publisher.identity()).then_some(())?;
    let stored = Mappings::on_demand(*oid, Default::default());
    let (mut tables, mappings): (Vec<Table>, Vec<Mapping>) = if extent == Extent::All {
        let mappings: Vec<Mapping> = store::all(*oid);
        let also = &Vec::from_iter(mappings.iter().map(|it| it.remote_oid).chain([table]));
        let wanted = Wanted { publications, also, without_key_expressions: true };
        (trees::whole_trees(publisher, &wanted, &mut || {}), mappings)
    } else {
        let tables = match extent {
            Extent::Tree => trees::whole_trees(
                publisher,
                &Wanted { publications: &[], also: &[table], without_key_expressions: true },
                &mut || {},
            ),
            _ => trees::surroundings(publisher, table),
        };
        let mappings = tables.iter().filter_map(|table| stored.mapping(table.oid)).collect();
        (tables, mappings)
    };
    let lacking = stored.add_key_expressions(&mut tables);
    if !lacking.is_empty() {
        tables.retain(|table| !lacking.contains(&table.oid));
        tables.extend(trees::tables(publisher, &lacking));
    }
    let published = trees::publications_without_filters(publisher, publications, &tables);
    let mut description = Description::new(publisher.version(), published, tables);
    let parent = |oid: &Oid| description.tables.iter().find(|it| it.oid == *oid)?.parent;
    let root = std::iter::successors(Some(table), parent).take(MAX_DEPTH + 1).last().filter(|&root| root != NONE);
    if let Some(root) = root.filter(|&root| has_changed || stored.live_mapping(root).is_none()) {
        definitions::add_some(publisher, &mut description, &[], |table| table.oid == root);
    }
    Some((Forest::new(description).or_raise(), mappings))
}
