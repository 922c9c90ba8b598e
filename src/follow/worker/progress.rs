//! Why apply or a table sync is not getting on: an error, a lock, or too much work.

use partrep_core::follow::{Failure, Observation, Position};

use crate::catalog::{Local, Subscription, apply_monitor, rows};
use crate::checks::health;
use crate::follow::contention;
use crate::pg::{relation, settings};
use crate::state::Note;

pub fn observe(subscription: &Subscription, seen: &mut Observation, now: &Position) {
    let (oid, is_copying) = (subscription.oid, seen.source.summary.copying > 0);
    seen.lag.observe(now, subscription.enabled);
    let is_behind = !seen.lag.is_caught_up || is_copying;
    let holder = is_behind.then(|| apply_monitor::lock_holder(oid)).flatten();
    seen.lock_wait.observe(now, holder);
    if holder.is_some() && seen.lock_wait.duration() >= settings::deadlock_timeout() {
        contention::break_deadlock(oid);
    }

    let last = |note: Note| note.read(oid).filter(|_| seen.watching.is_on).map(with_declaring_table);
    let is_ahead = |failure: &Failure| failure.lsn.is_some_and(|lsn| lsn >= now.applied());
    let is_stopped = seen.apply.is_stalled() || !subscription.enabled;
    let apply_failure = is_stopped.then(|| last(Note::ApplyFailure)).flatten();
    let apply_failure = apply_failure.filter(|failure| is_ahead(failure) || seen.apply.is_stalled());
    let copy_failure = (is_copying && health::is_copy_failing(oid)).then(|| last(Note::TableSyncFailure));
    (seen.apply_failure, seen.copy_failure) = (apply_failure, copy_failure);
}

/// An error names the leaf, but a constraint can be dropped only from the table that it is inherited from.
fn with_declaring_table(failure: Failure) -> Failure {
    let Failure { table, constraint, column, .. } = &failure;
    let local = table.as_ref().filter(|_| constraint.is_some() || column.is_some()).and_then(relation::named);
    let sql = include_str!("../../catalog/sql/declaring_table.sql");
    let declaring = local.and_then(|local| rows(&Local, sql, &[&local, constraint, column]).pop());
    Failure { table: declaring.or(failure.table), ..failure }
}
