//! A subscription's list of tables, changed for one table and inside a transaction.

use std::time::Duration;

use partrep_core::model::{Kind, Oid, Table};

use crate::catalog::{Publisher, Subscription, apply_monitor, trees};
use crate::pg::{Purpose, lock, raise, settings, subscription};

fn writable_table(oid: Oid) -> Table {
    lock::table(oid, lock::Excluding::Drop);
    let table = trees::user_table(oid);
    if table.kind == Kind::Foreign {
        raise(error!(WRONG_OBJECT_TYPE, "a subscription cannot write to foreign table {}", table.name));
    }
    table
}

/// What a refresh does for one new table, but inside a transaction.
pub fn register(subscription: &Subscription, table: Oid, copy: bool) {
    lock::exclusive(Purpose::Trees, subscription.oid);
    if writable_table(table).registration(subscription.oid).is_none() {
        // As a refresh does. A transaction that is prepared during the copy would be lost.
        if copy && subscription.two_phase {
            let error = error!(NOT_IN_PREREQUISITE_STATE, "cannot copy a table for a subscription that has two_phase");
            raise(error.hint("Register it with copy_data => false, and then call partrep.resync()."));
        }
        subscription::register(subscription.oid, table, copy);
    }
}

/// What a refresh does for one table that is no longer published, but only once none of its
/// changes can still be on their way.
pub fn unregister(subscription: &Subscription, table: Oid) {
    let table = writable_table(table);
    let cannot = || error!(NOT_IN_PREREQUISITE_STATE, "cannot unregister table {}", table.name);
    let Some(registration) = table.registration(subscription.oid) else { return };
    if !registration.is_ready() {
        raise(cannot().detail("It is still being copied.").hint("Use ALTER SUBSCRIPTION ... REFRESH PUBLICATION."));
    }
    let publisher = Publisher::connect(&subscription.address());
    let forest = trees::published(&publisher, &subscription.publications, &[]);
    if forest.tables.iter().any(|published| published.name == table.name && forest.is_target(published)) {
        raise(cannot().detail("It is published, so its changes would be skipped."));
    }

    let limit = if subscription.enabled { settings::publisher_timeout() } else { Duration::ZERO };
    if !apply_monitor::catches_up(&publisher, subscription, limit) {
        raise(cannot().detail("Its last changes may not have been applied.").hint("Let the subscription catch up."));
    }
    lock::exclusive(Purpose::Trees, subscription.oid);
    subscription::unregister(subscription.oid, table.oid);
}
