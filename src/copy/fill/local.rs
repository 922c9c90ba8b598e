//! The local tables of a group: locking out apply and other writers, and reading, updating and deleting rows.

use std::time::{Duration, Instant};

use partrep_core::copy::{DeletedKeys, LeafGroup, Resources, RowVersion, WrongRow, WrongRows};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Oid, Table};

use crate::catalog::Subscription;
use crate::copy::access::{as_owner, as_replica, has_expired};
use crate::pg::{
    Deleted, Encoding, Excluding, Snapshot, TemporaryFile, allow_cancel, lock, process, raise, rows, settings, spi,
    xact,
};
use crate::state::history;

/// Apply queues behind a lock that we wait for. It may also hold that lock itself, through a prepared transaction,
/// where the deadlock detector would not see it. So one attempt is short.
pub const TABLE_LOCK_TIMEOUT: Duration = Duration::from_millis(50);
/// How long attempts on one group may fail before that is an error.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
/// How long a round of writes goes on once it has the lock. The last rows and the commit come on top.
pub const ROUND_TIME: Duration = Duration::from_millis(60);
/// With more leaves than this, only the table that apply goes through is locked.
const MAX_LEAF_LOCKS: usize = 32;

pub fn resources() -> Resources {
    Resources { memory: rows::maintenance_memory(), create_file: TemporaryFile::create, allow_cancel }
}

fn tables_to_lock(group: &LeafGroup) -> Vec<Oid> {
    match group.leaves.len() {
        ..=MAX_LEAF_LOCKS => group.leaves.iter().map(|leaf| leaf.oid).collect(),
        _ => vec![group.local_target.oid],
    }
}

/// Keeps writers out until `unlock` or the commit. Returns `None` if one is in the way.
pub fn try_lock(group: &LeafGroup) -> Option<()> {
    let deadline = Instant::now() + TABLE_LOCK_TIMEOUT;
    let lock_each = || {
        for table in tables_to_lock(group) {
            let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
            settings::with_lock_timeout(left, || lock::table(table, Excluding::Writers));
        }
    };
    // Autovacuum gives way when the deadlock detector runs.
    xact::subtransaction(|| settings::with(&[("deadlock_timeout", "20ms")], lock_each)).ok()
}

pub fn unlock(group: &LeafGroup) {
    tables_to_lock(group).into_iter().for_each(|table| lock::unlock_table(table, Excluding::Writers));
}

pub fn has_lock_waiters(group: &LeafGroup) -> bool {
    tables_to_lock(group).into_iter().any(|table| lock::is_awaited(table, Excluding::Writers))
}

/// Repeats an attempt that gives `None` when it could not get the lock.
pub fn retry<T>(group: &LeafGroup, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + GIVE_UP_AFTER;
    loop {
        match attempt()? {
            Some(value) => return Ok(value),
            None if Instant::now() > deadline => return Err(gave_up(group)),
            None => process::pause(TABLE_LOCK_TIMEOUT),
        }
    }
}

pub fn gave_up(group: &LeafGroup) -> Error {
    error!(OBJECT_IN_USE, "could not hold apply at a known position on table {}", group.local.name)
        .detail("A long or prepared transaction may be writing to it.")
        .hint("Look for its locks in pg_locks, and try again when it has ended.")
}

pub fn scan(subscription: &Subscription, group: &LeafGroup, at: &Snapshot, mut each: impl FnMut(&[u8], RowVersion)) {
    let mut each = |line: &[u8], version| {
        if !has_expired(subscription, &group.cutoff, line) {
            each(line, version);
        }
    };
    for leaf in &group.leaves {
        as_owner(subscription, &leaf.owner, || at.scan(leaf.oid, &group.columns, &mut each));
    }
}

pub fn write<T>(subscription: &Subscription, table: &Table, body: impl FnOnce() -> T) -> T {
    // A deferred trigger could not run at the commit, where we are no longer the owner.
    spi::execute("SET CONSTRAINTS ALL IMMEDIATE");
    settings::with_lock_timeout(TABLE_LOCK_TIMEOUT, || {
        as_replica(subscription, || as_owner(subscription, &table.owner, body))
    })
}

/// Returns `None` if it got no lock. `change` runs as the leaf's owner.
fn round(
    own: &Subscription,
    group: &LeafGroup,
    rest: &mut WrongRows,
    mut change: impl FnMut(&Table, &[WrongRow]),
) -> Option<()> {
    try_lock(group)?;
    let deadline = Instant::now() + ROUND_TIME;
    while !rest.is_empty() && Instant::now() < deadline {
        let batch = rest.take_batch();
        if let Some(leaf) = group.leaves.iter().find(|leaf| leaf.oid == batch[0].0.table) {
            write(own, leaf, || change(leaf, &batch));
        }
    }
    Some(())
}

/// The keys go to `history` in the same transaction.
pub fn delete_round(
    own: &Subscription,
    group: &LeafGroup,
    rest: &mut WrongRows,
    keys: &mut DeletedKeys,
) -> Option<Deleted> {
    let (mut deleted, key) = (Deleted::default(), group.key_columns());
    round(own, group, rest, |leaf, batch| {
        let versions = Vec::from_iter(batch.iter().map(|&(version, _)| version));
        rows::delete(leaf.oid, &versions, &key, keys.room(), &mut deleted);
    })?;
    if !deleted.keys.is_empty() {
        let encoding = Encoding::of_database();
        let text = keys.note(&key, &deleted.keys, |value| encoding.decode(value).0.into_owned());
        history::add_deleted_keys(own, &group.local.name, text);
    }
    Some(deleted)
}

#[derive(Default)]
pub struct Updated {
    pub rows: u64,
    /// Whether some had been updated or deleted since their places were noted.
    pub were_changed: bool,
}

/// A row that breaks a constraint is added to `refused`.
pub fn update_round(
    own: &Subscription,
    group: &LeafGroup,
    rest: &mut WrongRows,
    refused: &mut WrongRows,
) -> Option<Updated> {
    let mut updated = Updated::default();
    let mut update = |leaf: &Table, rows: &[WrongRow]| {
        let run = |statement: String| xact::subtransaction(|| spi::execute(&statement));
        let result = match run(group.update_statement(&leaf.name, rows)) {
            // No UPDATE may set an identity column.
            Err(error) if error.is(sqlstate::GENERATED_ALWAYS) => run(group.replace_statement(rows)),
            result => result,
        };
        match result {
            Ok(count) => {
                updated.rows += count;
                updated.were_changed |= count < rows.len() as u64;
                true
            }
            Err(error) if error.sqlstate.starts_with(sqlstate::INTEGRITY_CLASS) => false,
            Err(error) => raise(error),
        }
    };
    round(own, group, rest, |leaf, batch| {
        if !update(leaf, batch) {
            let failed = batch.chunks(1).filter(|row| !update(leaf, row)).flatten();
            failed.for_each(|(version, line)| refused.push(*version, line));
        }
    })?;
    Some(updated)
}

/// Repairs the rows that `update_round` could not, all in one statement. If that fails too, they stay as they are.
pub fn replace(own: &Subscription, group: &LeafGroup, refused: &mut WrongRows) -> Option<Updated> {
    // The server needs many times a statement's size to run it.
    if refused.bytes() > resources().memory as u64 / 16 {
        let error = error!(
            PROGRAM_LIMIT_EXCEEDED,
            "too many rows of table {} break a constraint when updated", group.local.name
        );
        let error = error.detail("Rows that exchange unique values have to be repaired all at once.");
        raise(error.hint("Raise \"maintenance_work_mem\", or drop the constraint until the table is repaired."));
    }
    try_lock(group)?;
    let all = Vec::from_iter(std::iter::from_fn(|| (!refused.is_empty()).then(|| refused.take_batch())).flatten());
    let rows = write(own, &group.local, || spi::execute(&group.replace_statement(&all)));
    Some(Updated { rows, were_changed: rows < all.len() as u64 })
}
