//! Making and registering the local tables, and grouping them with the publisher's leaves.

use std::collections::{BTreeSet, HashMap};

use partrep_core::copy::{Batch, CopyPurpose, Grouping, LeafCopy, LeafGroup, PendingTasks, ReadAccess, load};
use partrep_core::error::sqlstate;
use partrep_core::follow::{self, TaskState};
use partrep_core::model::{Forest, Oid, Table};
use partrep_core::plan::{self, Action, Cause, Doubt, Evidence, OnRemove, Request, Subscriber, Task, Timing};

use crate::catalog::{LocalTables, Reader, Subscription, definitions, trees};
use crate::copy::access::read_access;
use crate::copy::leaves::KeyScan;
use crate::follow::executor::Executor;
use crate::follow::retention;
use crate::pg::{OrRaise, Procedure, Purpose, lock, raise, relation, subscription};
use crate::state::{Mappings, TreeOptions, copying, doubts, store};

/// The publisher's trees, as of the slot's snapshot.
pub struct PublishedTables {
    forest: Forest,
    access: HashMap<Oid, ReadAccess>,
}

impl PublishedTables {
    pub fn read(reader: &Reader, publications: &[String]) -> Self {
        let mut description = trees::describe(reader, publications, &[]);
        let types = definitions::types_of_schemas(reader, &description);
        definitions::add_all(reader, &mut description, &types, |table| table.version != Some(0));
        let forest = Forest::new(description).or_raise();
        let sent = forest.tables.iter().filter(|table| table.logs_rows() && forest.route(table).is_some());
        Self { access: read_access(reader, &forest, &Vec::from_iter(sent.map(|table| table.oid))), forest }
    }

    /// The published leaves that have pages.
    fn filled_leaves(&self) -> impl Iterator<Item = &Table> {
        self.forest.tables.iter().filter(|table| self.access.get(&table.oid).is_some_and(|access| access.bytes > 0))
    }

    fn targets(&self) -> impl Iterator<Item = &Table> {
        self.forest.tables.iter().filter(|table| self.forest.is_target(table))
    }

    /// Queues every leaf that has rows, registers the plain tables, and makes the first of what is missing.
    pub fn begin(&self, subscription: &Subscription) -> PendingTasks {
        for leaf in self.filled_leaves() {
            doubts::record(subscription.oid, Doubt::new(leaf.oid, &leaf.name, Cause::UnsentRows));
        }
        let plain = self.targets().filter(|table| table.parent.is_none() && !table.is_partitioned());
        for local in plain.filter_map(|table| relation::named(&table.name)) {
            if !subscription.is_registered(local) {
                subscription::register(subscription.oid, local, false);
            }
        }
        let mut pending = self.plan(subscription, |tasks, local| self.check_empty(subscription, tasks, local));
        self.make_some(subscription, &mut pending);
        pending
    }

    pub fn has_constraints_for_later(&self) -> bool {
        let mut objects = self.forest.tables.iter().flat_map(|table| &table.definition).flat_map(|it| &it.objects);
        objects.any(|it| it.foreign_key().is_some() || !it.valid)
    }

    /// Makes all that is still missing. After the load, that is the foreign keys.
    pub fn make_rest(&self, procedure: &Procedure, subscription: &Subscription, mut pending: PendingTasks) {
        while !pending.is_done() {
            procedure.step(|| self.make_some(subscription, &mut pending));
        }
    }

    /// Runs as many tasks as one transaction can, and leaves most of the lock table to others.
    fn make_some(&self, subscription: &Subscription, pending: &mut PendingTasks) {
        lock::exclusive(Purpose::Trees, subscription.oid);
        if pending.tasks.is_empty() && !pending.is_complete {
            *pending = self.plan(subscription, |_, _| ());
        }
        let makes_tables = pending.tasks.iter().any(|it| it.changes_tables() && it.action != Action::Define);
        let tasks = pending.take(lock::table_budget().div_ceil(4));
        for step in with_executor(&self.forest, subscription, |executor| executor.run(tasks, lock::table_budget())) {
            match step.state {
                TaskState::Done => {}
                // The worker tries again, and reports it.
                TaskState::Blocked(_) if step.task.action == Action::Define => pending.is_complete |= !makes_tables,
                TaskState::Blocked(error) if !error.is(sqlstate::LOCK_NOT_AVAILABLE) => raise(error),
                _ => *pending = PendingTasks::default(),
            }
        }
    }

    fn plan(&self, subscription: &Subscription, check: impl FnOnce(&[Task], &LocalTables)) -> PendingTasks {
        let mappings = mappings(subscription);
        let local = LocalTables::new(subscription.owner, &mappings);
        let overlay = || plan::Overlay::new(&local, subscription.oid);
        let plan = |forest| with_executor(forest, subscription, |executor| plan::plan(executor.request, overlay()));
        let whole = plan(&self.forest);
        load::check_plan(&subscription.name, &whole.findings).or_raise();
        check(&whole.tasks, &local);
        match load::without_new_subtrees(&self.forest, &whole.tasks).or_raise() {
            Some(upper) => PendingTasks::new(plan(&upper).tasks, false),
            None => PendingTasks::new(whole.tasks, !whole.again),
        }
    }

    /// Rows go to the local table of the same name, or to one that the plan is about to give that name.
    fn check_empty(&self, subscription: &Subscription, tasks: &[Task], local: &LocalTables) {
        let mappings = tasks.iter().flat_map(Task::mappings);
        let paired: HashMap<_, _> = mappings.filter_map(|it| Some((it.remote_oid, it.local?))).collect();
        let counterpart = |table: &Table| paired.get(&table.oid).copied().or_else(|| relation::named(&table.name));
        let targets: BTreeSet<_> = self.targets().filter_map(counterpart).collect();
        let tables = targets.into_iter().filter_map(|oid| local.table(oid));
        let holding: Vec<_> = tables.filter(|table| local.holds_rows(table)).map(|table| table.name.clone()).collect();
        load::check_empty(&subscription.name, &holding).or_raise();
    }

    fn groups(&self, subscription: &Subscription) -> Vec<LeafGroup> {
        let mappings = mappings(subscription);
        let local = LocalTables::new(subscription.owner, &mappings);
        let mut grouping = Grouping::new(&self.forest, &local, subscription.oid, false);
        grouping.add(self.filled_leaves());
        grouping.groups
    }

    /// In the trees that have a `leaf_interval`.
    pub fn make_leaves_for_rows(&self, procedure: &Procedure, subscription: &Subscription, snapshot: &str) {
        let open =
            || (!TreeOptions::growing_roots().is_empty()).then(|| Reader::open(&subscription.address(), snapshot));
        let Some(reader) = procedure.step(open) else { return };
        procedure.step(|| retention::advance(subscription));
        let scan = |group| KeyScan::of(subscription, &reader, &self.forest, &group, CopyPurpose::FirstLoad);
        for scan in procedure.step(|| Vec::from_iter(self.groups(subscription).into_iter().filter_map(scan))) {
            scan.make_leaves(&|body| procedure.step(body)).or_raise();
        }
    }

    /// A leaf that has no fit local table is in no batch, and so stays queued. The filler then says why.
    pub fn batches(&self, subscription: &Subscription) -> Vec<Batch> {
        let groups = self.groups(subscription);
        let leaves = groups.iter().flat_map(|group| group.sources.iter().map(move |&leaf| (group, leaf)));
        let copy = |(group, leaf)| LeafCopy::new(&self.forest, &self.access, group, leaf, CopyPurpose::FirstLoad);
        load::batches(leaves.filter_map(copy).filter(|copy| copy.bytes > 0).collect())
    }
}

fn mappings(subscription: &Subscription) -> Mappings {
    Mappings::of(store::all(subscription.oid), subscription.oid, OnRemove::default())
}

/// No change has been sent yet, so every step is safe and no row has been missed.
fn with_executor<T>(forest: &Forest, subscription: &Subscription, body: impl FnOnce(&Executor) -> T) -> T {
    let (scope, filling) =
        (Request::whole_scope(forest, [].into_iter()), copying::filling_roots(subscription.oid, forest));
    let evidence = Evidence { complete: scope.iter().copied().collect(), filling, ..Evidence::default() };
    let request = Request::new(forest, &scope, &Timing::Assumed, &evidence);
    let request =
        Request { subscription_name: &subscription.name, asked: true, builds_at_once: true, is_whole: true, ..request };
    body(&Executor { subscription, on_remove: OnRemove::default(), request, source: follow::Source::Catalog })
}
