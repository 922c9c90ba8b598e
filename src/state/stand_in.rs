//! Tables that take the rows of a leaf which the publisher no longer has, until apply is past them.

use partrep_core::model::{Lsn, Oid};
use serde::{Deserialize, Serialize};

use super::store::{self, Stored};

#[derive(Serialize, Deserialize)]
pub struct StandIn {
    pub table: Oid,
    /// The leaf was gone by this point of the publisher's log. It is set once the table has been made.
    pub needed_until: Option<Lsn>,
}

impl Stored for StandIn {
    const KIND: &str = "stand-in";
}

impl StandIn {
    pub fn all(subscription: Oid) -> Vec<Self> {
        store::all(subscription)
    }

    pub fn store(subscription: Oid, table: Oid, needed_until: Option<Lsn>) {
        store::put(subscription, table, &Self { table, needed_until });
    }
}
