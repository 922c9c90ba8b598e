//! The tables that fast apply has open, and those that it leaves to PostgreSQL.

use std::collections::BTreeMap;
use std::time::Duration;

use partrep_core::apply::{Places, Row, SlowPath, Trees};
use partrep_core::error::Result;
use partrep_core::follow::{BackOff, Moment};
use partrep_core::model::Oid;
use partrep_core::wire::apply_stream::INBOX_OID;
use rustc_hash::FxHashSet;

use crate::catalog::{Local, rows};
use crate::pg::batch::{Batch, Outcome};
use crate::pg::error::catch_before_exit;
use crate::pg::{Listener, lock, xact};
use crate::state::Note;

/// Reading the trees may take one part in this many of the time.
const READING_SHARE: u32 = 100;
/// A new slot sends no invalidation.
const LONGEST_TRUST: Duration = Duration::from_secs(1);

/// Tables are named by the publisher's OIDs.
pub struct Tables {
    subscription: Oid,
    batch: Option<Batch>,
    refused: FxHashSet<Oid>,
    /// What `subscription_state` has been told.
    reported: BTreeMap<Oid, SlowPath>,
    /// Those of the open tables whose transactions may be merged.
    mergeable: Vec<Oid>,
    trees: Trees,
    are_trees_outdated: bool,
    next_read: BackOff,
    trusted_until: BackOff,
    places: Places,
    invalidations: Listener,
    /// These two are of the local transaction, and of batches that have been closed.
    opened_leaves: usize,
    rewrites: usize,
    lock_budget: usize,
}

impl Tables {
    pub fn new(subscription: Oid) -> Self {
        Note::SlowTables.remove(subscription);
        Self {
            subscription,
            batch: None,
            refused: FxHashSet::default(),
            reported: BTreeMap::new(),
            mergeable: Vec::new(),
            trees: Trees::default(),
            are_trees_outdated: true,
            next_read: BackOff::default(),
            trusted_until: BackOff::default(),
            places: Places::default(),
            invalidations: Listener::start(),
            opened_leaves: 0,
            rewrites: 0,
            lock_budget: lock::table_budget(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.batch.is_some()
    }

    pub fn is_refused(&self, table: Oid) -> bool {
        table == INBOX_OID || self.refused.contains(&table)
    }

    pub fn forget(&mut self, table: Oid) {
        self.refused.remove(&table);
    }

    /// At the start of a local transaction.
    pub fn begin(&mut self) {
        (self.opened_leaves, self.rewrites) = (0, 0);
        if self.trusted_until.is_over() {
            self.are_trees_outdated = true;
            self.refused.clear();
        }
    }

    pub fn has_locks_left(&self) -> bool {
        self.opened_leaves + self.batch.as_ref().map_or(0, Batch::leaves) <= 2 * self.lock_budget
    }

    pub fn rewrites(&self) -> usize {
        self.rewrites + self.batch.as_ref().map_or(0, Batch::rewrites)
    }

    /// Afterwards PostgreSQL sees all that we have applied, and can run any statement on those tables.
    pub fn close(&mut self) {
        if let Some(batch) = self.batch.take() {
            (self.opened_leaves, self.rewrites) =
                (self.opened_leaves + batch.leaves(), self.rewrites + batch.rewrites());
            self.mergeable.clear();
            batch.close(&mut self.places);
        }
    }

    /// Returns whether the row has been applied.
    pub fn apply(&mut self, table: Oid, frame: &[u8]) -> bool {
        self.follow_invalidations();
        // PostgreSQL itself keeps no index locked.
        if self.batch.as_ref().is_some_and(|it| it.indexes() > 2 * self.lock_budget) {
            self.close();
        }
        let is_open = self.open(table);
        let outcome = match (&mut self.batch, Row::of(frame)) {
            (Some(batch), Some(row)) if is_open => batch.apply(table, row, &mut self.places),
            _ => {
                self.close();
                return false;
            }
        };
        if let Outcome::Refused(local, cause) = outcome {
            self.refuse(table, local, cause);
            self.close();
        }
        outcome == Outcome::Applied
    }

    pub fn can_merge(&mut self, tables: &[Oid]) -> Result<bool> {
        if !self.invalidations.has_news() && tables.iter().all(|table| self.mergeable.contains(table)) {
            return Ok(true);
        }
        catch_before_exit(|| {
            self.follow_invalidations();
            tables.iter().all(|&table| self.open(table) && self.mergeable.contains(&table))
        })
    }

    fn follow_invalidations(&mut self) {
        if let Some(invalidations) = self.invalidations.take() {
            self.are_trees_outdated |= invalidations.everything;
            self.close();
        }
    }

    /// Returns whether it is open now.
    fn open(&mut self, table: Oid) -> bool {
        if self.batch.as_ref().is_some_and(|it| it.has(table)) {
            return true;
        }
        if self.is_refused(table) {
            return false;
        }
        if self.are_trees_outdated && self.next_read.is_over() {
            self.read_trees();
        }
        let (trees, is_outdated, mut is_hidden) = (&self.trees, self.are_trees_outdated, false);
        let may_regroup = |root| {
            is_hidden = !is_outdated && !trees.is_published(root);
            trees.slow.get(&root).map_or(Ok(is_hidden), |&cause| Err(cause))
        };
        match self.batch.get_or_insert_with(Batch::new).open(table, may_regroup) {
            Ok(()) => self.mergeable.extend(is_hidden.then_some(table)),
            Err((local, cause)) => self.refuse(table, local, cause),
        }
        !self.is_refused(table)
    }

    fn read_trees(&mut self) {
        let started = Moment::now();
        self.trees = xact::querying(|| rows(&Local, include_str!("trees.sql"), &[]).pop().unwrap_or_default());
        self.are_trees_outdated = false;
        self.next_read = BackOff::after(started, READING_SHARE, Duration::ZERO);
        self.trusted_until = BackOff::after(started, READING_SHARE, LONGEST_TRUST);
    }

    fn refuse(&mut self, table: Oid, local: Oid, cause: SlowPath) {
        self.refused.insert(table);
        if cause != SlowPath::NotReady && self.reported.insert(local, cause) != Some(cause) {
            let _ = Note::SlowTables.write(self.subscription, &self.reported);
        }
    }
}
