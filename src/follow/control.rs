//! `sync`, `follow`, `accept` and `unfollow`: what a user's call does.

use itertools::Itertools;
use partrep_core::error::Error;
use partrep_core::follow::{Hints, Problem, Reconciled, SourceOption, State, Verdict};
use partrep_core::model::{Oid, Table};
use partrep_core::plan::{self, Action, Ddl, Function, Mapping, OnRemove, Overlay, Queued};

use super::reconcile::Reconciler;
use super::{inbox, outbox, slots, stream, watcher};
use crate::catalog::{Local, LocalTables, Publisher, Subscription, trees};
use crate::pg::{Purpose, apply, lock, notice, process, raise, warn, xact};
use crate::state::{Following, Mappings, Report, doubts, following, history, store};

/// With `is_stuck`, it looks into the slot for what apply is waiting for.
pub fn sync(subscription: &Subscription, dry_run: bool, is_stuck: bool) -> Reconciled {
    let publisher = &Publisher::connect(&subscription.address());
    let reconciler = Reconciler::new(subscription, publisher, Following::of(subscription.oid).as_ref());
    let mut hints = reconciler.prepare(is_stuck);
    let backlog = store::all::<Queued>(subscription.oid);
    let mut result = if dry_run { reconciler.look(&mut hints) } else { reconciler.act(&mut hints) };
    if !dry_run && result.tasks.iter().all(|it| it.task.action == Action::Remember) && result.findings.is_empty() {
        reconciler.retire_stand_ins(&reconciler.position());
    }
    result.findings.extend(backlog.iter().filter_map(|queued| queued.doubt.undecided()));
    result
}

/// One that is `None` stays as it was.
pub struct Options {
    pub on_remove: Option<OnRemove>,
    pub source: Option<SourceOption>,
    /// In microseconds. Zero turns it off.
    pub verify_every: Option<i64>,
    pub ddl: Option<Ddl>,
    pub fast_apply: Option<bool>,
}

pub fn follow(
    subscription: &Subscription,
    Options { on_remove, source, verify_every, ddl, fast_apply }: Options,
    dry_run: bool,
) -> Reconciled {
    let with_options = |stored: Option<Following>| {
        let stored = stored.unwrap_or_else(|| Following::new(subscription));
        let (on_remove, wanted_source) =
            (on_remove.unwrap_or(stored.on_remove), source.unwrap_or(stored.wanted_source));
        let verify_every = verify_every.or(stored.verify_every).filter(|&interval| interval > 0);
        Following {
            on_remove,
            wanted_source,
            verify_every,
            ddl: ddl.unwrap_or(stored.ddl),
            fast_apply: fast_apply.or(stored.fast_apply),
            name: subscription.name.clone(),
            asked_at: xact::now(),
            ..stored
        }
    };
    let publisher = &Publisher::connect(&subscription.address());
    let stored = Following::of(subscription.oid);
    let is_first = stored.is_none();
    let following = with_options(stored);
    if following.wanted_source == SourceOption::Stream {
        require_stream(subscription, publisher);
    }
    let reconciler = Reconciler::new(subscription, publisher, Some(&following));
    let mut hints = Hints { was_away: is_first, ..reconciler.prepare(false) };
    if dry_run {
        return reconciler.look(&mut hints);
    }

    // The worker may have changed the source while we waited.
    lock::exclusive(Purpose::Trees, subscription.oid);
    let stored = Following::of(subscription.oid);
    let applied_fast = stored.as_ref().map(Following::applies_fast);
    let following = with_options(stored);
    if applied_fast == Some(!following.applies_fast()) {
        watcher::restart_apply_if_watched(subscription.oid);
    }
    let former_leaves = if is_first { following.begin(subscription) } else { Vec::new() };
    store::remove::<Queued>(subscription.oid, stream::UNREAD_EVENT);
    following.store();
    let result = Reconciler { source: following.source, ..reconciler }.act(&mut hints);
    if is_first {
        let (oid, name) = (subscription.oid, &subscription.name);
        let mappings = Mappings::of(store::all(oid), oid, following.on_remove);
        let tables = LocalTables::new(subscription.owner, &mappings);
        let about_former_leaves = plan::doubts_about_former_leaves(&Overlay::new(&tables, oid), &former_leaves, name);
        about_former_leaves.into_iter().for_each(|doubt| doubts::record(oid, doubt));
        doubts::doubt_all(oid);
    }
    ensure_worker(subscription, &following);
    result
}

fn require_stream(subscription: &Subscription, publisher: &Publisher) {
    if !trees::capture(publisher).is_on() {
        let name = &subscription.name;
        let error = error!(NOT_IN_PREREQUISITE_STATE, "cannot follow subscription \"{name}\" from the stream");
        let hint =
            "Run the script of partrep.publisher_script() or call partrep.publish() there, or use source => 'auto'.";
        raise(error.detail("The publisher does not send its tree changes.").hint(hint));
    }
}

/// The worker waits for this transaction to end, on the lock of the trees.
pub fn ensure_worker(subscription: &Subscription, following: &Following) {
    let running = Report::running_worker(subscription.oid);
    let mut report = Report::starting(following.source, running);
    running.into_iter().for_each(process::wake);
    if !slots::ask_for_worker(subscription.oid) && running.is_none() {
        let hint =
            "Raise \"max_worker_processes\", and restart. Until then, call partrep.sync() after each new partition.";
        let error = process::no_worker_slot().hint(hint);
        warn(&error);
        let problem = Problem::new(error.message, &[Function::Sync.on(&subscription.name)]);
        report.verdict = Verdict { state: State::NoWorker, problem: Some(problem) };
    }
    report.store(subscription.oid);
    watcher::restart_apply_if_unwatched(subscription);
    if !apply::is_preloaded() {
        let error = error!(NOT_IN_PREREQUISITE_STATE, "pg_partrep is not preloaded, so it follows by polling");
        let detail =
            "A new leaf can stop apply until its next retry, and the worker will not come back after a restart.";
        notice(&error.detail(detail).hint("Add pg_partrep to \"shared_preload_libraries\", and restart this server."));
    }
}

/// Allows the table and its partitions to differ, until they are repaired.
pub fn accept(subscription: &Subscription, table: &Table) {
    let tables = trees::with_descendants(&Local, &[table.oid]).into_iter().sorted().collect_vec();
    let tree = trees::local_forest(&[table.oid]);
    let mut related = tree.lineage(tree.table(table.oid).unwrap_or(table)).map(|it| it.oid).chain(tables.clone());
    let is_known =
        |local| subscription.is_registered(local) || store::of_local::<Mapping>(subscription.oid, local).is_some();
    if !related.any(is_known) {
        let message = format!("subscription \"{}\" receives nothing for table {}", subscription.name, table.name);
        raise(Error::invalid(message).hint("The view partrep.doubts lists the tables that are in doubt."));
    }
    lock::exclusive(Purpose::Trees, subscription.oid);
    doubts::accept(subscription.oid, &tables);
    history::add_for(subscription, "accept", &table.name, None);
    // The worker then plans again, and leaves out what it has found about this table's types.
    Following::of(subscription.oid).into_iter().for_each(|it| Following { asked_at: xact::now(), ..it }.store());
    Report::running_worker(subscription.oid).into_iter().for_each(process::wake);
}

/// Leaves the subscription as it was before it was followed.
pub fn unfollow(oid: Oid) {
    lock::exclusive(Purpose::Trees, oid);
    let worker = Report::running_worker(oid);
    // Its publications are read under the lock, since the worker may just have changed them.
    if let Some(subscription) = &Subscription::with_oid(oid) {
        // A restored subscription still lists our publication, with nothing stored.
        let stored = Following::of(oid).or_else(|| Following::outdated(subscription));
        let mut following = stored.unwrap_or_else(|| Following::new(subscription));
        outbox::leave(subscription, &mut following);
        following::end(following.subscription);
    }
    watcher::restart_apply_if_watched(oid);
    inbox::drop_unused();
    worker.into_iter().for_each(process::wake);
}
