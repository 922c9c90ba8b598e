//! Release 0.1.0 sent its events as rows of `partrep.outbox`, in the publication `partrep`. A subscription that it has
//! joined to that publication goes on following them, until the publisher sends no more and apply has passed the last.

use partrep_core::sql::identifier;

use crate::catalog::{STREAM_PUBLICATION, Subscription};
use crate::pg::{role, spi, subscription};
use crate::state::{Following, outbox};

pub fn leave(subscription: &Subscription, following: &mut Following) {
    if subscription.lists_stream() && subscription.publications.len() > 1 {
        // A refresh would forget the leaves whose rows are still queued.
        let name = identifier(&subscription.name);
        let sql = format!("ALTER SUBSCRIPTION {name} DROP PUBLICATION {STREAM_PUBLICATION} WITH (refresh = false)");
        role::as_superuser(|| spi::execute(&sql));
    }
    if std::mem::take(&mut following.registered_outbox) {
        subscription::unregister(subscription.oid, outbox());
    }
}
