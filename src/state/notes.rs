//! What processes tell each other where no table will do: a worker that fails can write none, and the launcher is in no
//! database. These are files in the directory that PostgreSQL keeps for such data and leaves out of backups.

use std::fs;

use partrep_core::model::Oid;
use serde::Serialize;
use serde::de::DeserializeOwned;

const DIRECTORY: &str = "pg_stat_tmp";

/// There is at most one of each for a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Note {
    /// The last `Failure` of each kind of PostgreSQL's workers.
    ApplyFailure,
    ParallelApplyFailure,
    TableSyncFailure,
    /// The roots that apply is to lock before its first step, after a restart.
    LockFirst,
    /// The subscription may need a worker.
    WorkerWanted,
    /// Its worker is to make room for another.
    AskedToLeave,
    /// What that worker knew, for its next turn.
    Handover,
    /// When a fill or a `resync` last found no slot.
    SlotWanted,
    /// Apply has changed tables, and may have left the worker something to do.
    ChangedByApply,
    /// The position up to which fast apply leaves transactions to PostgreSQL, after an error.
    SlowUntil,
    /// The local tables that fast apply leaves to PostgreSQL, each with the cause.
    SlowTables,
    /// The inserts, updates and deletes that apply has made in each local table.
    AppliedRows,
}

impl Note {
    fn path(self, subscription: Oid) -> String {
        format!("{DIRECTORY}/pg_partrep_{subscription}_{self:?}")
    }

    pub fn write(self, subscription: Oid, value: &impl Serialize) -> std::io::Result<()> {
        let draft = format!("{}.{}", self.path(subscription), std::process::id());
        let written =
            fs::write(&draft, serde_json::to_vec(value)?).and_then(|()| fs::rename(&draft, self.path(subscription)));
        written.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub fn read<T: DeserializeOwned>(self, subscription: Oid) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(subscription)).ok()?).ok()
    }

    /// For a note that several processes add to. They take turns by a lock on the directory.
    pub fn update<T: Serialize + DeserializeOwned + Default>(
        self,
        subscription: Oid,
        change: impl FnOnce(&mut T),
    ) -> std::io::Result<()> {
        let directory = fs::File::open(DIRECTORY)?;
        directory.lock()?;
        let mut value = self.read(subscription).unwrap_or_default();
        change(&mut value);
        self.write(subscription, &value)
    }

    pub fn exists(self, subscription: Oid) -> bool {
        fs::exists(self.path(subscription)).unwrap_or(false)
    }

    pub fn remove(self, subscription: Oid) {
        let _ = fs::remove_file(self.path(subscription));
    }
}

/// Removes the notes of every other subscription.
pub fn keep_only(is_kept: impl Fn(Oid) -> bool) {
    for file in fs::read_dir(DIRECTORY).into_iter().flatten().flatten() {
        let name = file.file_name();
        let subscription =
            name.to_str().and_then(|name| name.strip_prefix("pg_partrep_")?.split_once('_')?.0.parse().ok());
        if subscription.is_some_and(|subscription| !is_kept(subscription)) {
            let _ = fs::remove_file(file.path());
        }
    }
}
