//! Our own heavyweight locks, which the deadlock detector sees.

use std::cell::Cell;

use partrep_core::model::Oid;
use pgrx::{PgXactCallbackEvent, pg_sys, register_xact_callback};

use super::error::in_drop;
use super::process::own_database;
use super::sys::server;

/// What is locked, for one subscription or other object in this database.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// Changing its trees and its table map. Apply workers share this lock, since the publisher has ordered their changes.
    Trees = 1,
    /// Held by its worker, so that there is only one.
    Worker = 2,
    /// Trimming the history.
    History = 3,
    /// Writing its row of `partrep.status`.
    Report = 4,
    /// Held by its apply worker, while we see the stream there.
    Watcher = 5,
    /// Held by the launcher, so that there is only one. This lock and the next belong to no database.
    Launcher = 6,
    /// Counting the free worker slots, and taking some.
    Slots = 7,
    /// Held by its filler, so that there is only one.
    Filler = 10,
    /// Repairing its tables, which the filler and `resync` take turns at.
    Repair = 11,
    /// Held by its builder, so that there is only one.
    Builder = 12,
    /// Running `subscribe` for a name.
    Subscribing = 20,
    /// Loading one batch of `subscribe`.
    Batch = 21,
}

fn tag(purpose: Purpose, object: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: if let Purpose::Launcher | Purpose::Slots = purpose { 0 } else { own_database() },
        locktag_field2: server::SubscriptionRelationId,
        locktag_field3: object,
        // Only an advisory session lock outlasts an abort. The advisory locks that users take have 1 or 2 in this field.
        locktag_field4: 0x7000 + purpose as u16,
        locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    }
}

fn acquire(purpose: Purpose, object: Oid, mode: u32, for_session: bool, wait: bool) -> bool {
    // SAFETY: the tag is only read.
    unsafe {
        let result = pg_sys::LockAcquire(&tag(purpose, object), mode as pg_sys::LOCKMODE, for_session, !wait);
        pg_sys::AcceptInvalidationMessages();
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }
}

/// Makes what others have committed visible to catalog lookups, as taking a lock does.
pub fn accept_invalidations() {
    // SAFETY: takes no argument.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

pub fn shared(purpose: Purpose, object: Oid) {
    acquire(purpose, object, pg_sys::ShareLock, false, true);
}

pub fn exclusive(purpose: Purpose, object: Oid) {
    acquire(purpose, object, pg_sys::ExclusiveLock, false, true);
}

pub fn try_exclusive(purpose: Purpose, object: Oid) -> bool {
    acquire(purpose, object, pg_sys::ExclusiveLock, false, false)
}

/// An exclusive lock that outlasts commits and aborts. Dropping it releases the lock.
#[must_use]
pub struct SessionLock(Purpose, Oid);

impl SessionLock {
    pub fn acquire(purpose: Purpose, object: Oid) -> Self {
        acquire(purpose, object, pg_sys::ExclusiveLock, true, true);
        Self(purpose, object)
    }

    /// `None` if another process holds it.
    pub fn try_acquire(purpose: Purpose, object: Oid) -> Option<Self> {
        acquire(purpose, object, pg_sys::ExclusiveLock, true, false).then(|| Self(purpose, object))
    }
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        // SAFETY: the tag is only read. A lock that is not held gives a warning.
        in_drop(|| unsafe {
            pg_sys::LockRelease(&tag(self.0, self.1), pg_sys::ExclusiveLock as pg_sys::LOCKMODE, true);
        });
    }
}

/// Whom a lock on a table keeps out.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub enum Excluding {
    /// Only DROP TABLE and the like, which need the table to themselves.
    Drop = pg_sys::AccessShareLock,
    /// ATTACH PARTITION, ANALYZE and the like, but no reader or writer.
    OtherDdl = pg_sys::ShareUpdateExclusiveLock,
    Writers = pg_sys::ShareRowExclusiveLock,
    Everyone = pg_sys::AccessExclusiveLock,
}

/// Held until the transaction ends or calls [`unlock_table`]. The table may have been dropped.
pub fn table(table: Oid, excluding: Excluding) {
    // SAFETY: takes any OID.
    unsafe { pg_sys::LockRelationOid(table.into(), excluding as pg_sys::LOCKMODE) }
}

pub fn unlock_table(table: Oid, excluding: Excluding) {
    // SAFETY: takes any OID. A lock that is not held gives a warning.
    unsafe { pg_sys::UnlockRelationOid(table.into(), excluding as pg_sys::LOCKMODE) }
}

/// Turns a lock that excludes everyone, and was just taken, into one that ends before the transaction commits or is
/// prepared. A prepared transaction keeps its other locks.
pub fn keep_only_while_running(table: Oid) {
    thread_local! {
        static KEPT: Cell<Vec<pg_sys::LockRelId>> = const { Cell::new(Vec::new()) };
    }
    const MODE: pg_sys::LOCKMODE = Excluding::Everyone as pg_sys::LOCKMODE;
    let mut id = pg_sys::LockRelId { relId: table.into(), dbId: own_database().into() };
    // SAFETY: the ID is only read.
    unsafe { pg_sys::LockRelationIdForSession(&mut id, MODE) };
    KEPT.set([KEPT.take(), vec![id]].concat());
    unlock_table(table, Excluding::Everyone);
    for event in [PgXactCallbackEvent::PreCommit, PgXactCallbackEvent::PrePrepare] {
        // SAFETY: as above.
        let release = |mut id| unsafe { pg_sys::UnlockRelationIdForSession(&mut id, MODE) };
        register_xact_callback(event, move || KEPT.take().into_iter().for_each(release));
    }
    // An abort releases them by itself.
    register_xact_callback(PgXactCallbackEvent::Abort, || KEPT.set(Vec::new()));
}

/// Whether another process waits for this lock of ours.
pub fn is_awaited(table: Oid, excluding: Excluding) -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field1: own_database(),
        locktag_field2: table,
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    // SAFETY: the tag is only read. A lock that is not held gives a warning.
    unsafe { pg_sys::LockHasWaiters(&tag, excluding as pg_sys::LOCKMODE, false) }
}

/// `pg_subscription`. PostgreSQL's launcher starts no apply worker while it is locked.
pub const SUBSCRIPTIONS: Oid = server::SubscriptionRelationId;

/// Holds off ALTER SUBSCRIPTION and DROP SUBSCRIPTION until the transaction ends.
pub fn keep_subscription(subscription: Oid) {
    let (catalog, mode) = (server::SubscriptionRelationId.into(), pg_sys::AccessShareLock as pg_sys::LOCKMODE);
    // SAFETY: takes any OID.
    unsafe { pg_sys::LockSharedObject(catalog, subscription.into(), 0, mode) }
}

/// How many tables one transaction may create or alter, leaving most of the lock table to others.
pub fn table_budget() -> usize {
    // A new table takes locks on itself, its type, its indexes and its TOAST table.
    const LOCKS_PER_TABLE: i32 = 8;
    // SAFETY: reads globals.
    let locks = unsafe { pg_sys::max_locks_per_xact.saturating_mul(pg_sys::MaxBackends) };
    (locks / LOCKS_PER_TABLE).max(1) as usize
}
