//! The extension's own relations.

use partrep_core::model::{Name, OWN_SCHEMA, Oid};

use crate::pg::error::raise;
use crate::pg::relation;

/// One of the extension's own relations.
pub(super) fn own_relation(name: &str) -> Oid {
    let name = Name::new(OWN_SCHEMA, name);
    relation::named(&name).unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "relation {name} does not exist")))
}

pub fn outbox() -> Oid {
    own_relation("outbox")
}

/// Whether the extension is in this database. A worker can outlive it.
pub fn is_installed() -> bool {
    !crate::pg::spi::query("SELECT 1 FROM pg_extension WHERE extname = 'pg_partrep'", &[]).is_empty()
}
