//! A subscription's rows of `pg_subscription_rel`, and replication origins.

use partrep_core::model::Oid;
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::relation::Open;
use super::sys::server;
use super::{Assignment, compat};

/// The subscription whose changes this process applies, and its owner, if it is such a worker.
pub fn being_applied() -> Option<(Oid, Oid)> {
    // SAFETY: the global is null, or the worker's subscription.
    unsafe { server::MySubscription.as_ref() }.map(|subscription| (subscription.oid.into(), subscription.owner.into()))
}

pub fn is_registered(subscription: Oid, table: Oid) -> bool {
    let (subscription, table, mut position) = (subscription.into(), table.into(), 0);
    // SAFETY: takes any OIDs. The closure holds only the call.
    unsafe { pg_guard_ffi_boundary(|| server::GetSubscriptionRelState(subscription, table, &mut position)) != 0 }
}

/// With `copy`, table sync copies the table before its changes are applied.
pub fn register(subscription: Oid, table: Oid, copy: bool) {
    compat::add_subscription_table(subscription.into(), table.into(), if copy { b'i' } else { b'r' } as _);
    // SAFETY: makes the row visible to what follows.
    unsafe { pg_sys::CommandCounterIncrement() }
}

pub fn unregister(subscription: Oid, table: Oid) {
    assert!(subscription != 0 && table != 0, "zero would match every row");
    let (subscription, table) = (subscription.into(), table.into());
    // SAFETY: takes any OIDs. The closure holds only the call.
    unsafe {
        pg_guard_ffi_boundary(|| server::RemoveSubscriptionRel(subscription, table));
        pg_sys::CommandCounterIncrement();
    }
}

/// Marks what `body` writes as having come from elsewhere, so that `origin = none` does not send it back.
///
/// The mark is `DoNotReplicateId`, a reserved origin with no position. The subscription's own origin is set up only in
/// the apply worker. From PostgreSQL 16 on, an abort under it in any other process would crash.
pub fn under_origin<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the global is restored before a commit or an abort reads it. Neither advances a position for this origin.
    let _restore = unsafe {
        let outer = pg_sys::replorigin_session_origin;
        if outer == 0 {
            pg_sys::replorigin_session_origin = pg_sys::DoNotReplicateId as pg_sys::RepOriginId;
        }
        scopeguard::guard(outer, |outer| pg_sys::replorigin_session_origin = outer)
    };
    body()
}

/// Every subscription of the cluster. For the launcher, which is in no database and so cannot run SQL.
pub fn of_all_databases() -> Vec<Assignment> {
    let catalog = Open::catalog(server::SubscriptionRelationId);
    let mut found = Vec::new();
    // SAFETY: both columns are in the fixed part of the catalog's rows.
    unsafe {
        let scan = pg_sys::table_beginscan_catalog(catalog.relation, 0, std::ptr::null_mut());
        while let Some(tuple) = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_mut() {
            let row = pg_sys::GETSTRUCT!(&raw mut *tuple).get().cast::<server::FormData_pg_subscription>();
            found.push(Assignment { database: (*row).subdbid.into(), subscription: (*row).oid.into() });
        }
        pg_sys::heap_endscan(scan);
    }
    found
}
