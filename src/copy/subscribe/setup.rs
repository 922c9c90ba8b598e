//! The subscription, its slot, and the stored mark that its copy is unfinished.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use partrep_core::copy::{LoadPlan, UnfinishedSubscribe, load};
use partrep_core::error::{Error, Result};
use partrep_core::model::Oid;
use partrep_core::sql::{identifier, identifiers, literal};

use crate::catalog::{Publisher, STREAM_PUBLICATION, Server, Subscription, apply_monitor};
use crate::checks::diff;
use crate::pg::{Address, OrRaise, Purpose, SessionLock, lock, raise, role, settings, spi, text, xact};
use crate::state::{Following, NONE, copying, following, store, table_map};

pub struct Arguments {
    pub name: String,
    pub address: Address,
    pub publications: Vec<String>,
    pub jobs: usize,
}

/// The name, read as an identifier. The slot gets the same, and allows fewer characters.
pub fn checked_name(name: &str) -> String {
    let fits_slot = |name: &String| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match text::identifiers(name).as_deref() {
        Some([only]) if !only.is_empty() && fits_slot(only) => only.clone(),
        // It is not shown, since a connection string may have been put in its place.
        _ => raise(Error::invalid("invalid subscription name").detail(
            "It also names the replication slot, so it may only hold lower-case letters, digits and underscores.",
        )),
    }
}

/// A number to lock, for something that has no OID.
pub fn lock_key(what: impl Hash) -> Oid {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(what) as Oid
}

/// Keeps out a second call for the same subscription.
pub fn lock_name(name: &str) -> SessionLock {
    SessionLock::try_acquire(Purpose::Subscribing, lock_key(name)).unwrap_or_else(|| {
        let error = error!(OBJECT_IN_USE, "subscription \"{name}\" is being copied by another session");
        raise(error.hint("partrep.subscribe_progress shows how far it is."))
    })
}

fn row_version(subscription: Oid) -> Option<String> {
    role::as_superuser(|| spi::query("SELECT xmin FROM pg_subscription WHERE oid = $1::oid", &[&subscription]).pop())
}

fn mark_unfinished(subscription: Oid, snapshot: &str) {
    let mark = UnfinishedSubscribe { subscription, version: row_version(subscription), snapshot: snapshot.into() };
    store::put(NONE, subscription, &mark);
}

/// The snapshot that rows may be loaded under. Returns `None` if apply may have run since it was taken.
pub fn usable_snapshot(subscription: Oid) -> Option<String> {
    let mark = store::get::<UnfinishedSubscribe>(NONE, subscription)?;
    (mark.version == row_version(subscription) && Following::of(subscription).is_none()).then_some(mark.snapshot)
}

pub fn forget(subscription: Oid) {
    store::remove::<LoadPlan>(subscription, NONE);
    store::remove::<UnfinishedSubscribe>(NONE, subscription);
}

/// An unfinished subscription has no worker, which would notice that it was dropped.
fn forget_dropped() {
    for UnfinishedSubscribe { subscription, .. } in store::all(NONE) {
        if Subscription::with_oid(subscription).is_none() {
            following::forget(subscription);
            forget(subscription);
        }
    }
}

/// The subscription of a call that did not finish. Raises for any other of this name.
pub fn earlier_attempt(arguments: &Arguments) -> Option<Subscription> {
    forget_dropped();
    let name = &arguments.name;
    Subscription::all().iter().find(|subscription| subscription.name == *name)?;
    let subscription = Subscription::owned(name);
    let exists = error!(DUPLICATE_OBJECT, "subscription \"{name}\" already exists");
    if store::get::<UnfinishedSubscribe>(NONE, subscription.oid).is_none() {
        raise(exists.hint("To follow its partitions, call partrep.follow()."));
    }
    let listed = |names: &[String]| BTreeSet::from_iter(names.iter().filter(|&it| it != STREAM_PUBLICATION).cloned());
    let has_same_publications = listed(&subscription.publications) == listed(&arguments.publications);
    if subscription.address().conninfo != arguments.address.conninfo || !has_same_publications {
        let detail = "Its copy is unfinished, and was begun with another connection string or other publications.";
        raise(exists.detail(detail).hint("Give the same arguments to finish it, or drop the subscription."));
    }
    Some(subscription)
}

fn has_slot(publisher: &Publisher, name: &str) -> bool {
    !publisher.query("SELECT slot_name FROM pg_replication_slots WHERE slot_name = $1", &[&name]).is_empty()
}

/// If the earlier call loaded nothing, a new snapshot is as good. Otherwise its slot is needed.
pub fn can_start_over(subscription: &Subscription, publisher: &Publisher) -> bool {
    // A loader of that call may still be at work.
    lock::exclusive(Purpose::Trees, subscription.oid);
    let queued = copying::unfilled_tables(subscription.oid);
    let batches = store::get::<LoadPlan>(subscription.oid, NONE).map(|plan| plan.batches).unwrap_or_default();
    let loaded = batches.iter().flat_map(|batch| &batch.copies).any(|copy| !queued.contains(&copy.leaf));
    if !loaded && usable_snapshot(subscription.oid).is_some() {
        // With no snapshot, that loader takes no further batch.
        mark_unfinished(subscription.oid, "");
        return true;
    }
    if apply_monitor::position(publisher, subscription).log.slot.is_none() {
        let error =
            error!(NOT_IN_PREREQUISITE_STATE, "cannot finish the copy of subscription \"{}\"", subscription.name);
        let hint = "Drop the subscription, empty its tables, and call partrep.subscribe() again.";
        raise(error.detail("Its replication slot is gone or has lost its WAL.").hint(hint));
    }
    false
}

pub fn check(arguments: &Arguments, publisher: &Publisher, owns_slot: bool) {
    if !owns_slot && has_slot(publisher, &arguments.name) {
        let message = format!("replication slot \"{}\" already exists on the publisher", arguments.name);
        raise(error!(DUPLICATE_OBJECT, "{message}").hint("Choose another name for the subscription."));
    }
    load::check_findings(&arguments.name, &diff::compare(publisher, &arguments.publications, None)).or_raise();
}

/// Creates the subscription disabled, and with no tables.
pub fn create(arguments: &Arguments) -> Subscription {
    let (name, conninfo) = (identifier(&arguments.name), literal(&arguments.address.conninfo));
    let publications = identifiers(&arguments.publications);
    let statement =
        format!("CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION {publications} WITH (connect = false)");
    // The context of its warning, or of an error, would quote the connection string.
    let quiet = [("client_min_messages", "error"), ("log_min_messages", "error")];
    xact::subtransaction(|| settings::with(&quiet, || spi::execute(&statement))).or_raise();
    Subscription::named(&arguments.name)
}

/// Clears what an earlier call left, and marks the copy as unfinished.
pub fn begin(subscription: &Subscription, publisher: &Publisher, snapshot: &str) {
    lock::exclusive(Purpose::Trees, subscription.oid);
    if store::get::<UnfinishedSubscribe>(NONE, subscription.oid).is_some() {
        following::forget(subscription.oid);
    }
    mark_unfinished(subscription.oid, snapshot);
    table_map::adopt_publisher(subscription.oid, &subscription.name, &publisher.identity());
}

/// Makes a permanent copy of the temporary slot. If the publisher refuses, the subscription is dropped.
pub fn keep_slot(subscription: &Subscription, publisher: &Publisher, temporary: &str, replace: bool) -> Result<()> {
    let slot = &subscription.name;
    if replace {
        let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
        publisher.query(drop, &[&slot]);
    }
    let copy = "SELECT lsn FROM pg_copy_logical_replication_slot($1::name, $2::name, false)";
    let copied = xact::subtransaction(|| drop(publisher.query(copy, &[&temporary, &slot])));
    // If the connection was lost, the slot may have been made, so the subscription has to stay.
    if copied.as_ref().is_err_and(|error| !error.is_connection_failure()) {
        drop_without_slot(subscription);
    }
    copied
}

fn drop_without_slot(subscription: &Subscription) {
    let name = identifier(&subscription.name);
    role::as_superuser(|| {
        spi::execute(&format!("ALTER SUBSCRIPTION {name} SET (slot_name = NONE)"));
        spi::execute(&format!("DROP SUBSCRIPTION {name}"));
    });
    forget_dropped();
}
