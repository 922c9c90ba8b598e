//! How far the copy of a table has come, in a fill and in `subscribe`.

use serde::{Deserialize, Serialize};

use crate::checks::diagnose::Filling;
use crate::model::Oid;

/// The first four belong to a fill or a `resync`, and the rest to `subscribe`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Waiting,
    Comparing,
    Deleting,
    Inserting,
    Pending,
    Copying,
    Indexing,
    Done,
}

/// The process that is repairing a subscription stores one, as the kind "fill progress".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// A local table. A partitioned one stands for its leaves.
    pub table: Oid,
    pub pid: Option<i32>,
    pub phase: Phase,
    pub rows_copied: Option<u64>,
}

impl Progress {
    /// For a table that no process is working on.
    pub fn idle(table: Oid, phase: Phase) -> Self {
        Self { table, pid: None, phase, rows_copied: None }
    }

    /// What `subscription_state` shows.
    pub fn describe(&self, is_followed: bool) -> Filling {
        let detail = match self.phase {
            Phase::Waiting if !is_followed => "It may lack rows, and waits for a call of partrep.resync().",
            Phase::Waiting => "It is waiting to be filled.",
            Phase::Comparing => "It is comparing with the publisher.",
            Phase::Deleting => "It is correcting wrong rows.",
            Phase::Inserting => "It is inserting missing rows.",
            phase => &format!("partrep.subscribe() is loading it: {phase}."),
        };
        Filling { worker: self.pid, rows_copied: self.rows_copied.map(u64::cast_signed), detail: detail.to_owned() }
    }
}
