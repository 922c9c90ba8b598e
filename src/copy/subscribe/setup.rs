//! The subscription itself, and its slot.

use std::collections::BTreeSet;

use partrep_core::copy::load;
use partrep_core::error::{Error, Result};
use partrep_core::sql::{identifier, identifiers, literal};

use super::Order;
use super::job::{self, Job, Unfinished};
use crate::catalog::apply_monitor;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::{STREAM_PUBLICATION, Server, trees};
use crate::checks::diff;
use crate::pg::error::{OrRaise, raise};
use crate::pg::lock::{self, Purpose};
use crate::pg::{role, settings, spi, text, xact};
use crate::state::following;
use crate::state::table_map;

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

/// The subscription of a call that did not finish. Raises for any other of this name.
pub fn earlier_attempt(order: &Order) -> Option<Subscription> {
    Unfinished::forget_dropped();
    let name = &order.name;
    Subscription::all().iter().find(|subscription| subscription.name == *name)?;
    let subscription = Subscription::owned(name);
    let exists = error!(DUPLICATE_OBJECT, "subscription \"{name}\" already exists");
    if Unfinished::of(subscription.oid).is_none() {
        raise(exists.hint("To follow its partitions, call partrep.follow()."));
    }
    let listed =
        |names: &[String]| names.iter().filter(|&name| name != STREAM_PUBLICATION).cloned().collect::<BTreeSet<_>>();
    if subscription.address().conninfo != order.address.conninfo
        || listed(&subscription.publications) != listed(&order.publications)
    {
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
    let queued = job::queued(subscription.oid);
    let batches = Job::of(subscription.oid).map(|job| job.batches).unwrap_or_default();
    let loaded = batches.iter().flat_map(|batch| &batch.pieces).any(|piece| !queued.contains(&piece.leaf));
    if !loaded && Unfinished::of(subscription.oid).is_some_and(|unfinished| unfinished.is_untouched()) {
        // With no snapshot, that loader takes no further batch.
        Unfinished::store(subscription.oid, "");
        return true;
    }
    if apply_monitor::position(publisher, subscription).log.slot.is_none() {
        let message = format!("cannot finish the copy of subscription \"{}\"", subscription.name);
        raise(
            error!(NOT_IN_PREREQUISITE_STATE, "{message}")
                .detail("Its replication slot is gone or has lost its WAL.")
                .hint("Drop the subscription, empty its tables, and call partrep.subscribe() again."),
        );
    }
    false
}

pub fn check(order: &Order, publisher: &Publisher, owns_slot: bool) {
    if !owns_slot && has_slot(publisher, &order.name) {
        let message = format!("replication slot \"{}\" already exists on the publisher", order.name);
        raise(error!(DUPLICATE_OBJECT, "{message}").hint("Choose another name for the subscription."));
    }
    load::check_findings(&order.name, &diff::compare(publisher, &order.publications, None)).or_raise();
}

/// Disabled, and with no tables.
pub fn create(order: &Order) -> Subscription {
    let (name, conninfo) = (identifier(&order.name), literal(&order.address.conninfo));
    let publications = identifiers(&order.publications);
    let statement =
        format!("CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION {publications} WITH (connect = false)");
    // The context of its warning, or of an error, would quote the connection string.
    let quiet = [("client_min_messages", "error"), ("log_min_messages", "error")];
    xact::subtransaction(|| settings::with(&quiet, || spi::execute(&statement))).or_raise();
    Subscription::named(&order.name)
}

/// Clears what an earlier call left.
pub fn begin(subscription: &Subscription, publisher: &Publisher, snapshot: &str) {
    lock::exclusive(Purpose::Trees, subscription.oid);
    if Unfinished::of(subscription.oid).is_some() {
        following::forget(subscription.oid);
    }
    Unfinished::store(subscription.oid, snapshot);
    table_map::adopt_publisher(subscription.oid, &subscription.name, &trees::capture(publisher).identity);
}

/// Makes a lasting copy of the temporary slot. If the publisher refuses, the subscription is dropped.
pub fn keep_slot(subscription: &Subscription, publisher: &Publisher, scratch: &str, replace: bool) -> Result<()> {
    let slot = &subscription.name;
    if replace {
        publisher.query(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1",
            &[&slot],
        );
    }
    let copy = "SELECT lsn FROM pg_copy_logical_replication_slot($1::name, $2::name, false)";
    match xact::subtransaction(|| publisher.query(copy, &[&scratch, &slot])) {
        Ok(_) => Ok(()),
        // The slot may have been made, so the subscription has to stay.
        Err(error) if error.sqlstate.starts_with("08") => Err(error),
        Err(error) => {
            drop_without_slot(subscription);
            Err(error)
        }
    }
}

fn drop_without_slot(subscription: &Subscription) {
    let name = identifier(&subscription.name);
    role::as_superuser(|| {
        spi::execute(&format!("ALTER SUBSCRIPTION {name} SET (slot_name = NONE)"));
        spi::execute(&format!("DROP SUBSCRIPTION {name}"));
    });
    Unfinished::forget_dropped();
}
