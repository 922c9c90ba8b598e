//! The triggers on the subscriber.

use std::collections::BTreeSet;

use partrep_core::model::Event;
use partrep_core::plan::Function;
use partrep_core::wire::apply_stream::Delivery;
use pgrx::pg_extern;

use super::{announced, stream, truncation, watcher};
use crate::catalog::Subscription;
use crate::pg::{Call, drop_guard, role, subscription, xact};
use crate::state::{Following, Gap, outbox};

export_without_suffix!(partrep_on_ddl_start, partrep_on_ddl_end, partrep_on_truncate, partrep_on_event);

// A publisher that is still at version 0.1.0 calls these two. Followers do not count on its events being complete.
#[pg_extern(sql = false)]
fn partrep_on_ddl_end(_call: Call) {}

#[pg_extern(sql = false)]
fn partrep_on_truncate(_call: Call) {}

// No row is stored.
#[pg_extern(sql = false)]
fn partrep_on_event(call: Call) {
    let Some(((oid, owner), row)) = subscription::being_applied().zip(call.trigger_bytes()) else { return };
    // A table's own trigger also runs inside apply, as that table's owner.
    if !role::has_rights_of(role::current(), owner) && !role::is_superuser(role::current()) {
        return;
    }
    // Apply ignores default_transaction_read_only too.
    xact::writable(|| {
        if call.trigger_table() == outbox() {
            if let Some(subscription) = Subscription::with_oid(oid).filter(Subscription::lists_stream) {
                stream::follow_event(&subscription, Event::from_outbox(&row));
            }
        } else if let Some(subscription) = watcher::watched_subscription() {
            match serde_json::from_slice(&row) {
                Ok(Delivery::Table { table, previous }) => {
                    watcher::note_table(&table);
                    announced::follow_table(oid, table, previous);
                }
                Ok(Delivery::Truncate(tables)) => truncation::prepare(subscription, &tables),
                Ok(Delivery::Event(text)) => stream::follow_event(subscription, Event::from_message(text.as_bytes())),
                Ok(Delivery::Unconfirmed) | Err(_) => Gap::note(oid, &BTreeSet::new()),
            }
        }
    });
}

/// The followed subscriptions are noted now, since the command may drop the state before the outbox.
#[pg_extern(sql = false)]
fn partrep_on_ddl_start(_call: Call) {
    let is_followed = |it: &Subscription| it.lists_stream() || Following::of(it.oid).is_some();
    drop_guard::protect(Subscription::all().into_iter().find(is_followed).map(|subscription| {
        let message = format!("cannot drop pg_partrep while subscription \"{}\" is followed", subscription.name);
        let hint = format!("Run {} first.", Function::Unfollow.on(&subscription.name));
        (outbox(), error!(DEPENDENT_OBJECTS_STILL_EXIST, "{message}").hint(hint))
    }));
}
