//! `sync`, `unstick`, `follow` and `unfollow`.

use partrep_core::follow::{Problem, Source, SourceOption, State, Verdict, parse_option};
use partrep_core::plan::Action;
use pgrx::pg_extern;
use partrep_core::plan::OnRemove;
use partrep_core::plan::statement::Function;

use super::arguments::owned_subscription;
use super::steps;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::trees;
use crate::follow::reconcile::{Caller, Pass, Sightings};
use crate::follow::stand_in;
use crate::follow::stream;
use crate::pg::call::{Call, Text, required};
use crate::pg::error::{OrRaise, notice, raise, warn};
use crate::pg::lock::{self, Purpose};
use crate::pg::{process, settings, xact};
use crate::state::following::{self, Following};
use crate::state::report::Report;

#[pg_extern(sql = false)]
fn partrep_sync(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    call.return_rows(pass_once("sync()", &owned_subscription(subscription), required(dry_run, "dry_run"), false));
}

#[pg_extern(sql = false)]
fn partrep_unstick(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    call.return_rows(pass_once("unstick()", &owned_subscription(subscription), required(dry_run, "dry_run"), true));
}

/// `is_stuck` has the pass look into the slot for what apply is waiting for.
fn pass_once(function: &str, subscription: &Subscription, dry_run: bool, is_stuck: bool) -> Vec<steps::Row> {
    if !dry_run {
        xact::require_writable(function);
    }
    let publisher = &Publisher::connect(&subscription.address());
    let pass = match Following::of(subscription.oid) {
        Some(Following { on_remove, source, .. }) => {
            Pass { subscription, publisher, on_remove, source, caller: Caller::User }
        }
        None => {
            Pass { subscription, publisher, on_remove: OnRemove::Keep, source: Source::Catalog, caller: Caller::Alone }
        }
    };
    let mut sightings = pass.prepare(is_stuck);
    let survey = if dry_run { pass.look(&mut sightings) } else { pass.act(&mut sightings) };
    if !dry_run && survey.steps.iter().all(|step| step.task.action == Action::Remember) && survey.findings.is_empty() {
        stand_in::release(&pass, &publisher.position(subscription));
    }
    steps::of_survey(&survey, &subscription.name, dry_run)
}

#[pg_extern(sql = false)]
fn partrep_follow(
    call: Call,
    subscription: Option<Text>,
    on_remove: Option<Text>,
    source: Option<Text>,
    dry_run: Option<bool>,
) {
    let subscription = &owned_subscription(subscription);
    let on_remove = on_remove.map(|Text(value)| parse_option("on_remove", &value).or_raise());
    let wanted_source = source.map(|Text(value)| parse_option("source", &value).or_raise());
    let dry_run = required(dry_run, "dry_run");
    if !dry_run {
        xact::require_writable("follow()");
    }
    let with_options = |stored: Option<Following>| {
        let stored = stored.unwrap_or_else(|| Following::new(subscription));
        let (on_remove, wanted_source) =
            (on_remove.unwrap_or(stored.on_remove), wanted_source.unwrap_or(stored.wanted_source));
        Following { on_remove, wanted_source, name: subscription.name.clone(), asked_at: xact::now(), ..stored }
    };
    let publisher = &Publisher::connect(&subscription.address());
    let stored = Following::of(subscription.oid);
    let is_first = stored.is_none();
    let following = with_options(stored);
    if following.wanted_source == SourceOption::Stream {
        require_stream(subscription, publisher);
    }
    let pass = Pass {
        subscription,
        publisher,
        on_remove: following.on_remove,
        source: following.source,
        caller: Caller::User,
    };
    let mut sightings = Sightings { was_away: is_first, ..pass.prepare(false) };
    if dry_run {
        return call.return_rows(steps::of_survey(&pass.look(&mut sightings), &subscription.name, true));
    }

    // The worker may have changed the source while we waited.
    lock::exclusive(Purpose::Trees, subscription.oid);
    let following = with_options(Following::of(subscription.oid));
    if is_first {
        following.begin(subscription);
    }
    following.accept_decisions();
    following.store();
    let survey = Pass { source: following.source, ..pass }.act(&mut sightings);
    ensure_worker(subscription, &following);
    call.return_rows(steps::of_survey(&survey, &subscription.name, false));
}

fn require_stream(subscription: &Subscription, publisher: &Publisher) {
    let cannot =
        || error!(NOT_IN_PREREQUISITE_STATE, "cannot follow subscription \"{}\" from the stream", subscription.name);
    if !trees::capture(publisher).publishing {
        raise(
            cannot()
                .detail("The publisher does not send its tree changes.")
                .hint("Call partrep.publish() there, or use source => 'auto'."),
        );
    }
    if !stream::can_receive(subscription) {
        raise(
            cannot().detail("The subscription's owner cannot write to partrep.outbox.").hint("Use source => 'auto'."),
        );
    }
}

/// The worker waits for this transaction to end, on the lock of the trees.
pub(super) fn ensure_worker(subscription: &Subscription, following: &Following) {
    let running = following::running_worker(subscription.oid);
    let mut report = Report::starting(following.source, running);
    running.into_iter().for_each(process::wake);
    if running.is_none() && !following::start_worker(process::own_database(), subscription.oid) {
        let hint = "Raise \"max_worker_processes\" and call follow() again. Until then, call partrep.sync() after each new partition.";
        let error = error!(INSUFFICIENT_RESOURCES, "no background worker slot is free").hint(hint);
        warn(&error);
        let problem = Problem::new(error.message, &[Function::Sync.on(&subscription.name)]);
        report.verdict = Verdict { state: State::NoWorker, problem: Some(problem) };
    }
    report.store(subscription.oid);
    if !settings::value("shared_preload_libraries").is_some_and(|libraries| libraries.contains("pg_partrep")) {
        notice(
            &error!(NOT_IN_PREREQUISITE_STATE, "the worker will not come back after a restart of this server")
                .hint("Add pg_partrep to \"shared_preload_libraries\", or call follow() again after each restart."),
        );
    }
}

#[pg_extern(sql = false)]
fn partrep_unfollow(_call: Call, subscription: Option<Text>) {
    let oid = owned_subscription(subscription).oid;
    xact::require_writable("unfollow()");
    lock::exclusive(Purpose::Trees, oid);
    let worker = following::running_worker(oid);
    // Its publications are read again under the lock, since the worker may just have joined the stream.
    Subscription::with_oid(oid).iter().for_each(following::end);
    worker.into_iter().for_each(process::wake);
}
