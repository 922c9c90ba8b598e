//! Reads and checks the arguments that several functions take.

use crate::catalog::{Subscription, cached};
use crate::pg::{Address, Text, raise, required, role, spi};

pub fn owned_subscription(name: Option<Text>) -> Subscription {
    Subscription::owned(&required(name, "subscription").0)
}

pub fn publication_names(list: Option<Text>) -> Vec<String> {
    cached::parse_publications(&required(list, "publications").0)
}

/// Raises unless the caller could create a subscription.
pub fn publisher_address(conninfo: Option<Text>) -> Address {
    let Text(conninfo) = required(conninfo, "conninfo");
    let is_superuser = role::is_superuser(role::current());
    let sql = "SELECT oid FROM pg_roles WHERE rolname = 'pg_create_subscription' AND pg_has_role(oid, 'USAGE')
               AND has_database_privilege(current_database(), 'CREATE')";
    if !is_superuser && spi::query(sql, &[]).is_empty() {
        let error = error!(INSUFFICIENT_PRIVILEGE, "permission denied to connect to a publisher");
        raise(error.detail("It needs the same rights as CREATE SUBSCRIPTION."));
    }
    Address { conninfo, needs_password: !is_superuser }
}
