//! Whatever changes something: tables, stored state, the stream and workers.

pub mod capture;
pub mod execute;
pub mod fill;
pub mod following;
pub mod history;
pub mod inspect;
pub mod memory;
pub mod pass;
pub mod perform;
pub mod report;
pub mod stand_in;
pub mod state;
pub mod stream;
pub mod subscribe;
pub mod tree_options;

use partrep_core::error::{Error, sqlstate};
use partrep_core::model::{Name, OWN_SCHEMA, Oid};

use crate::pg::error::raise;
use crate::pg::relation;

/// One of the extension's own relations.
fn own_relation(name: &str) -> Oid {
    let name = Name::new(OWN_SCHEMA, name);
    relation::named(&name)
        .unwrap_or_else(|| raise(Error::new(sqlstate::UNDEFINED_OBJECT, format!("relation {name} does not exist"))))
}

pub fn outbox() -> Oid {
    own_relation("outbox")
}

/// Whether the extension is in this database. A worker can outlive it.
pub fn is_installed() -> bool {
    !crate::pg::spi::query("SELECT 1 FROM pg_extension WHERE extname = 'pg_partrep'", &[]).is_empty()
}
