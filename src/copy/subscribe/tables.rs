//! Making and registering the local tables, and pairing them with the publisher's leaves.

use std::collections::{BTreeSet, HashMap};

use partrep_core::copy::load::{self, Agenda, Batch, Source};
use partrep_core::copy::shadow::Pairing;
use partrep_core::error::sqlstate;
use partrep_core::follow::{self};
use partrep_core::model::{Forest, Oid, Table};
use partrep_core::plan::{self, Evidence, Request, Step, Subscriber, Task, Timing};
use partrep_core::plan::{Backlog, OnRemove, Work};

use super::Order;
use crate::catalog::publisher::Reader;
use crate::catalog::subscriber::LocalTables;
use crate::catalog::subscription::Subscription;
use crate::catalog::{oid_array, rows, trees};
use crate::follow::executor::Executor;
use crate::pg::error::{OrRaise, raise};
use crate::pg::lock::{self, Purpose};
use crate::pg::{relation, subscription};
use crate::state::store;
use crate::state::table_map::{self, Mappings};
use partrep_core::follow::TaskState;

/// Reading a partition constraint keeps a lock on the publisher.
const LEAVES_PER_QUERY: usize = 250;

/// The publisher's trees, as of the slot's snapshot.
pub struct Published {
    forest: Forest,
    sources: Vec<Source>,
}

impl Published {
    pub fn read(reader: &Reader, order: &Order) -> Self {
        let forest = Forest::new(trees::describe(reader, &order.publications, &[])).or_raise();
        let sent = forest.tables().iter().filter(|table| table.logs_rows());
        let sent: Vec<_> = sent.filter_map(|table| Some((table.oid, forest.route(table)?.target))).collect();
        let read = |some: &[(Oid, Oid)]| {
            let (leaves, targets) = (oid_array(some.iter().map(|it| it.0)), oid_array(some.iter().map(|it| it.1)));
            let sources = rows::<Source>(reader, include_str!("sql/sources.sql"), &[&leaves, &targets]);
            reader.reset();
            sources
        };
        Self { sources: sent.chunks(LEAVES_PER_QUERY).flat_map(read).collect(), forest }
    }

    fn targets(&self) -> impl Iterator<Item = &Table> {
        self.forest.tables().iter().filter(|table| self.forest.is_target(table))
    }

    /// Queues every leaf that has rows, registers the plain tables, and begins with the trees.
    pub fn begin(&self, subscription: &Subscription) -> Agenda {
        for leaf in self.sources.iter().filter_map(|source| self.forest.table(source.oid)) {
            let work = Work::Fill { delete_extra: false };
            table_map::queue(subscription.oid, Backlog { remote_oid: leaf.oid, relation: leaf.name.clone(), work });
        }
        let plain = self.targets().filter(|table| table.parent.is_none() && !table.is_partitioned());
        for local in plain.filter_map(|table| relation::named(&table.name)) {
            if !subscription.is_registered(local) {
                subscription::register(subscription.oid, local, false);
            }
        }
        let mut agenda = self.plan(subscription, |tasks, local| self.check_empty(subscription, tasks, local));
        self.go_on(subscription, &mut agenda);
        agenda
    }

    /// Runs as many tasks as one transaction can, and leaves most of the lock table to others.
    pub fn go_on(&self, subscription: &Subscription, agenda: &mut Agenda) {
        lock::exclusive(Purpose::Trees, subscription.oid);
        if agenda.tasks.is_empty() && !agenda.is_complete {
            *agenda = self.plan(subscription, |_, _| ());
        }
        let tasks = agenda.take(lock::table_budget().div_ceil(4));
        for step in with_executor(&self.forest, subscription, |executor| executor.run(tasks)) {
            match step.state {
                TaskState::Done => {}
                TaskState::Blocked(error) if !error.is(sqlstate::LOCK_NOT_AVAILABLE) => raise(error),
                _ => *agenda = Agenda::default(),
            }
        }
    }

    fn plan(&self, subscription: &Subscription, check: impl FnOnce(&[Task], &LocalTables)) -> Agenda {
        let mappings = mappings(subscription);
        let local = LocalTables::new(subscription.owner, &mappings);
        let plan = |forest| {
            with_executor(forest, subscription, |executor| {
                plan::plan(executor.request, plan::Overlay::new(&local, subscription.oid))
            })
        };
        let whole = plan(&self.forest);
        load::check_plan(&subscription.name, &whole.findings).or_raise();
        check(&whole.tasks, &local);
        match load::without_new_subtrees(&self.forest, &whole.tasks).or_raise() {
            Some(upper) => Agenda::new(plan(&upper).tasks, false),
            None => Agenda::new(whole.tasks, true),
        }
    }

    /// A target is the table of its name, or one that the plan is about to give that name.
    fn check_empty(&self, subscription: &Subscription, tasks: &[Task], local: &LocalTables) {
        let paired = tasks.iter().flat_map(|task| &task.steps).filter_map(|step| match step {
            Step::Remember { mapping, .. } => Some((mapping.remote_oid, mapping.local?)),
            _ => None,
        });
        let paired: HashMap<_, _> = paired.collect();
        let counterpart = |table: &Table| paired.get(&table.oid).copied().or_else(|| relation::named(&table.name));
        let targets: BTreeSet<_> = self.targets().filter_map(counterpart).collect();
        let tables = targets.into_iter().filter_map(|oid| local.table(oid));
        let holding: Vec<_> = tables.filter(|table| local.holds_rows(table)).map(|table| table.name.clone()).collect();
        load::check_empty(&subscription.name, &holding).or_raise();
    }

    /// A leaf that cannot be paired is in none, and so stays queued. The filler then says why.
    pub fn batches(&self, subscription: &Subscription) -> Vec<Batch> {
        let mappings = mappings(subscription);
        let local = LocalTables::new(subscription.owner, &mappings);
        local.load(&self.targets().filter_map(|table| relation::named(&table.name)).collect::<Vec<_>>());
        let mut pairing = Pairing::new(&self.forest, &local, subscription.oid, false);
        pairing.add(self.sources.iter().filter_map(|source| self.forest.table(source.oid)));
        load::batches(load::pieces(&self.forest, &pairing.units, &self.sources))
    }
}

fn mappings(subscription: &Subscription) -> Mappings {
    Mappings::of(store::all(subscription.oid), subscription.oid, OnRemove::default())
}

/// No change has been sent yet, so every step is safe and no row has been missed.
fn with_executor<T>(forest: &Forest, subscription: &Subscription, body: impl FnOnce(&Executor) -> T) -> T {
    let scope: Vec<_> = forest.tables().iter().map(|table| table.oid).collect();
    let request = Request {
        publisher: forest,
        scope: &scope,

        subscription_name: &subscription.name,
        timing: &Timing::Assumed,
        evidence: &Evidence { complete: scope.iter().copied().collect(), ..Evidence::default() },
        asked: true,
        native_copy: false,
        two_way: false,
    };
    body(&Executor { subscription, on_remove: OnRemove::default(), request, source: follow::Source::Catalog })
}
