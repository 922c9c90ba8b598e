//! Applies rows as the apply worker does, but keeps the executor's state from one row to the next.
//!
//! Nothing here has a destructor that calls the server. After an error the process ends, and the abort releases it all.

mod columns;
mod leaf;
mod lookup;
mod target;
mod values;

use partrep_core::apply::{Places, Row, SlowPath};
use partrep_core::model::Oid;
use pgrx::pg_sys;
use rustc_hash::FxHashMap;

use self::leaf::Shared;
pub use self::target::Outcome;
use self::target::Target;
use super::memory;
use super::sys::server;

const MOST_BUFFERED_ROWS: usize = 10_000;
const MOST_BUFFERED_BYTES: usize = 2 << 20;

thread_local! {
    /// Its first block holds all buffered rows, and is kept. Each new one would be paged in anew.
    static ROWS_CONTEXT: pg_sys::MemoryContext = {
        let (name, size) = (c"pg_partrep buffered rows", 2 * MOST_BUFFERED_BYTES as u32);
        // SAFETY: the top context is always live.
        unsafe { memory::create(pg_sys::TopMemoryContext, name, size) }
    };
}

/// It must be closed before its transaction ends, and before PostgreSQL runs a trigger or a statement.
pub struct Batch {
    context: pg_sys::MemoryContext,
    /// By the publisher's OID.
    targets: FxHashMap<Oid, Target>,
    shared: Shared,
}

/// Whether PostgreSQL has started a local transaction, and no transaction is to be skipped.
#[inline]
pub fn may_apply() -> bool {
    // SAFETY: an apply worker has a subscription. The function only reads a global.
    unsafe { server::IsTransactionState() && (*server::MySubscription).skiplsn == 0 }
}

/// A merged transaction would have one commit time, and an error in it would disable the subscription too early.
pub fn may_merge() -> bool {
    // SAFETY: as above.
    unsafe { !pg_sys::track_commit_timestamp && !(*server::MySubscription).disableonerr }
}

/// A setting would cost too much for each row.
#[inline]
pub fn with_lock_timeout<T>(milliseconds: i32, body: impl FnOnce() -> T) -> T {
    // SAFETY: the global is this process's own, and is read when a wait begins.
    let _restore = unsafe {
        scopeguard::guard((&raw mut pg_sys::LockTimeout).replace(milliseconds), |outer| pg_sys::LockTimeout = outer)
    };
    body()
}

/// In place of a commit that PostgreSQL has not been given.
pub fn end_remote_transaction() {
    // SAFETY: the global is this process's own.
    unsafe { pg_sys::in_remote_transaction = false }
}

impl Batch {
    /// For an apply worker, once `may_apply` holds.
    pub fn new() -> Self {
        // SAFETY: a transaction is running. The snapshot is for TOAST and expressions, and `close` pops it.
        unsafe {
            let size = pg_sys::ALLOCSET_DEFAULT_INITSIZE;
            let context = memory::create(pg_sys::TopTransactionContext, c"pg_partrep batch", size);

            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let shared = Shared { rows_context: ROWS_CONTEXT.with(|it| *it), ..Shared::default() };
            Self { context, targets: FxHashMap::default(), shared }
        }
    }

    pub fn has(&self, table: Oid) -> bool {
        self.targets.contains_key(&table)
    }

    pub fn leaves(&self) -> usize {
        self.shared.leaves
    }

    pub fn indexes(&self) -> usize {
        self.shared.indexes
    }

    /// The updates of rows that this transaction has written.
    pub fn rewrites(&self) -> usize {
        self.shared.rewrites
    }

    /// `may_regroup` says of a local root whether its inserts may be put off. The error has the local table.
    pub fn open(
        &mut self,
        table: Oid,
        may_regroup: impl FnOnce(Oid) -> Result<bool, SlowPath>,
    ) -> Result<(), (Oid, SlowPath)> {
        // SAFETY: the context lasts until `close`, which closes the target.
        let target = unsafe { memory::within(self.context, || Target::open(table, may_regroup)) }?;
        self.targets.insert(table, target);
        Ok(())
    }

    /// For a table that is open.
    pub fn apply(&mut self, table: Oid, row: Row, places: &mut Places) -> Outcome {
        let target = self.targets.get_mut(&table).expect("an open table");
        // SAFETY: the target is open.
        let outcome = unsafe { target.apply(row, &mut self.shared, places) };
        let Shared { buffered_rows, buffered_bytes, .. } = self.shared;
        if outcome != Outcome::Applied || buffered_rows >= MOST_BUFFERED_ROWS || buffered_bytes >= MOST_BUFFERED_BYTES {
            self.flush(places);
        }
        outcome
    }

    fn flush(&mut self, places: &mut Places) {
        // SAFETY: the targets are open, and no slot holds a buffered row afterwards.
        unsafe {
            if self.shared.buffered_rows > 0 {
                self.targets.values_mut().for_each(|target| target.flush(places));
                pg_sys::MemoryContextReset(self.shared.rows_context);
            }
            pg_sys::CommandCounterIncrement();
        }
        (self.shared.buffered_rows, self.shared.buffered_bytes) = (0, 0);
    }

    pub fn close(mut self, places: &mut Places) {
        self.flush(places);
        // SAFETY: each is closed once, and nothing uses the context afterwards.
        unsafe {
            self.targets.into_values().for_each(|target| target.close());
            pg_sys::PopActiveSnapshot();
            pg_sys::MemoryContextDelete(self.context);
        }
    }
}
