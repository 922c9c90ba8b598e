//! The publisher's rows and catalogs, as of one snapshot.

use std::time::Duration;

use partrep_core::error::{Result, sqlstate};
use partrep_core::model::Lsn;
use partrep_core::sql::{Parameters, literal};

use super::session::NO_TIMEOUT;
use super::{Publisher, session};
use crate::catalog::{Server, values};
use crate::pg::{Address, Data, OrRaise, Received, raise, settings};

/// Shorter than the usual `deadlock_timeout`, so that we give way before a transaction there is chosen to fail.
const LOCK_TIMEOUT: &str = "100ms";
/// Where a standby stands, if it has replayed all that it has received.
const IDLE_POSITION: &str = "SELECT pg_last_wal_replay_lsn() - '0/0' WHERE pg_is_in_recovery()
                             AND pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn()";

pub struct Reader {
    /// Its queries see the snapshot too, but fail if they have to wait for a lock.
    pub publisher: Publisher,
}

impl Server for Reader {
    fn version(&self) -> u32 {
        self.publisher.version()
    }

    fn query_beside(&self, sql: &str, parameters: Parameters, meanwhile: &mut dyn FnMut()) -> Vec<String> {
        self.first_column(
            || self.publisher.connection.send_query(sql, parameters),
            settings::publisher_timeout(),
            meanwhile,
        )
    }
}

impl Reader {
    /// With a snapshot that a slot has exported.
    pub fn open(address: &Address, snapshot: &str) -> Self {
        Self::begin(Publisher::connect(address), &format!("SET TRANSACTION SNAPSHOT {}", literal(snapshot)))
    }

    /// With a snapshot of this moment.
    pub fn open_now(address: &Address) -> Self {
        Self::begin(Publisher::connect(address), "SELECT")
    }

    /// The same with the snapshot's position, which is known only on a standby that replays nothing meanwhile.
    pub fn open_on_idle_standby(address: &Address) -> Option<(Self, Lsn)> {
        let (publisher, position) =
            (Publisher::connect(address), |on: &Publisher| values(on, IDLE_POSITION, &[]).pop());
        let before = position(&publisher)?;
        Some((Self::begin(publisher, "SELECT"), before))
            .filter(|(reader, _)| position(&reader.publisher) == Some(before))
    }

    fn begin(publisher: Publisher, take_snapshot: &str) -> Self {
        session::prepare_for_rows(&publisher.connection);
        // A long query then ends when we have gone. Some versions and platforms refuse the setting.
        let _ =
            publisher.connection.command("SET client_connection_check_interval = '1s'", settings::publisher_timeout());
        let reader = Self { publisher };
        reader.take_snapshot(take_snapshot);
        reader
    }

    /// Lets `body` run statements that write and commit, and then takes a snapshot of that moment.
    pub fn between_snapshots(&self, body: impl FnOnce(&dyn Fn(&str))) {
        self.command("ROLLBACK");
        body(&|sql| self.command(sql));
        self.take_snapshot("SELECT");
    }

    fn take_snapshot(&self, take_snapshot: &str) {
        // A parallel or a synchronized scan would gain nothing, and shuffle the rows.
        self.command(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {take_snapshot}; SET lock_timeout = '{LOCK_TIMEOUT}';
             SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off;
             SET constraint_exclusion = partition; SAVEPOINT unlocked"
        ));
    }

    /// While it waits for a lock, it lets go of all others again and again.
    fn first_column(
        &self,
        send: impl Fn() -> Result<()>,
        timeout: Duration,
        meanwhile: &mut dyn FnMut(),
    ) -> Vec<String> {
        send().or_raise();
        meanwhile();
        loop {
            match self.publisher.connection.read_results(timeout) {
                Err(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => self.reset(),
                rows => return rows.or_raise().into_iter().filter_map(|row| row.into_iter().next()?).collect(),
            }
            send().or_raise();
        }
    }

    /// A query over a user's rows, which may take long, and whose result is ASCII. `meanwhile` is called while it runs.
    pub fn query_rows(&self, sql: &str, meanwhile: &mut dyn FnMut()) -> Vec<String> {
        let statements = format!("{}; {sql}", session::for_rows("LOCAL", false));
        let result = self.first_column(|| self.publisher.connection.send_command(&statements), NO_TIMEOUT, meanwhile);
        self.reset();
        result
    }

    fn command(&self, sql: &str) {
        self.publisher.connection.command(sql, settings::publisher_timeout()).or_raise();
    }

    /// Starts a `COPY ... TO STDOUT`, whose every row must then be read.
    ///
    /// A snapshot does not protect from TRUNCATE or a rewrite. Check afterwards that there was none.
    pub fn start_copy(&self, statement: &str, publishers_settings: bool) {
        let statements = format!("{}; {statement}", session::for_rows("LOCAL", publishers_settings));
        self.first_column(|| self.publisher.connection.send_command(&statements), NO_TIMEOUT, &mut || {});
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
        let received = self.publisher.connection.receive(timeout).or_raise();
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
