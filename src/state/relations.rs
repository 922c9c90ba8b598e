//! The extension's own relations.

use std::ffi::CStr;

use partrep_core::model::{Name, OWN_SCHEMA, Oid};

use crate::pg::{raise, relation};

const EXTENSION: &CStr = c"pg_partrep";

/// Raises unless the relation is a member of the extension. Workers also start in databases that lack the extension,
/// where any role with CREATE could supply a relation of this name.
pub(super) fn own_relation(name: &str) -> Oid {
    let name = Name::new(OWN_SCHEMA, name);
    let extension = relation::extension_named(EXTENSION);
    relation::named(&name)
        .filter(|&oid| extension.is_some() && relation::extension_of(oid) == extension)
        .unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "extension \"pg_partrep\" has no relation {name}")))
}

pub fn outbox() -> Oid {
    own_relation("outbox")
}

/// Whether the extension is in this database. A worker can outlive it.
pub fn is_installed() -> bool {
    relation::extension_named(EXTENSION).is_some()
}
