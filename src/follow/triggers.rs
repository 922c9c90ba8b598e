//! Event triggers on the publisher, and the outbox's trigger on the subscriber.

use partrep_core::plan::Function;
use pgrx::pg_extern;

use super::{capture, stream};
use crate::catalog::Subscription;
use crate::pg::{Call, ddl, subscription};
use crate::state::{Following, outbox};

export_without_suffix!(partrep_on_ddl_start, partrep_on_ddl_end, partrep_on_truncate, partrep_on_event);

#[pg_extern(sql = false)]
fn partrep_on_ddl_end(call: Call) {
    capture::send_changes(call.command());
}

#[pg_extern(sql = false)]
fn partrep_on_truncate(call: Call) {
    capture::send_truncate(call.trigger_table());
}

// No row is stored, so a subscriber that publishes in turn sends only its own events.
#[pg_extern(sql = false)]
fn partrep_on_event(call: Call) {
    let subscription = subscription::being_applied().and_then(Subscription::with_oid);
    if let Some((subscription, event)) = subscription.zip(call.trigger_bytes()) {
        stream::follow_event(&subscription, &event);
    }
}

/// The followed subscriptions are noted now, since the command may drop the state before the outbox.
#[pg_extern(sql = false)]
fn partrep_on_ddl_start(call: Call) {
    let is_followed = |it: &Subscription| it.lists_stream() || Following::of(it.oid).is_some();
    let followed =
        call.command().may_drop_extension.then(|| Subscription::all().into_iter().find(is_followed)).flatten();
    ddl::watch(followed.map(|subscription| {
        let message = format!("cannot drop pg_partrep while subscription \"{}\" is followed", subscription.name);
        let hint = format!("Run {} first.", Function::Unfollow.on(&subscription.name));
        (outbox(), error!(DEPENDENT_OBJECTS_STILL_EXIST, "{message}").hint(hint))
    }));
}
