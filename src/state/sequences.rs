//! The value that the worker last gave each local sequence. One that still has it has not been drawn from here.

use std::collections::BTreeMap;

use partrep_core::model::Oid;
use serde::{Deserialize, Serialize};

use super::store::{self, NONE};

/// `last_value` and `is_called`.
pub type Value = (i64, bool);

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Copied(pub BTreeMap<Oid, Value>);

stored_as!(Copied: "sequence values");

impl Copied {
    pub fn of(subscription: Oid) -> Self {
        store::get(subscription, NONE).unwrap_or_default()
    }
}
