//! Before apply truncates a tree: a partition that the publisher had detached by then must keep its rows here too.

use std::collections::{BTreeSet, HashMap};

use partrep_core::follow::Source;
use partrep_core::model::{Name, Oid, Table};
use partrep_core::plan::{self, Evidence, Mapping, OnRemove, Overlay, Place, Queued, Request, Timing};

use super::announced::{self, Extent};
use super::contention;
use super::executor::Executor;
use super::steps::{self, DDL_LOCK_TIMEOUT};
use crate::catalog::publisher::lookup;
use crate::catalog::{Local, LocalTables, Publisher, Subscription, trees};
use crate::pg::{OrRaise, Purpose, lock, log, partition, relation, xact};
use crate::state::{Following, Mappings, NONE, store};

pub fn prepare(subscription: &Subscription, names: &[Name]) {
    // Without an answer, the truncation goes ahead as it would without us.
    let _ = xact::subtransaction(|| detach_first(subscription, names)).inspect_err(log);
    let _ = xact::subtransaction(|| release_foreign_keys(subscription, names)).inspect_err(log);
    contention::before_truncate(subscription.oid, names);
}

fn release_foreign_keys(subscription: &Subscription, names: &[Name]) {
    let (oid, tables) = (subscription.oid, Vec::from_iter(names.iter().filter_map(relation::named)));
    let mappings = Mappings::on_demand(oid, OnRemove::default());
    let local = LocalTables::new(subscription.owner, &mappings);
    let plan = || plan::before_truncate(Overlay::new(&local, oid), &trees::with_descendants(&Local, &tables));
    if plan().is_some() {
        lock::shared(Purpose::Trees, oid);
        contention::begin_steps(oid);
        plan()
            .into_iter()
            .for_each(|task| steps::run_task(subscription, Source::Stream, &task, DDL_LOCK_TIMEOUT).or_raise());
    }
}

fn detach_first(subscription: &Subscription, names: &[Name]) -> Option<()> {
    let oid = subscription.oid;
    let tops = Vec::from_iter(names.iter().filter_map(relation::named).filter(|&it| partition::is_partitioned(it)));
    (!tops.is_empty()).then_some(())?;
    lock::shared(Purpose::Trees, oid);
    let on_remove = Following::of(oid)?.on_remove;
    let read = |publisher: &Publisher| {
        xact::subtransaction(|| announced::read_trees(publisher, subscription, NONE, Extent::All, false))
    };
    let (forest, mappings) = lookup::with(subscription, read).or_raise()?;

    // One that left only afterwards was truncated too, and has a new file or a doubt that says so.
    let files: HashMap<_, _> = mappings.iter().map(|it| (it.remote_oid, it.filenode)).collect();
    let has_same_file = |table: &&Table| {
        files.get(&table.oid) == Some(&table.filenode) && store::get::<Queued>(oid, table.oid).is_none()
    };
    let truncated = BTreeSet::from_iter(trees::with_descendants(&Local, &tops));
    let has_rows = |local| {
        trees::with_descendants(&Local, &[local])
            .into_iter()
            .any(|it| !partition::is_partitioned(it) && !relation::has_no_pages(it))
    };
    let has_left = |mapping: &&Mapping| {
        let table = forest.table(mapping.remote_oid).filter(|it| it.parent.is_none() && mapping.parent.is_some());
        table.is_some_and(|table| mapping.place == Place::Mirrored && forest.subtree(table).iter().all(has_same_file))
            && mapping.local.is_some_and(|local| truncated.contains(&local) && has_rows(local))
    };
    let scope: Vec<Oid> = mappings.iter().filter(has_left).map(|mapping| mapping.remote_oid).collect();
    (!scope.is_empty()).then_some(())?;

    let passed = scope.iter().copied().collect();
    let (timing, evidence) =
        (Timing::Catalog { early: false, passed, at_stall: Vec::new(), duplicate_in: None }, Evidence::default());
    let request = Request::new(&forest, &scope, &timing, &evidence);
    let request = Request { subscription_name: &subscription.name, two_way: subscription.two_way, ..request };
    let executor = Executor { subscription, on_remove, request, source: Source::Catalog };
    contention::begin_steps(oid);
    contention::before_truncate(oid, names);
    executor.run_in_apply(executor.plan(&Mappings::on_demand(oid, on_remove)));
    Some(())
}
