//! `partrep.stored_state`: JSON values by subscription, kind and key.
//!
//! Two writers of one row would fail, so each kind has one writer at a time. That is the holder
//! of the subscription's `Trees` lock, unless the kind's type says otherwise.

use partrep_core::model::Oid;
use partrep_core::sql::Parameters;
use partrep_core::wire::output::json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::relations::own_relation;
use crate::catalog::{from_json, to_json};
use crate::pg::{Value, heap, raise, relation, role, spi};

/// For values that belong to no subscription, or of which there is only one.
pub const NONE: Oid = 0;

pub trait Stored: Serialize + DeserializeOwned {
    const KIND: &str;

    /// A local table that the value can also be found by.
    fn local(&self) -> Option<Oid> {
        None
    }
}

/// Gives types their kinds. Users have values stored under these, so a kind is never renamed.
macro_rules! stored_as {
    ($($type:ty: $kind:literal),+) => {$(
        impl $crate::state::store::Stored for $type {
            const KIND: &str = $kind;
        }
    )+};
}

/// Without the stored state we cannot tell what is followed, so going on would skip changes in silence.
fn state_relation() -> Oid {
    let state = own_relation("stored_state");
    if !relation::is_populated(state) {
        let error = error!(NOT_IN_PREREQUISITE_STATE, "the stored state of pg_partrep has been emptied");
        let hint = "Run REFRESH MATERIALIZED VIEW partrep.stored_state. Then call follow() and verify() for each subscription.";
        raise(error.detail("Materialized view partrep.stored_state was refreshed WITH NO DATA.").hint(hint));
    }
    state
}

fn select(columns: &str, condition: &str, parameters: Parameters) -> Vec<String> {
    let sql = format!("SELECT {columns} FROM partrep.stored_state WHERE {condition}");
    role::as_owner_of(state_relation(), || spi::query(&sql, parameters))
}

fn by_key<T: Stored>(columns: &str, subscription: Oid, key: Oid) -> Option<String> {
    let condition = "subscription = $1::oid AND kind = $2 AND key = $3::oid";
    select(columns, condition, &[&subscription, &T::KIND, &key]).pop()
}

pub fn get<T: Stored>(subscription: Oid, key: Oid) -> Option<T> {
    by_key::<T>("value", subscription, key).map(|json| from_json(&json))
}

pub fn of_local<T: Stored>(subscription: Oid, local: Oid) -> Option<T> {
    // The cast rules out the other index, which would read all of the subscription's rows.
    let condition = "local = $3::oid AND subscription::text = $1 AND kind || '' = $2";
    select("value", condition, &[&subscription, &T::KIND, &local]).pop().map(|json| from_json(&json))
}

pub fn all<T: Stored>(subscription: Oid) -> Vec<T> {
    let rows = select("value", "subscription = $1::oid AND kind = $2 ORDER BY key", &[&subscription, &T::KIND]);
    rows.iter().map(|json| from_json(json)).collect()
}

pub fn put<T: Stored>(subscription: Oid, key: Oid, value: &T) {
    let local = value.local().map_or(Value::Null, Value::Oid);
    // The database's encoding may lack a character of the publisher's names.
    let json = String::from_utf8_lossy(&json::to_ascii(to_json(value).as_bytes())).into_owned();
    let row = vec![Value::Oid(subscription), Value::word(T::KIND), Value::Oid(key), local, json.into()];
    heap::write(state_relation(), by_key::<T>("ctid", subscription, key).as_deref(), row);
}

pub fn remove<T: Stored>(subscription: Oid, key: Oid) {
    heap::delete(state_relation(), by_key::<T>("ctid", subscription, key).as_slice());
}

/// Removes all that is stored for a subscription, but for these kinds.
pub fn clear(subscription: Oid, kept: &[&str]) {
    let condition = "subscription = $1::oid AND kind NOT IN (SELECT json_array_elements_text($2::json))";
    heap::delete(state_relation(), &select("ctid", condition, &[&subscription, &to_json(&kept)]));
}

/// Gives another subscription all values of one kind.
pub fn hand_over(kind: &str, from: Oid, to: Oid) {
    let columns = "json_build_array(ctid, key::int8, value)";
    for row in select(columns, "subscription = $1::oid AND kind = $2", &[&from, &kind]) {
        let (place, key, value): (String, Oid, String) = from_json(&row);
        let condition = "subscription = $1::oid AND kind = $2 AND key = $3::oid";
        if select("ctid", condition, &[&to, &kind, &key]).is_empty() {
            let row = vec![Value::Oid(to), Value::word(kind), Value::Oid(key), Value::Null, value.into()];
            heap::write(state_relation(), Some(&place), row);
        }
    }
}
