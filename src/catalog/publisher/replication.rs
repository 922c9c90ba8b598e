//! A WAL sender of the publisher: slots, and their stream.

use std::time::Duration;

use partrep_core::error::sqlstate;
use partrep_core::model::Lsn;
use partrep_core::sql::{identifiers, literal};
use partrep_core::wire::pgoutput::{self, parse_lsn};

use super::session::{self, NO_TIMEOUT};
use crate::pg::{Address, Connection, Data, OrRaise, Received, raise, settings, xact};

/// Dropping it ends the connection, and with that its temporary slots.
pub struct Sender {
    connection: Connection,
}

pub struct NewSlot {
    /// The snapshot sees the transactions that end here or earlier, and the slot sends the rest.
    pub consistent_point: Lsn,
    /// For [`Reader::open`](super::Reader::open), until the sender's next command.
    pub snapshot: String,
}

impl Sender {
    pub fn connect(address: &Address) -> Self {
        let connection = Connection::open(address, true, settings::publisher_timeout()).or_raise();
        session::pin(&connection, &[]);
        session::prepare_for_rows(&connection);
        Self { connection }
    }

    fn command(&self, sql: &str) -> Vec<Option<String>> {
        self.connection.command(sql, settings::publisher_timeout()).or_raise()
    }

    /// A name for a temporary slot that no other sender would choose.
    pub fn temporary_slot_name(&self, purpose: &str) -> String {
        let pid = self.command("SELECT pg_catalog.pg_backend_pid()").pop().flatten();
        format!("pg_partrep_{purpose}_{}", pid.and_then(|pid| pid.parse::<u32>().ok()).unwrap_or(0))
    }

    /// Waits for the publisher's open write transactions.
    pub fn create_slot(&self, name: &str, temporary: bool) -> NewSlot {
        let lifetime = if temporary { "TEMPORARY" } else { "" };
        let create = format!("CREATE_REPLICATION_SLOT {} {lifetime} LOGICAL pgoutput EXPORT_SNAPSHOT", quoted(name));
        // A WAL sender that waits for a lock does not notice that we have gone. The timeout lets it drop its slot.
        let mut wait = Duration::from_secs(2);
        let row = loop {
            self.command(&format!("SET lock_timeout = {}", wait.as_millis()));
            match self.connection.command(&create, NO_TIMEOUT) {
                Err(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => wait = (wait * 2).min(NO_TIMEOUT),
                row => break row.or_raise(),
            }
        };
        match row.as_slice() {
            [_, Some(point), Some(snapshot), ..] => {
                NewSlot { consistent_point: parse_lsn(point).or_raise(), snapshot: snapshot.clone() }
            }
            _ => raise(error!(PROTOCOL_VIOLATION, "the publisher exported no snapshot")),
        }
    }

    pub fn drop_slot(&self, name: &str) {
        self.command(&format!("DROP_REPLICATION_SLOT {}", quoted(name)));
    }

    /// Makes a temporary copy of a slot, which may be in use. Returns where its stream begins.
    pub fn copy_slot(&self, original: &str, name: &str) -> Lsn {
        let (original, name) = (literal(original), literal(name));
        let row = self.command(&format!("SELECT lsn FROM pg_copy_logical_replication_slot({original}, {name}, true)"));
        parse_lsn(&row.into_iter().flatten().collect::<String>()).or_raise()
    }

    /// Starts streaming. From then on the connection takes only `receive` and `acknowledge`.
    pub fn start(&self, slot: &str, publications: &[String], publishers_settings: bool) {
        let publications = replication_literal(&identifiers(publications));
        self.command(&format!("SET lock_timeout = 0; {}", session::for_rows("SESSION", publishers_settings)));
        let options = format!("proto_version '1', publication_names {publications}");
        let start = format!("START_REPLICATION SLOT {} LOGICAL 0/0 ({options})", quoted(slot));
        self.connection.command_in_own_encoding(&start, settings::publisher_timeout()).or_raise();
    }

    pub fn receive(&self, timeout: Duration) -> Option<Data> {
        match self.connection.receive(timeout).or_raise() {
            Received::Data(data) => Some(data),
            Received::NothingYet => None,
            Received::End => raise(error!(CONNECTION_FAILURE, "the publisher has ended the stream")),
        }
    }

    /// Reports how far we have received. With `ask`, the WAL sender replies with its own position.
    pub fn acknowledge(&self, received: Lsn, ask: bool) {
        self.connection.send(&pgoutput::status_update(received, xact::now(), ask)).or_raise();
    }
}

/// The replication grammar has keywords of its own, so a name is always quoted.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// That grammar has no backslash escapes and no `E` prefix.
fn replication_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
