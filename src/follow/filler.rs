//! Starts the worker that fills a subscription's queued tables. Its code is in `copy::fill`.

use partrep_core::copy::{RetryState, fill_problem};
use partrep_core::follow::Problem;
use partrep_core::model::Oid;
use partrep_core::plan::{Queued, Work};

use super::slots;
use crate::catalog::Subscription;
use crate::pg::{Purpose, SessionLock, Worker, xact};
use crate::state::{NONE, Report, StandIn, doubts, progress, store};

const FILLER: Worker = Worker { function: "partrep_filler_main", kind: "pg_partrep filler", restart: false };

/// The doubts that the filler is to work on now.
pub fn due(subscription: Oid) -> Vec<Queued> {
    let mut queued = store::all::<Queued>(subscription);
    queued.retain(|queued| !queued.doubt.work.needs_a_person());
    if queued.iter().any(|queued| queued.doubt.work == Work::Compare) {
        let is_stalled = Report::of(subscription).is_some_and(|report| report.stalled_since.is_some());
        // The rows in a stand-in are about to leave the tree.
        let has_stand_ins = !store::all::<StandIn>(subscription).is_empty();
        let is_paused = doubts::are_comparisons_paused(subscription);
        queued.retain(|Queued { doubt, .. }| {
            doubt.work.is_fill()
                || is_stalled && doubt.may_stall_apply()
                || !(has_stand_ins || is_paused && doubt.is_paced())
        });
    }
    queued
}

/// Returns what blocks filling, if anything does.
pub fn start_if_due(subscription: &Subscription) -> Option<Problem> {
    let last_queued_at = due(subscription.oid).iter().map(|queued| queued.at).max()?;
    // The lock is tested first, since a filler stores its retry state before it ends.
    let is_running = SessionLock::try_acquire(Purpose::Filler, subscription.oid).is_none();
    let retry = store::get::<RetryState>(subscription.oid, NONE);
    let is_due = retry.as_ref().is_none_or(|retry| retry.is_due(xact::now(), last_queued_at));
    if !is_running
        && is_due
        && subscription.enabled
        && let Err(error) = slots::start_or_ask(&FILLER, subscription.oid)
    {
        return Some(fill_problem(&error.context("could not start filling")));
    }
    retry?.blocking_problem(progress::of_running_fill(subscription.oid).map(|progress| progress.phase))
}
