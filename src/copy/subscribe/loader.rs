//! Loading batches under the slot's snapshot, in a worker or in the session that called `subscribe`.

use std::ops::Range;

use partrep_core::copy::{Batch, LeafCopy, LoadPlan};
use partrep_core::error::sqlstate;
use partrep_core::model::Oid;
use partrep_core::plan::Queued;

use super::setup;
use crate::catalog::{Reader, Subscription, oids, to_json};
use crate::copy::access::{as_owner, as_replica};
use crate::pg::{
    Assignment, Excluding, Load, Purpose, Worker, lock, log, process, raise, role, rows, settings, spi, xact,
};
use crate::state::{NONE, store};

const BUFFER_BYTES: usize = 64 * 1024;

pub const LOADER: Worker = Worker { function: "partrep_loader_main", kind: "pg_partrep loader", restart: false };

// After an error a worker only logs it and ends. The caller then tries that batch itself, and so gets the error.
worker_main!("partrep_loader_main", |Assignment { subscription, .. }| {
    let load_all = |loader: Loader| loader.batch_numbers().try_for_each(|at| xact::transaction(|| loader.load(at)));
    let result = xact::transaction(|| Loader::open(subscription)).and_then(|loader| loader.map_or(Ok(()), load_all));
    result.unwrap_or_else(|error| log(&error));
});

pub struct Loader {
    subscription: Subscription,
    plan: LoadPlan,
    reader: Reader,
}

impl Loader {
    pub fn open(subscription: Oid) -> Option<Self> {
        let plan = store::get::<LoadPlan>(subscription, NONE)?;
        let subscription = Subscription::with_oid(subscription)?;
        Some(Self { reader: Reader::open(&subscription.address(), &plan.snapshot), subscription, plan })
    }

    pub fn batch_numbers(&self) -> Range<usize> {
        0..self.plan.batches.len()
    }

    /// Loads a batch in the current transaction, unless it is loaded already or another process has taken it.
    pub fn load(&self, number: usize) {
        let (own, batch) = (self.subscription.oid, &self.plan.batches[number]);
        if !lock::try_exclusive(Purpose::Batch, setup::lock_key((own, number))) || !self.may_load() {
            return;
        }
        let mut copies: Vec<_> =
            batch.copies.iter().filter(|copy| store::get::<Queued>(own, copy.leaf).is_some()).collect();
        // A leaf that is truncated, rewritten, renamed or moved under us stays queued for the filler.
        let mut changed = self.changed(&copies);
        loop {
            copies.retain(|copy| !changed.contains(&copy.leaf));
            let copied = xact::subtransaction(|| {
                // In binary format, text is read in the client's encoding.
                let copy =
                    || settings::with(&[("client_encoding", &rows::row_encoding())], || self.copy_all(batch, &copies));
                as_replica(&self.subscription, copy);
                if !self.changed(&copies).is_empty() {
                    raise(error!(SERIALIZATION_FAILURE, "a table was altered on the publisher during its copy"));
                }
            });
            let Err(error) = copied else { break };
            let after_ddl = [sqlstate::SERIALIZATION_FAILURE, sqlstate::UNDEFINED_TABLE, sqlstate::UNDEFINED_COLUMN];
            if !after_ddl.iter().any(|it| error.is(it)) {
                raise(error);
            }
            // After an error of our own in mid-copy, the connection takes no command, and this finds nothing.
            changed = xact::subtransaction(|| self.reader.reset()).map(|()| self.changed(&copies)).unwrap_or_default();
            if changed.is_empty() {
                raise(error);
            }
        }
        copies.iter().for_each(|copy| store::remove::<Queued>(own, copy.leaf));
    }

    /// Whether rows as of the snapshot are still right.
    /// Holds off `follow`, a second call and ALTER SUBSCRIPTION until the transaction ends.
    fn may_load(&self) -> bool {
        let own = self.subscription.oid;
        lock::shared(Purpose::Trees, own);
        lock::keep_subscription(own);
        process::is_running(self.plan.caller) && setup::usable_snapshot(own).as_ref() == Some(&self.plan.snapshot)
    }

    /// The leaves that can no longer be read as of the snapshot.
    fn changed(&self, copies: &[&LeafCopy]) -> Vec<Oid> {
        if copies.is_empty() {
            return Vec::new();
        }
        let leaves = Vec::from_iter(copies.iter().map(|copy| copy.leaf));
        let read_from = Vec::from_iter(copies.iter().map(|copy| copy.read_from));
        let constraints = to_json(&Vec::from_iter(copies.iter().map(|copy| &copy.constraint)));
        let changed = oids(&self.reader, include_str!("sql/changed.sql"), &[&leaves, &read_from, &constraints]);
        self.reader.reset();
        changed
    }

    fn copy_all(&self, batch: &Batch, copies: &[&LeafCopy]) {
        let rebuilt = batch.rebuilt(lock::table_budget().div_ceil(2)).into_iter().filter(|_| !copies.is_empty());
        let indexes = Vec::from_iter(rebuilt.flat_map(suspend_indexes));
        for copy in copies {
            as_owner(&self.subscription, &copy.owner, || self.copy(copy));
        }
        // The server builds an index as its table's owner.
        for index in indexes {
            role::as_superuser(|| spi::execute(&format!("REINDEX INDEX {index}")));
        }
    }

    fn copy(&self, copy: &LeafCopy) {
        self.reader.start_copy(&copy.statement, true);
        let mut rows = std::iter::from_fn(|| self.reader.next_row()).fuse();
        Load { table: copy.into, columns: &copy.columns, binary: copy.binary }.run(|buffer| {
            while buffer.len() < BUFFER_BYTES
                && let Some(row) = rows.next()
            {
                buffer.extend_from_slice(&row);
            }
        });
        // The server may stop at the trailer of a binary copy.
        if rows.next().is_some() {
            raise(error!(PROTOCOL_VIOLATION, "the copy of table {} ended early", copy.name));
        }
    }
}

/// Stops inserts into the table's indexes, and returns their names. No other session sees this:
/// the indexes are rebuilt in the same transaction.
fn suspend_indexes(table: Oid) -> Vec<String> {
    lock::table(table, Excluding::Writers);
    let suspend = include_str!("sql/suspend_indexes.sql").replace("$1", &table.to_string());
    if role::as_superuser(|| spi::execute(&suspend)) == 0 {
        return Vec::new();
    }
    let sql = "SELECT indexrelid::regclass FROM pg_index WHERE indrelid = $1::oid AND indisvalid AND NOT indisready";
    spi::query(sql, &[&table])
}
