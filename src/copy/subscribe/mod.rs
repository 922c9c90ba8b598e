//! `subscribe`: a new subscription whose first copy is made leaf by leaf, in parallel.
//!
//! The subscription is created disabled, with every leaf that has rows queued for filling. A loader
//! takes a leaf off that queue in the transaction that loads it. So whenever the call ends, each leaf
//! is either whole or still queued, and the filler can do the rest once the subscription is enabled.

mod job;
mod loader;
pub mod progress;
mod setup;
mod tables;
mod worker;

use std::time::{Duration, Instant};

use partrep_core::error::Error;
use partrep_core::follow::State;
use partrep_core::model::Oid;
use partrep_core::sql::identifier;

use self::job::Job;
pub use self::loader::Loader;
pub use self::setup::checked_name;
use crate::catalog::publisher::{Publisher, Reader, Sender};
use crate::catalog::subscription::Subscription;
use crate::pg::error::{notice, raise};
use crate::pg::libpq::Address;
use crate::pg::lock::{self, Purpose};
use crate::pg::procedure::Procedure;
use crate::pg::process::{self, Assignment, Worker, WorkerGroup};
use crate::pg::{role, settings, spi};
use crate::state::following::Following;
use crate::state::report::Report;

const LOADER: Worker = Worker { function: "partrep_loader_main", kind: "pg_partrep loader", restart: false };
const POLL: Duration = Duration::from_millis(50);

pub struct Order {
    pub name: String,
    pub address: Address,
    pub publications: Vec<String>,
    pub jobs: usize,
}

/// `follow` starts the subscription's worker.
pub fn run(procedure: &Procedure, order: &Order, follow: fn(&Subscription, &Following)) {
    let (_lock, earlier) = procedure.step(|| (job::lock_name(&order.name), setup::earlier_attempt(order)));
    let publisher = procedure.step(|| Publisher::connect(&order.address));
    let subscription = match earlier {
        Some(subscription) if !procedure.step(|| setup::can_start_over(&subscription, &publisher)) => subscription,
        earlier => copy(procedure, order, publisher, earlier),
    };
    procedure.step(|| enable(subscription.oid, follow));
    wait_for_filler(procedure, subscription.oid);
    procedure.step(|| job::forget(subscription.oid));
}

fn copy(procedure: &Procedure, order: &Order, publisher: Publisher, earlier: Option<Subscription>) -> Subscription {
    let again = earlier.is_some();
    procedure.step(|| setup::check(order, &publisher, again));
    // The slot is temporary until a subscription names it, so that no failure leaves it behind.
    let (sender, scratch) = procedure.step(|| {
        let sender = Sender::connect(&order.address);
        let scratch = sender.scratch_name("subscribe");
        (sender, scratch)
    });
    let snapshot = procedure.step(|| sender.create_slot(&scratch, true).snapshot);
    let published = procedure.step(|| tables::Published::read(&Reader::open(&order.address, &snapshot), order));
    let (subscription, mut agenda) = procedure.step(|| {
        let subscription = earlier.unwrap_or_else(|| setup::create(order));
        setup::begin(&subscription, &publisher, &snapshot);
        let agenda = published.begin(&subscription);
        (subscription, agenda)
    });
    if let Err(error) = procedure.step(|| setup::keep_slot(&subscription, &publisher, &scratch, again)) {
        raise(error);
    }
    drop(publisher);
    while !agenda.is_done() {
        procedure.step(|| published.go_on(&subscription, &mut agenda));
    }
    let batches = procedure.step(|| {
        let job = Job { caller: process::own_pid(), snapshot, batches: published.batches(&subscription) };
        job.store(subscription.oid);
        job.batches.len()
    });
    load(procedure, subscription.oid, order.jobs.min(batches));
    subscription
}

fn load(procedure: &Procedure, subscription: Oid, jobs: usize) {
    let workers = WorkerGroup::start(&LOADER, Assignment { database: process::own_database(), subscription }, jobs);
    if workers.size() < jobs {
        let message = format!("only {} of {jobs} background workers could be started", workers.size());
        notice(&error!(INSUFFICIENT_RESOURCES, "{message}").hint("Raise \"max_worker_processes\"."));
    }
    let mut notices = progress::Notices::new(subscription);
    while workers.is_working() {
        process::pause(POLL);
        procedure.step(|| notices.give_if_due());
    }
    // What a worker failed at is tried here, where its error reaches the user.
    let rest = || (!job::queued(subscription).is_empty()).then(|| Loader::open(subscription))?;
    let Some(loader) = procedure.step(rest) else { return };
    for batch in 0..loader.batches() {
        procedure.step(|| {
            loader.load(batch);
            notices.give_if_due();
        });
    }
}

fn existing(subscription: Oid) -> Subscription {
    Subscription::with_oid(subscription)
        .unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "the subscription was dropped meanwhile")))
}

/// Unlike `follow`, this keeps the mappings, so that what the trees have done during the copy is followed.
fn enable(subscription: Oid, follow: fn(&Subscription, &Following)) {
    lock::exclusive(Purpose::Trees, subscription);
    let subscription = existing(subscription);
    role::as_superuser(|| spi::execute(&format!("ALTER SUBSCRIPTION {} ENABLE", identifier(&subscription.name))));
    let following = Following::of(subscription.oid).unwrap_or_else(|| Following::new(&subscription));
    following.store();
    follow(&subscription, &following);
}

fn wait_for_filler(procedure: &Procedure, subscription: Oid) {
    let (mut notices, mut last_well) = (progress::Notices::new(subscription), Instant::now());
    let mut is_done = || {
        if job::queued(subscription).is_empty() {
            return true;
        }
        notices.give_if_due();
        let verdict = Report::of(subscription).map(|report| report.verdict_now(&existing(subscription)));
        // What needs attention may be another table.
        match verdict.filter(|verdict| !verdict.state.is_healthy() && verdict.state != State::NeedsAttention) {
            Some(verdict) if last_well.elapsed() > settings::publisher_timeout() => {
                let error = error!(NOT_IN_PREREQUISITE_STATE, "could not finish the copy")
                    .hint("The worker keeps trying. See partrep.status for the fix.");
                raise(Error { detail: verdict.problem.map(|problem| problem.message), ..error });
            }
            Some(_) => {}
            None => last_well = Instant::now(),
        }
        false
    };
    while !procedure.step(&mut is_done) {
        process::pause(POLL);
    }
}
