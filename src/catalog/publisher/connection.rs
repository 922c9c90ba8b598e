//! An ordinary connection to a publisher, and what is asked over it.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use partrep_core::model::{Lsn, Oid, Relation};
use partrep_core::sql::{Parameters, identifiers};
use partrep_core::wire::pgoutput::Message;

use super::session;
use crate::catalog::{Server, Subscription, oids, to_json, values};
use crate::pg::{Address, Connection, OrRaise, error, raise, settings};

const OLDEST_SUPPORTED: u32 = 130000;

pub struct Publisher {
    pub(super) connection: Connection,
    address: Address,
    identity: OnceCell<String>,
}

impl Server for Publisher {
    fn version(&self) -> u32 {
        self.connection.server_version()
    }

    fn query_beside(&self, sql: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<String> {
        self.connection.send_query(sql, parameters).or_raise();
        meanwhile();
        let rows = self.connection.read_results(settings::publisher_timeout()).or_raise();
        rows.into_iter().filter_map(|row| row.into_iter().next()?).collect()
    }
}

impl Publisher {
    pub fn connect(address: &Address) -> Self {
        let timeout = settings::publisher_timeout();
        let connection = Connection::open(address, false, timeout).or_raise();
        let publisher = Self { connection, address: address.clone(), identity: OnceCell::new() };
        if publisher.version() < OLDEST_SUPPORTED {
            raise(error!(FEATURE_NOT_SUPPORTED, "the publisher must run PostgreSQL 13 or later"));
        }
        // A query that we have given up on must not go on holding a slot or waiting for a lock.
        let timeout = timeout.as_millis().to_string();
        let own = [("statement_timeout", timeout.as_str()), ("idle_session_timeout", "0")];
        session::pin(&publisher.connection, &own);
        // Babelfish refuses to change this through `set_config`.
        let isolation = "SET default_transaction_isolation = 'read committed'";
        publisher.connection.command(isolation, settings::publisher_timeout()).or_raise();
        publisher
    }

    pub fn is_at(&self, address: &Address) -> bool {
        self.address == *address
    }

    /// The system identifier and the database. Stored OIDs are valid only while it stays the same.
    pub fn identity(&self) -> String {
        let read = || {
            let may_ask = "SELECT 1 WHERE has_function_privilege('pg_control_system()', 'EXECUTE')";
            let system = if self.query(may_ask, &[]).is_empty() {
                let timeout = settings::publisher_timeout();
                let sender = Connection::open(&self.address, true, timeout).or_raise();
                let unsigned = sender.command("IDENTIFY_SYSTEM", timeout).or_raise().into_iter().next().flatten();
                unsigned.and_then(|it| it.parse::<u64>().ok()).unwrap_or(0).cast_signed().to_string()
            } else {
                self.query("SELECT system_identifier FROM pg_control_system()", &[]).concat()
            };
            let database = "SELECT objid FROM pg_get_object_address('database', ARRAY[current_database()], '{}')";
            format!("{system}/{}", self.query(database, &[]).concat())
        };
        self.identity.get_or_init(read).clone()
    }

    /// Its queries fail rather than wait for a lock.
    pub fn without_waiting<T>(&self, body: impl FnOnce() -> T) -> T {
        let set = |timeout| session::set(&self.connection, &[("lock_timeout", timeout)]);
        set("100");
        let outcome = error::catch_own(body);
        set("0");
        outcome.or_raise()
    }

    pub fn is_standby(&self) -> bool {
        !self.query("SELECT 1 WHERE pg_is_in_recovery()", &[]).is_empty()
    }

    /// Has the log flushed soon, by committing a transaction that changes nothing.
    pub fn ask_for_flush(&self) {
        self.query("SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery()", &[]);
    }

    /// Those of the leaves that are empty or, given a subscription, whose every row it has yet to receive.
    pub fn complete_leaves(&self, leaves: &[Oid], subscription: Option<&Subscription>) -> BTreeSet<Oid> {
        let slot = subscription.and_then(|subscription| subscription.slot.as_deref());
        let publications = subscription.map(|subscription| to_json(&subscription.publications));
        self.select(include_str!("../sql/complete_leaves.sql"), leaves, &[&slot, &publications])
    }

    /// Those of the partitioned tables whose DEFAULT has never held a row.
    pub fn unused_defaults(&self, parents: &[Oid]) -> BTreeSet<Oid> {
        self.select(include_str!("../sql/unused_defaults.sql"), parents, &[])
    }

    fn select(&self, sql: &str, among: &[Oid], more: Parameters) -> BTreeSet<Oid> {
        if among.is_empty() {
            return BTreeSet::new();
        }
        oids(self, sql, &[&[&among as _], more].concat()).into_iter().collect()
    }

    /// The tables that the slot's changes name, up to the end of the transaction
    /// that apply is stuck on. Raises while the apply worker has the slot.
    pub fn tables_at_stall(&self, subscription: &Subscription, applied: Lsn) -> Vec<Relation> {
        let publications = identifiers(&subscription.publications);
        let mut relations = Vec::new();
        // The slot is confirmed later than transactions are applied, so the first ones may be done.
        for limit in (0..8).map(|round| 16_u32.pow(round)) {
            let messages =
                values::<Vec<u8>>(self, include_str!("../sql/peek.sql"), &[&subscription.slot, &limit, &publications]);
            let mut stuck = false;
            relations.clear();
            for message in &messages {
                match Message::parse(message).or_raise() {
                    Message::Begin { .. } if stuck => break,
                    Message::Begin { commit_lsn } => stuck = commit_lsn >= applied,
                    Message::Relation(relation) => relations.push(relation),
                    _ => {}
                }
            }
            if stuck || messages.is_empty() {
                break;
            }
        }
        relations
    }
}
