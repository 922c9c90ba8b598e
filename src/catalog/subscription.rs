//! This database's subscriptions.

use partrep_core::model::Oid;
use serde::Deserialize;

use super::{Local, STREAM_PUBLICATION, rows};
use crate::pg::{Address, raise, role, spi, subscription, text};

/// It holds a password, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Subscription {
    pub oid: Oid,
    pub name: String,
    pub owner: Oid,
    pub enabled: bool,
    pub binary: bool,
    conninfo: String,
    pub slot: Option<String>,
    /// Ours among them, if release 0.1.0 has added it.
    pub publications: Vec<String>,
    needs_password: bool,
    /// Whether apply acts as the subscription's owner, and not as each table's.
    pub runs_as_owner: bool,
    /// It has `origin = none`, and this database publishes too.
    pub two_way: bool,
    pub two_phase: bool,
}

impl Subscription {
    fn read(oid: Option<Oid>, name: Option<&str>) -> Vec<Self> {
        role::as_superuser(|| rows(&Local, include_str!("sql/subscriptions.sql"), &[&oid, &name]))
    }

    pub fn all() -> Vec<Self> {
        Self::read(None, None)
    }

    pub fn with_oid(oid: Oid) -> Option<Self> {
        Self::read(Some(oid), None).pop()
    }

    /// The exact name, or else the text read as an identifier. Raises if there is none.
    pub fn named(name: &str) -> Self {
        let as_identifier = || match text::identifiers(name)?.as_slice() {
            [only] => Self::read(None, Some(only)).pop(),
            _ => None,
        };
        Self::read(None, Some(name)).pop().or_else(as_identifier).unwrap_or_else(|| {
            // A connection string or a description in the wrong place may hold a password, so it is not repeated.
            if name.contains(['=', '{']) || name.contains("://") {
                let hint = "In diff(), give the publications as a second argument, or cast a description to jsonb.";
                raise(error!(UNDEFINED_OBJECT, "the argument is not the name of a subscription").hint(hint));
            }
            let error = error!(UNDEFINED_OBJECT, "subscription \"{name}\" does not exist");
            raise(error.hint("Connect to the subscriber's database. pg_stat_subscription lists its subscriptions."))
        })
    }

    /// Raises unless the current user owns it.
    pub fn owned(name: &str) -> Self {
        let subscription = Self::named(name);
        if !role::has_rights_of(role::current(), subscription.owner) {
            raise(error!(INSUFFICIENT_PRIVILEGE, "must be owner of subscription {}", subscription.name));
        }
        subscription
    }

    /// Whether the current user may see its state.
    pub fn is_visible(&self) -> bool {
        [self.owner, role::named("pg_monitor")].into_iter().any(|role| role::has_rights_of(role::current(), role))
    }

    pub fn address(&self) -> Address {
        Address { conninfo: self.conninfo.clone(), needs_password: self.needs_password }
    }

    /// Those that its user chose.
    pub fn own_publications(&self) -> Vec<String> {
        self.publications.iter().filter(|name| *name != STREAM_PUBLICATION).cloned().collect()
    }

    pub fn lists_stream(&self) -> bool {
        self.publications.iter().any(|name| name == STREAM_PUBLICATION)
    }

    /// How many of its tables PostgreSQL has yet to copy.
    pub fn tables_being_copied(&self) -> usize {
        let sql = "SELECT srrelid FROM pg_subscription_rel WHERE srsubid = $1::oid AND srsubstate <> 'r'";
        spi::query(sql, &[&self.oid]).len()
    }

    pub fn is_registered(&self, table: Oid) -> bool {
        subscription::is_registered(self.oid, table)
    }
}
