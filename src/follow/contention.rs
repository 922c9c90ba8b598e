//! What apply does when one of our steps cannot get a lock.

use std::cell::{Cell, OnceCell};

use itertools::Itertools;
use partrep_core::model::{Name, Oid};

use super::steps::DDL_LOCK_TIMEOUT;
use crate::catalog::{Local, apply_monitor, oids, trees};
use crate::pg::{Excluding, apply, lock, log, process, relation, role, settings, spi, subscription, xact};
use crate::state::{Note, Report};

/// Our own transaction may hold a lock in the same tree that is not the one in the way. These take longer than the worker
/// needs to break a deadlock.
pub const ATTEMPTS_BEFORE_GIVING_UP: u32 = 25;

thread_local! {
    /// The roots that earlier attempts at this process's first transaction could not lock.
    static CONTENDED: OnceCell<Vec<Oid>> = const { OnceCell::new() };
    /// The last transaction in which we have run steps.
    static HAS_STEPS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Between two attempts at a step in the trees under `roots`. Returns false if waiting is of no use.
///
/// Nobody may wait for the locks of our earlier steps while we wait for somebody else, and only an abort releases them.
pub fn wait(subscription: Oid, roots: &[Oid], attempt: u32) -> bool {
    if attempt >= ATTEMPTS_BEFORE_GIVING_UP && apply_monitor::waits_for_itself(subscription, roots) {
        return false;
    }
    if apply_monitor::holds_up_others(subscription, Report::running_worker(subscription)) {
        let earlier = CONTENDED.with(|contended| contended.get().cloned()).unwrap_or_default();
        let _ = Note::LockFirst.write(subscription, &earlier.iter().chain(roots).unique().collect_vec());
        log(&error!(LOCK_NOT_AVAILABLE, "apply will restart, so that it holds no lock while it waits for one"));
        apply::restart();
    }
    process::pause(DDL_LOCK_TIMEOUT);
    true
}

/// A leaf that another transaction has just made is visible before its invalidations are sent, and until then the planner
/// and apply would see its parent without it. It stays locked for that long, so opening it is enough.
pub fn wait_for_maker(leaf: Oid) {
    let _ = xact::step(|| relation::has_no_pages(leaf));
}

/// Before each run of our steps.
pub fn begin_steps(subscription: Oid) {
    HAS_STEPS.set(Some(xact::id()));
    lock_contended_trees(subscription);
}

/// After such a restart, it takes the contended trees all at once, before any other lock that keeps readers out. Readers
/// that take them in another order than the transaction could otherwise make it restart for ever.
fn lock_contended_trees(subscription: Oid) {
    if CONTENDED.with(|contended| contended.get().is_none()) {
        let roots: Vec<Oid> = Note::LockFirst.read(subscription).unwrap_or_default();
        Note::LockFirst.remove(subscription);
        CONTENDED.with(|contended| _ = contended.set(roots.clone()));
        // The publisher may not have locked them, so once prepared we could keep out the next transaction for ever.
        if lock_all(subscription, &roots, &roots) {
            roots.into_iter().for_each(lock::keep_only_while_running);
        }
    }
}

/// PostgreSQL's own TRUNCATE would wait for its locks for as long as it takes, while it holds those of our steps.
pub fn before_truncate(subscription: Oid, names: &[Name]) {
    lock_contended_trees(subscription);
    if HAS_STEPS.get().is_some_and(|transaction| transaction == xact::id()) {
        let named = names.iter().filter_map(relation::named);
        let named = named.filter(|&table| subscription::is_registered(subscription, table)).collect_vec();
        let sql = "SELECT DISTINCT coalesce(pg_partition_root(t), t)::int8 FROM unnest($1::oid[]) t";
        lock_all(subscription, &trees::with_descendants(&Local, &named), &oids(&Local, sql, &[&named]));
    }
}

/// Returns whether it got the locks.
fn lock_all(subscription: Oid, tables: &[Oid], roots: &[Oid]) -> bool {
    let lock = || tables.iter().for_each(|&table| lock::table(table, Excluding::Everyone));
    let is_granted = || xact::subtransaction(|| settings::with_lock_timeout(DDL_LOCK_TIMEOUT, lock)).is_ok();
    let mut attempts = 1..;
    while !tables.is_empty() && !is_granted() {
        if !attempts.next().is_some_and(|attempt| wait(subscription, roots, attempt)) {
            return false;
        }
    }
    true
}

/// For the worker. PostgreSQL sees no deadlock where apply waits for a session that waits for one of apply's prepared
/// transactions, though that can only end after apply has gone on.
pub fn break_deadlock(subscription: Oid) {
    let sql = include_str!("../catalog/sql/deadlocked.sql");
    if let Some(session) = spi::query(sql, &[&subscription]).pop() {
        let error = error!(DEADLOCK_DETECTED, "canceling the statement of process {session} due to a deadlock");
        log(&error.detail("It waits for a transaction that apply has prepared, and apply waits for it."));
        role::as_superuser(|| spi::query("SELECT pg_cancel_backend($1::int)", &[&session]));
    }
}
