//! Loading batches under the slot's snapshot.

use partrep_core::copy::load::{Batch, Piece};
use partrep_core::error::sqlstate;
use partrep_core::model::Oid;
use partrep_core::sql::literal;

use super::job::{self, Job, Unfinished};
use crate::catalog::publisher::Reader;
use crate::catalog::subscription::Subscription;
use crate::catalog::{oid_array, oids};
use crate::follow::steps::acting_as;
use crate::pg::error::raise;
use crate::pg::lock::{self, Excluding, Purpose};
use crate::pg::rows::{Format, Load};
use crate::pg::{process, role, settings, spi, subscription, xact};
use crate::state::store;
use crate::state::table_map::Queued;

const BUFFER_BYTES: usize = 64 * 1024;
/// As in the apply worker, foreign keys and ordinary triggers stay out of it. Binary text is in the client's encoding.
const SETTINGS: [(&str, &str); 2] = [("session_replication_role", "replica"), ("client_encoding", "UTF8")];

pub struct Loader {
    subscription: Subscription,
    job: Job,
    reader: Reader,
}

impl Loader {
    pub fn open(subscription: Oid) -> Option<Self> {
        let (subscription, job) = (Subscription::with_oid(subscription)?, Job::of(subscription)?);
        Some(Self { reader: Reader::open(&subscription.address(), &job.snapshot), subscription, job })
    }

    pub fn batches(&self) -> usize {
        self.job.batches.len()
    }

    /// One transaction's work. It passes over a batch that is loaded, or that another has taken.
    pub fn load(&self, number: usize) {
        let (own, batch) = (self.subscription.oid, &self.job.batches[number]);
        if !lock::try_exclusive(Purpose::Batch, job::lock_key((own, number))) || !self.may_load() {
            return;
        }
        let mut pieces: Vec<_> =
            batch.pieces.iter().filter(|piece| store::get::<Queued>(own, piece.leaf).is_some()).collect();
        // A leaf that is truncated, rewritten, renamed or moved under us stays queued for the filler.
        let mut changed = self.changed(&pieces);
        loop {
            pieces.retain(|piece| !changed.contains(&piece.leaf));
            let copied = xact::subtransaction(|| {
                subscription::under_origin(|| settings::with(&SETTINGS, || self.copy_all(batch, &pieces)));
                if !self.changed(&pieces).is_empty() {
                    raise(error!(SERIALIZATION_FAILURE, "a table was altered on the publisher during its copy"));
                }
            });
            let Err(error) = copied else { break };
            if !error.is(sqlstate::SERIALIZATION_FAILURE) && !error.is(sqlstate::UNDEFINED_TABLE) {
                raise(error);
            }
            // After an error of our own in mid-copy, the connection is spent.
            changed = xact::subtransaction(|| {
                self.reader.reset();
                self.changed(&pieces)
            })
            .unwrap_or_default();
            if changed.is_empty() {
                raise(error);
            }
        }
        pieces.iter().for_each(|piece| store::remove::<Queued>(own, piece.leaf));
    }

    /// Holds off `follow`, a second call and ALTER SUBSCRIPTION until the transaction ends.
    fn may_load(&self) -> bool {
        let own = self.subscription.oid;
        lock::shared(Purpose::Trees, own);
        lock::keep_subscription(own);
        process::is_running(self.job.caller)
            && Unfinished::of(own).is_some_and(|unfinished| unfinished.is_current(&self.job.snapshot))
    }

    fn changed(&self, pieces: &[&Piece]) -> Vec<Oid> {
        if pieces.is_empty() {
            return Vec::new();
        }
        let leaves = oid_array(pieces.iter().map(|piece| piece.leaf));
        let read_from = oid_array(pieces.iter().map(|piece| piece.read_from));
        let changed = oids(&self.reader, include_str!("sql/changed.sql"), &[&leaves, &read_from]);
        self.reader.reset();
        changed
    }

    fn copy_all(&self, batch: &Batch, pieces: &[&Piece]) {
        let rebuilt = pieces.first().filter(|_| batch.rebuild).map(|piece| piece.into);
        let indexes = rebuilt.map(suspend_indexes).unwrap_or_default();
        for piece in pieces {
            role::run_as(acting_as(&self.subscription, &piece.owner), || self.copy(piece));
        }
        // The server builds an index as its table's owner.
        for index in indexes {
            role::as_superuser(|| spi::execute(&format!("REINDEX INDEX {index}")));
        }
    }

    fn copy(&self, piece: &Piece) {
        let format = if piece.binary { Format::Binary } else { Format::Text };
        self.reader.start_copy(&piece.statement);
        let mut rows = std::iter::from_fn(|| self.reader.next_row()).fuse();
        Load { table: piece.into, columns: &piece.columns, format }.run(|buffer| {
            while buffer.len() < BUFFER_BYTES
                && let Some(row) = rows.next()
            {
                buffer.extend_from_slice(&row);
            }
        });
        // The server may stop at the trailer of a binary copy.
        if rows.next().is_some() {
            raise(error!(PROTOCOL_VIOLATION, "the copy of table {} ended early", piece.name));
        }
    }
}

/// Returns their names. Nobody else sees this: the indexes are rebuilt in the same transaction.
fn suspend_indexes(table: Oid) -> Vec<String> {
    lock::table(table, Excluding::Writers);
    let table = table.to_string();
    let suspend = include_str!("sql/suspend_indexes.sql").replace("$1", &literal(&table));
    if role::as_superuser(|| spi::execute(&suspend)) == 0 {
        return Vec::new();
    }
    spi::query(
        "SELECT indexrelid::regclass FROM pg_index WHERE indrelid = $1::oid AND indisvalid AND NOT indisready",
        &[&table],
    )
}
