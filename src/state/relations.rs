//! The extension's own relations.

use std::cell::Cell;
use std::ffi::CStr;

use partrep_core::model::{Name, OWN_SCHEMA, Oid};

use crate::pg::{raise, relation};

const EXTENSION: &CStr = c"pg_partrep";

thread_local! {
    /// Checking membership scans two catalogs, and only a superuser can end it.
    static LAST_MEMBER: Cell<Option<Oid>> = const { Cell::new(None) };
}

/// Raises unless the relation is a member of the extension. Workers also start in databases that lack the extension,
/// where any role with CREATE could supply a relation of this name.
pub(super) fn own_relation(name: &str) -> Oid {
    let name = Name::new(OWN_SCHEMA, name);
    let is_member =
        |oid| relation::extension_named(EXTENSION).is_some_and(|it| relation::extension_of(oid) == Some(it));
    relation::named(&name)
        .filter(|&oid| LAST_MEMBER.get() == Some(oid) || is_member(oid))
        .inspect(|&oid| LAST_MEMBER.set(Some(oid)))
        .unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "extension \"pg_partrep\" has no relation {name}")))
}

pub fn outbox() -> Oid {
    own_relation("outbox")
}

/// Whether the extension is in this database. A worker can outlive it.
pub fn is_installed() -> bool {
    relation::extension_named(EXTENSION).is_some()
}
