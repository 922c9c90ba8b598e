//! Inside the leading apply worker: looks at each row of a growing tree before apply does, and makes its leaf.
//!
//! A change to a row that has expired is kept from apply. If a leaf cannot be made, apply meets the row as it would without us.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use partrep_core::apply::expired::{self, Replacement};
use partrep_core::apply::{Field, Row};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Action, Oid};
use partrep_core::plan::Mapping;
use partrep_core::wire::apply_stream::{ApplyStream, Servers};
use rustc_hash::FxHashMap;

use super::growth::GrowingTree;
use super::retention;
use super::steps::DDL_LOCK_TIMEOUT;
use crate::catalog::Subscription;
use crate::pg::{OrRaise, apply, compat, lock, log, partition, process, watch, xact};
use crate::state::{TreeOptions, relations, store};

/// Then the locks that the transaction holds may be part of the problem.
const ATTEMPTS: u32 = 3;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Where the key of a growing tree is in the rows of one of the publisher's tables.
#[derive(Clone, Copy)]
struct KeyField {
    tree: usize,
    position: usize,
    in_identity: bool,
}

#[derive(Default)]
struct Placing {
    /// Each with the publisher's table that it stands for.
    trees: Vec<(GrowingTree, Option<Oid>)>,
    is_current: bool,
    fields: FxHashMap<Oid, Option<KeyField>>,
    /// The root, the value and whether that is binary, for each leaf that the local transaction has made.
    uncommitted: Vec<(Oid, Option<Vec<u8>>, bool)>,
    failed_at: FxHashMap<Oid, Instant>,
    /// The cutoff of each root of which a change has been kept from apply.
    left_out_below: FxHashMap<Oid, i64>,
}

thread_local! {
    static PLACING: RefCell<Placing> = RefCell::default();
}

/// For each frame, once `stream` has read it. Returns the frame that apply is to get in its place, if any.
#[inline]
pub fn place(
    subscription: &Subscription,
    stream: &ApplyStream,
    frame: &[u8],
    servers: &dyn Servers,
) -> Option<Vec<u8>> {
    PLACING.with_borrow_mut(|placing| {
        if ApplyStream::is_start(frame) {
            // `configure` may have committed while apply was waiting.
            lock::accept_invalidations();
            if !xact::is_running() {
                placing.uncommitted.clear();
            }
            placing.read_trees_if_changed(subscription);
            return None;
        }
        (!placing.trees.is_empty()).then(|| placing.place(subscription, stream, frame, servers))?
    })
}

/// In apply's transaction, or else in one of its own.
fn step<T>(body: impl FnOnce() -> T) -> Result<T> {
    xact::step(|| xact::querying(|| xact::writable(body)))
}

fn is_lock_in_the_way(error: &Error) -> bool {
    error.is(sqlstate::LOCK_NOT_AVAILABLE) || error.is(sqlstate::DEADLOCK_DETECTED)
}

impl Placing {
    #[inline]
    fn read_trees_if_changed(&mut self, subscription: &Subscription) {
        if watch::take_change() || !self.is_current {
            self.read_trees(subscription);
        }
    }

    fn read_trees(&mut self, subscription: &Subscription) {
        let read = || {
            let roots = if relations::is_installed() { TreeOptions::watch_growing() } else { Vec::new() };
            let remote = |root| store::of_local::<Mapping>(subscription.oid, root).map(|it| it.remote_oid);
            roots.into_iter().filter_map(|root| Some((GrowingTree::of(root)?, remote(root)))).collect()
        };
        let trees = step(read);
        (self.is_current, self.trees) = (trees.is_ok(), trees.unwrap_or_default());
        self.fields.clear();
        // A transaction that is still running may have lost changes that now count.
        let kept_from = |root| Some(self.trees.iter().find(|it| it.0.root == root)?.0.cutoff.as_ref()?.kept_from);
        if self.left_out_below.iter().any(|(&root, &earlier)| kept_from(root) < Some(earlier)) {
            log(&error!(NOT_IN_PREREQUISITE_STATE, "apply will restart, since the retention of a table has changed"));
            apply::leave(subscription.oid, || {});
        }
        if !self.trees.is_empty() {
            // A parallel worker would not notice a new leaf in the middle of its transaction.
            compat::forbid_parallel_apply();
        }
    }

    fn place(
        &mut self,
        subscription: &Subscription,
        stream: &ApplyStream,
        frame: &[u8],
        servers: &dyn Servers,
    ) -> Option<Vec<u8>> {
        let Some((table, row)) = stream.row(frame) else {
            if ApplyStream::is_relation(frame) {
                self.fields.clear();
            }
            return None;
        };
        self.read_trees_if_changed(subscription);
        let find = || {
            let relation = stream.relation(table, servers)?;
            let tree =
                self.trees.iter().position(|(tree, remote)| *remote == Some(table) || tree.name == relation.name)?;
            let position = relation.columns.iter().position(|it| it.name == self.trees[tree].0.column)?;
            Some(KeyField { tree, position, in_identity: relation.columns[position].in_identity })
        };
        let key = (*self.fields.entry(table).or_insert_with(find))?;
        // A transaction that may be prepared cannot be applied again once the retention is longer.
        let may_leave_out = stream.has_committed() || !stream.is_prepared() && !subscription.two_phase;
        let replaced = may_leave_out.then(|| self.without_expired(subscription, key, frame, &row)).flatten();
        let row = replaced.as_ref().map_or(Some(row), |frame| Some(stream.row(frame)?.1));
        row.inspect(|row| self.provide_all(subscription, key, row, stream.is_prepared()));
        replaced
    }

    fn without_expired(&mut self, own: &Subscription, key: KeyField, frame: &[u8], row: &Row) -> Option<Vec<u8>> {
        let tree = &self.trees[key.tree].0;
        let cutoff = tree.cutoff.as_ref().filter(|_| key.in_identity || row.action == Action::Insert)?;
        let by_type = |value| step(|| retention::has_expired(own, cutoff, value)).unwrap_or(false);
        let has_expired = |value| expired::has_expired(cutoff, value).unwrap_or_else(|| by_type(value));
        let keys = [Some(row.first), row.second].map(|fields| fields?.nth(key.position));
        match expired::replacement(frame, row, keys.map(|value| value.is_some_and(has_expired)))? {
            Replacement::Frame(frame) => {
                self.left_out_below.insert(tree.root, cutoff.kept_from);
                return Some(frame);
            }
            Replacement::Incomplete => step(|| retention::raise_doubt(own.oid, tree.root)).or_raise(),
        }
        None
    }

    fn provide_all(&mut self, subscription: &Subscription, key: KeyField, row: &Row, is_prepared: bool) {
        // The row that is looked for is routed too.
        let is_first_new = row.action != Action::Delete && row.second.is_none();
        for mut fields in (is_first_new || key.in_identity).then_some(row.first).into_iter().chain(row.second) {
            if let Some(value) = fields.nth(key.position).filter(|&it| !self.trees[key.tree].0.covered.has(it)) {
                self.provide(subscription, key.tree, value, is_prepared);
            }
        }
    }

    #[cold]
    fn provide(&mut self, subscription: &Subscription, tree: usize, value: Field, is_prepared: bool) {
        let (tree, in_transaction) = (&mut self.trees[tree].0, xact::is_running());
        let has_failed = self.failed_at.get(&tree.root).is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE);
        // Apply reports a value that cannot be read.
        if has_failed || step(|| tree.has_leaf(subscription, value)).unwrap_or_else(|error| !is_lock_in_the_way(&error))
        {
            return;
        }
        if in_transaction {
            crate::apply::close_tables();
            self.uncommitted.push((tree.root, value.bytes().map(<[u8]>::to_vec), matches!(value, Field::Binary(_))));
        }
        // What a prepared transaction has made is hidden from the next ones. And each new leaf holds several locks.
        let must_restart = in_transaction && (is_prepared || self.uncommitted.len() > lock::table_budget().div_ceil(4));
        let outcome = if must_restart { None } else { make(subscription, tree, value, in_transaction) };
        match outcome {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                log(&error.context(format!("could not make a partition of {}", tree.name)));
                self.failed_at.insert(tree.root, Instant::now());
            }
            None => self.restart(subscription, must_restart),
        }
    }

    /// Gives up the transaction, and makes its leaves each in a transaction of their own.
    fn restart(&self, subscription: &Subscription, is_planned: bool) -> ! {
        let cause = if is_planned { "in transactions of their own" } else { "while it holds no lock" };
        log(&error!(NOT_IN_PREREQUISITE_STATE, "apply will restart, so that it makes new partitions {cause}"));
        apply::leave(subscription.oid, || {
            for (root, bytes, is_binary) in &self.uncommitted {
                let value = bytes.as_deref().map_or(Field::Null, if *is_binary { Field::Binary } else { Field::Text });
                let tree = self.trees.iter().find(|it| it.0.root == *root);
                if let Some(Err(error)) = tree.and_then(|it| make(subscription, &it.0, value, false)) {
                    // Restarting for ever would hide it.
                    crate::pg::raise(error.context("could not make a partition"));
                }
            }
        })
    }
}

/// `None` if it has to be made outside the transaction.
fn make(subscription: &Subscription, tree: &GrowingTree, value: Field, in_transaction: bool) -> Option<Result<()>> {
    for attempt in 1.. {
        match step(|| tree.make_leaf(subscription, value)).flatten() {
            Err(error) if is_lock_in_the_way(&error) && attempt >= ATTEMPTS => {
                // The row has a place in any case, and moves when its leaf is made.
                if step(|| partition::has_default(tree.root)).unwrap_or(false) {
                    return Some(Err(error));
                } else if in_transaction {
                    break;
                }
            }
            Err(error) if is_lock_in_the_way(&error) => {}
            outcome => return Some(outcome),
        }
        process::pause(DDL_LOCK_TIMEOUT);
    }
    None
}
