//! `partrep.history`: what was done.

use partrep_core::follow::Source;
use partrep_core::model::{Name, OWN_SCHEMA};

use super::Following;
use super::relations::own_relation;
use crate::catalog::Subscription;
use crate::pg::{Purpose, Value, heap, lock, relation, role, spi, xact};

const ROWS_KEPT: &str = "10000";

pub fn add(subscription: &str, action: impl ToString, table: impl ToString, sql: Option<String>, source: Source) {
    let (at, subscription) = (Value::Timestamp(xact::now()), Value::word(subscription));
    let row = vec![at, subscription, Value::word(action), Value::word(table), sql.into(), Value::word(source)];
    heap::write(own_relation("stored_history"), None, row);
}

/// For what is no step of either source.
pub fn add_for(subscription: &Subscription, action: &str, table: &Name, sql: Option<String>) {
    let source = Following::of(subscription.oid).map_or(Source::Catalog, |following| following.source);
    add(&subscription.name, action, table, sql, source);
}

/// They are values of rows, which the view hides from `pg_monitor` only once the extension has been updated.
pub fn add_deleted_keys(subscription: &Subscription, table: &Name, keys: String) {
    if relation::named(&Name::new(OWN_SCHEMA, "doubts")).is_some() {
        add_for(subscription, "delete", table, Some(keys));
    }
}

/// Deletes all but the latest rows. Not for apply workers, which must never wait for each other.
pub fn trim() {
    if lock::try_exclusive(Purpose::History, 0) {
        let history = own_relation("stored_history");
        role::as_owner_of(history, || {
            // An emptied history is no reason to stop following. This keeps the rows added since.
            if !relation::is_populated(history) {
                spi::execute("REFRESH MATERIALIZED VIEW partrep.stored_history");
            }
            let sql = "SELECT ctid FROM partrep.stored_history ORDER BY at DESC OFFSET $1::int8";
            heap::delete(history, &spi::query(sql, &[&ROWS_KEPT]));
        });
    }
}
