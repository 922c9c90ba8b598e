//! The follower's part: starting the filler, and saying how it fares.

use std::time::Duration;

use partrep_core::error::{Error, sqlstate};
use partrep_core::follow::Problem;
use partrep_core::model::Oid;
use partrep_core::plan::Work;
use serde::{Deserialize, Serialize};

use super::progress::{self, Phase};
use crate::catalog::subscription::Subscription;
use crate::pg::lock::{self, Purpose};
use crate::pg::process::{self, Assignment, Worker};
use crate::pg::{settings, xact};
use crate::state::store::{self, NONE, Stored};
use crate::state::table_map::Queued;

const FILLER: Worker = Worker { function: "partrep_filler_main", kind: "pg_partrep filler", restart: false };
const LONGEST_REST: Duration = Duration::from_secs(15);

pub enum Filling {
    Idle,
    UnderWay,
    /// It is tried again by itself.
    Blocked(Problem),
}

/// Why the last filler left work behind. It writes this under the lock of the report.
#[derive(Serialize, Deserialize)]
pub(super) struct Setback {
    /// `None` if the tables were only not ready.
    problem: Option<Problem>,
    in_a_row: u32,
    /// Work that is queued after this is tried at once.
    began_at: i64,
    retry_at: i64,
}

impl Stored for Setback {
    const KIND: &str = "fill setback";
}

impl Setback {
    pub fn note(subscription: Oid, began_at: i64, error: Option<&Error>) {
        lock::exclusive(Purpose::Report, subscription);
        let earlier =
            store::get::<Self>(subscription, NONE).filter(|earlier| earlier.problem.is_some() == error.is_some());
        let in_a_row = earlier.map_or(0, |earlier| earlier.in_a_row) + 1;
        // A table that fails late costs a whole copy each time.
        let spent = Duration::from_micros((xact::now() - began_at).unsigned_abs()).min(40 * LONGEST_REST);
        let longest = if error.is_some() { LONGEST_REST } else { LONGEST_REST / 5 };
        let rest = settings::poll_interval().saturating_mul(1 << in_a_row.min(16)).min(longest).max(spent);
        let problem = error.map(|error| Problem::from_error(error, advice(error)));
        store::put(
            subscription,
            NONE,
            &Self { problem, in_a_row, began_at, retry_at: xact::now() + rest.as_micros() as i64 },
        );
    }

    pub fn clear(subscription: Oid) {
        lock::exclusive(Purpose::Report, subscription);
        store::remove::<Self>(subscription, NONE);
    }
}

fn advice(error: &Error) -> &'static str {
    match error.sqlstate.as_str() {
        sqlstate::INSUFFICIENT_PRIVILEGE => {
            "On the publisher, GRANT SELECT on the table or its root to the subscription's role. Filling then goes on by itself."
        }
        _ => "Remove the cause. Filling then goes on by itself.",
    }
}

/// Starts the filler if there is work for it and it is due.
pub fn supervise(subscription: &Subscription, backlog: &[Queued]) -> Filling {
    let fills = backlog.iter().filter(|queued| matches!(queued.backlog.work, Work::Fill { .. }));
    let Some(newest) = fills.map(|queued| queued.at).max() else { return Filling::Idle };
    // In this order, since a filler notes its setback before it ends.
    let is_resting = lock::SessionLock::try_acquire(Purpose::Filler, subscription.oid).is_some();
    let setback = store::get::<Setback>(subscription.oid, NONE);
    let is_due = setback.as_ref().is_none_or(|setback| setback.retry_at <= xact::now() || setback.began_at < newest);
    let assignment = Assignment { database: process::own_database(), subscription: subscription.oid };
    if is_resting && is_due && subscription.enabled && !FILLER.start(assignment) {
        let error = process::no_worker_slot();
        let error = Error { message: format!("could not start filling: {}", error.message), ..error };
        return Filling::Blocked(Problem::from_error(&error, advice(&error)));
    }
    // One failure may be chance, and a filler that has come as far as inserting is past the last.
    let problem = setback.filter(|setback| setback.in_a_row > 1).and_then(|setback| setback.problem);
    problem
        .filter(|_| progress::current(subscription.oid).is_none_or(|now| now.phase != Phase::Inserting))
        .map_or(Filling::UnderWay, Filling::Blocked)
}
