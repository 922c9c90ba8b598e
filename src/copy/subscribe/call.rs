//! The transactions of one call of `subscribe`, in order.

use std::time::{Duration, Instant};

use partrep_core::copy::LoadPlan;
use partrep_core::error::Error;
use partrep_core::follow::State;
use partrep_core::model::Oid;
use partrep_core::sql::identifier;

use super::loader::{LOADER, Loader};
use super::tables::PublishedTables;
use super::{Arguments, setup};
use crate::catalog::{Publisher, Reader, Sender, Subscription};
use crate::follow::control::ensure_worker;
use crate::follow::membership;
use crate::pg::{
    Assignment, OrRaise, Procedure, Purpose, WorkerGroup, lock, notice, process, raise, role, settings, spi,
};
use crate::state::{Following, NONE, ProgressReporter, Report, copying, store};

const WORKER_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(procedure: &Procedure, arguments: &Arguments) {
    let (_lock, earlier) = procedure.step(|| (setup::lock_name(&arguments.name), setup::earlier_attempt(arguments)));
    let publisher = procedure.step(|| Publisher::connect(&arguments.address));
    let oid = match earlier {
        Some(subscription) if !procedure.step(|| setup::can_start_over(&subscription, &publisher)) => subscription.oid,
        earlier => copy(procedure, arguments, publisher, earlier),
    };
    procedure.step(|| enable(oid));
    wait_for_filler(procedure, oid);
    procedure.step(|| setup::forget(oid));
}

fn copy(procedure: &Procedure, arguments: &Arguments, publisher: Publisher, earlier: Option<Subscription>) -> Oid {
    let (address, again) = (&arguments.address, earlier.is_some());
    procedure.step(|| setup::check(arguments, &publisher, again));
    // The slot is temporary until a subscription names it, so that no failure leaves it behind.
    let sender = procedure.step(|| Sender::connect(address));
    let slot = procedure.step(|| sender.temporary_slot_name("subscribe"));
    let snapshot = procedure.step(|| sender.create_slot(&slot, true).snapshot);
    let published =
        procedure.step(|| PublishedTables::read(&Reader::open(address, &snapshot), &arguments.publications));
    let (subscription, pending) = procedure.step(|| {
        let subscription = earlier.unwrap_or_else(|| setup::create(arguments));
        setup::begin(&subscription, &publisher, &snapshot);
        let pending = published.begin(&subscription);
        (subscription, pending)
    });
    procedure.step(|| setup::keep_slot(&subscription, &publisher, &slot, again)).or_raise();
    drop(publisher);
    published.make_rest(procedure, &subscription, pending);
    published.make_leaves_for_rows(procedure, &subscription, &snapshot);
    let batches = procedure.step(|| {
        membership::begin_watching(&subscription, &Publisher::connect(address));
        let plan = LoadPlan { caller: process::own_pid(), snapshot, batches: published.batches(&subscription) };
        store::put(subscription.oid, NONE, &plan);
        plan.batches.len()
    });
    load(procedure, subscription.oid, arguments.jobs.min(batches));
    if published.has_constraints_for_later() && procedure.step(|| setup::usable_snapshot(subscription.oid).is_some()) {
        published.make_rest(procedure, &subscription, Default::default());
    }
    subscription.oid
}

fn load(procedure: &Procedure, subscription: Oid, jobs: usize) {
    let workers = WorkerGroup::start(&LOADER, Assignment { database: process::own_database(), subscription }, jobs);
    if workers.size() < jobs {
        let error =
            error!(INSUFFICIENT_RESOURCES, "only {} of {jobs} background workers could be started", workers.size());
        notice(&error.hint("Raise \"max_worker_processes\"."));
    }
    let mut reporter = ProgressReporter::new(subscription);
    while workers.is_working() {
        process::pause(WORKER_CHECK_INTERVAL);
        procedure.step(|| reporter.notify());
    }
    // A batch that a worker failed at is tried again here, where its error reaches the user.
    let open_if_needed = || (!copying::queued_fills(subscription).is_empty()).then(|| Loader::open(subscription))?;
    let Some(loader) = procedure.step(open_if_needed) else { return };
    for batch in loader.batch_numbers() {
        procedure.step(|| {
            loader.load(batch);
            reporter.notify();
        });
    }
}

fn existing(subscription: Oid) -> Subscription {
    Subscription::with_oid(subscription)
        .unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "the subscription was dropped meanwhile")))
}

/// Unlike `follow`, this keeps the table map, so that changes to the trees during the copy are followed.
fn enable(subscription: Oid) {
    lock::exclusive(Purpose::Trees, subscription);
    let subscription = existing(subscription);
    role::as_superuser(|| spi::execute(&format!("ALTER SUBSCRIPTION {} ENABLE", identifier(&subscription.name))));
    let following = Following::of(subscription.oid).unwrap_or_else(|| Following::new(&subscription));
    following.store();
    ensure_worker(&subscription, &following);
}

/// Waits until the leaves that were not loaded are filled. Raises if the subscription stays unhealthy meanwhile.
fn wait_for_filler(procedure: &Procedure, subscription: Oid) {
    let (mut reporter, mut last_healthy) = (ProgressReporter::new(subscription), Instant::now());
    while procedure.step(|| !copying::queued_fills(subscription).is_empty()) {
        let verdict = procedure.step(|| {
            reporter.notify();
            Report::of(subscription).map(|report| report.verdict_now(&existing(subscription)))
        });
        // The state `needs attention` may be about another table.
        match verdict.filter(|verdict| !verdict.state.is_healthy() && verdict.state != State::NeedsAttention) {
            None => last_healthy = Instant::now(),
            Some(verdict) if last_healthy.elapsed() > settings::publisher_timeout() => {
                let error = error!(NOT_IN_PREREQUISITE_STATE, "could not finish the copy")
                    .hint("The worker keeps trying. See partrep.status for the fix.");
                raise(Error { detail: verdict.problem.map(|problem| problem.message), ..error });
            }
            Some(_) => {}
        }
        process::pause(WORKER_CHECK_INTERVAL);
    }
}
