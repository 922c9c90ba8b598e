//! The publisher's rows and catalogs, as of a slot's snapshot.

use std::time::Duration;

use partrep_core::sql::literal;

use super::session::NO_TIMEOUT;
use super::{Publisher, session};
use crate::pg::{Address, Data, OrRaise, Received, raise, settings};

pub struct Reader {
    /// Its queries see the snapshot too.
    pub catalogs: Publisher,
}

impl Reader {
    pub fn open(address: &Address, snapshot: &str) -> Self {
        let reader = Self { catalogs: Publisher::connect(address) };
        session::prepare_for_rows(&reader.catalogs.connection);
        // A parallel or a synchronized scan would gain nothing, and shuffle the rows.
        reader.command(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};
             SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off; SAVEPOINT unlocked",
            literal(snapshot)
        ));
        reader
    }

    fn command(&self, sql: &str) {
        self.catalogs.connection.command(sql, settings::publisher_timeout()).or_raise();
    }

    /// Starts a `COPY ... TO STDOUT`, whose every row must then be read.
    ///
    /// A snapshot does not protect from TRUNCATE or a rewrite. Check afterwards that there was none.
    pub fn start_copy(&self, statement: &str) {
        self.catalogs.connection.command(statement, NO_TIMEOUT).or_raise();
    }

    /// The next row, with its line end. After the last, the table's lock is released.
    pub fn next_row(&self) -> Option<Data> {
        match self.poll(NO_TIMEOUT) {
            Received::Data(row) => Some(row),
            Received::NothingYet => raise(error!(CONNECTION_FAILURE, "the publisher sends no rows")),
            Received::End => None,
        }
    }

    /// The same, for a caller that cannot wait long.
    pub fn poll(&self, timeout: Duration) -> Received {
        let received = self.catalogs.connection.receive(timeout).or_raise();
        if matches!(received, Received::End) {
            self.reset();
        }
        received
    }

    /// Releases its locks, and makes it usable again after the publisher has reported an error.
    pub fn reset(&self) {
        self.command("ROLLBACK TO unlocked");
    }
}
