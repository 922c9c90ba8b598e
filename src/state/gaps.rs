//! Whether apply has seen the whole stream through us, or something may have gone by unnoticed.

use std::collections::BTreeSet;

use partrep_core::model::Oid;
use serde::{Deserialize, Serialize};

use super::{NONE, store};
use crate::pg::{process, xact};

/// Apply has gone on without acting on something. Each of its transactions writes a row of its own.
#[derive(Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    key: Oid,
    /// The publisher's leaves that are known to have been truncated.
    pub truncated: BTreeSet<Oid>,
}

/// The worker has caught up with all that happened before we began to watch apply.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    /// The server may have run without us before this start.
    server_start: i64,
}

/// Changes may have been lost unnoticed: apply has run without the library, or its slot may have been moved or made anew.
#[derive(Serialize, Deserialize)]
pub struct RanUnwatched;

stored_as!(RanUnwatched: "ran unwatched", Gap: "gap", Watched: "watched");

impl Gap {
    pub fn note(subscription: Oid, truncated: &BTreeSet<Oid>) {
        let key = xact::id();
        let earlier = store::get::<Self>(subscription, key).unwrap_or_default();
        store::put(subscription, key, &Self { key, truncated: &earlier.truncated | truncated });
    }

    pub fn remove(&self, subscription: Oid) {
        store::remove::<Self>(subscription, self.key);
    }
}

impl Watched {
    pub fn now() -> Self {
        Self { server_start: process::server_start() }
    }

    pub fn of(subscription: Oid) -> Option<Self> {
        store::get::<Self>(subscription, NONE).filter(|watched| watched.server_start == process::server_start())
    }
}
