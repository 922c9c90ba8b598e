//! How far a `subscribe` has come.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use partrep_core::copy::load::Piece;
use partrep_core::model::{Name, Oid};
use serde::Deserialize;

use super::job::{self, Job};
use crate::catalog::{Local, rows};
use crate::pg::error::notice;
use crate::pg::{cache, role};

const NOTICE_EVERY: Duration = Duration::from_secs(10);

/// One of the publisher's.
pub struct Leaf {
    pub name: Name,
    /// The local table that its rows go to.
    pub into: Oid,
    pub state: &'static str,
    pub bytes: u64,
    pub copy: Option<Running>,
}

/// A process at work on a local table.
#[derive(Clone, Copy, Deserialize)]
pub struct Running {
    pub pid: i32,
    table: Oid,
    /// `None` while it builds an index.
    pub rows: Option<i64>,
}

pub const DONE: &str = "done";

/// The largest first.
pub fn leaves(subscription: Oid) -> Vec<Leaf> {
    let Some(job) = Job::of(subscription) else { return Vec::new() };
    let queued = job::queued(subscription);
    let mut running: HashMap<Oid, Vec<Running>> = HashMap::new();
    for copy in role::as_superuser(|| rows::<Running>(&Local, include_str!("sql/running.sql"), &[])) {
        running.entry(copy.table).or_default().push(copy);
    }
    // Leaves that go into one table are taken in this order, so the first of them are being copied.
    let pieces = job.batches.into_iter().flat_map(|batch| batch.pieces);
    let leaf = |piece: Piece| {
        let is_queued = queued.contains(&piece.leaf);
        let copy = running.get_mut(&piece.into).filter(|_| is_queued).and_then(Vec::pop);
        let state = match (is_queued, copy) {
            (false, _) => DONE,
            (true, Some(Running { rows: None, .. })) => "indexing",
            (true, Some(_)) => "copying",
            (true, None) => "pending",
        };
        Leaf { name: piece.name, into: piece.into, state, bytes: piece.bytes, copy }
    };
    pieces.map(leaf).collect()
}

pub struct Notices {
    subscription: Oid,
    last: Instant,
}

impl Notices {
    pub fn new(subscription: Oid) -> Self {
        Self { subscription, last: Instant::now() }
    }

    pub fn give_if_due(&mut self) {
        if self.last.elapsed() < NOTICE_EVERY {
            return;
        }
        self.last = Instant::now();
        let leaves = leaves(self.subscription);
        let sum = |only_done: bool| {
            let sizes: Vec<_> =
                leaves.iter().filter(|leaf| !only_done || leaf.state == DONE).map(|leaf| leaf.bytes).collect();
            (sizes.len(), cache::pretty_size(sizes.iter().sum::<u64>() as i64).unwrap_or_default())
        };
        let ((done, done_size), (all, size)) = (sum(true), sum(false));
        notice(&error!(SUCCESSFUL_COMPLETION, "copied {done} of {all} tables, {done_size} of {size}"));
    }
}
