//! Where each local leaf stands in a subscription.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;

use super::{Activity, SubscriberPools};
use crate::apply::SlowPath;
use crate::model::{Forest, Kind, Oid, Table};
use crate::plan::Severity;

/// A row of `pg_subscription_rel`, with its sync worker.
#[derive(Debug, Clone, Deserialize)]
pub struct Registered {
    pub table: Oid,
    pub state: char,
    pub lsn: Option<String>,
    pub worker: Option<i32>,
    pub rows_copied: Option<i64>,
}

/// Our own work on a table's rows.
#[derive(Debug, Clone)]
pub struct Filling {
    pub worker: Option<i32>,
    pub rows_copied: Option<i64>,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum LeafState {
    Unregistered,
    Waiting,
    Copying,
    Copied,
    Synchronized,
    Filling,
    Ready,
}

#[derive(Debug)]
pub struct LeafRow<'a> {
    pub table: Oid,
    pub registered: Option<&'a Registered>,
    pub state: LeafState,
    pub receives_changes: bool,
    pub worker: Option<i32>,
    pub rows_copied: Option<i64>,
    pub detail: Option<String>,
    /// Inserts, updates and deletes.
    pub written: Option<[i64; 3]>,
    pub slow_path: Option<SlowPath>,
}

pub struct Situation<'a> {
    /// The local trees that the subscription has to do with.
    pub trees: &'a Forest,
    pub registered: HashMap<Oid, Registered>,
    /// By local table. A partitioned one stands for its leaves.
    pub filling: HashMap<Oid, Filling>,
    /// `None` where apply is not watched.
    pub written: Option<HashMap<Oid, [i64; 3]>>,
    /// By the local table that rows are sent to.
    pub slow_paths: HashMap<Oid, SlowPath>,
    pub activity: &'a Activity,
    pub pools: &'a SubscriberPools,
}

impl Situation<'_> {
    /// By name.
    pub fn rows(&self) -> impl Iterator<Item = LeafRow<'_>> {
        let leaves = self.trees.tables.iter().filter(|table| !table.is_partitioned());
        leaves.sorted_by_key(|table| &table.name).filter_map(|leaf| self.row(leaf))
    }

    /// `None` for a leaf that is another subscription's.
    fn row(&self, leaf: &Table) -> Option<LeafRow<'_>> {
        let registered = self.trees.lineage(leaf).find_map(|table| self.registered.get(&table.oid));
        let filling = self.trees.lineage(leaf).find_map(|table| self.filling.get(&table.oid));
        if registered.is_none() && self.trees.lineage(leaf).any(|table| !table.registrations.is_empty()) {
            return None;
        }
        let state = match registered.map(|registered| registered.state) {
            Some('r') | None if filling.is_some() => LeafState::Filling,
            None => LeafState::Unregistered,
            Some('i') => LeafState::Waiting,
            Some('d') => LeafState::Copying,
            Some('f') => LeafState::Copied,
            Some('s') => LeafState::Synchronized,
            Some(_) => LeafState::Ready,
        };
        let (worker, rows_copied) = registered.map_or((None, None), |it| (it.worker, it.rows_copied));
        let (worker, rows_copied, detail) = match filling.filter(|_| state == LeafState::Filling) {
            Some(filling) => (filling.worker, filling.rows_copied, Some(filling.detail.clone())),
            None => (worker, rows_copied, self.detail(leaf, registered, state)),
        };
        let receives_changes = leaf.kind == Kind::Plain && registered.is_some_and(|it| matches!(it.state, 'r' | 's'));
        let written = self.written.as_ref().map(|all| all.get(&leaf.oid).copied().unwrap_or_default());
        let slow_path = registered.and_then(|it| self.slow_paths.get(&it.table)).copied();
        Some(LeafRow {
            table: leaf.oid,
            registered,
            state,
            receives_changes,
            worker,
            rows_copied,
            detail,
            written,
            slow_path,
        })
    }

    fn detail(&self, leaf: &Table, registered: Option<&Registered>, state: LeafState) -> Option<String> {
        let Some(registered) = registered else {
            return Some("The subscription does not know this table, and skips any change that is sent for it.".into());
        };
        let (activity, has_worker) = (self.activity, registered.worker.is_some());
        let text = match state {
            _ if leaf.kind == Kind::Foreign => "Apply cannot write to a foreign table.",
            _ if !activity.enabled => "The subscription is disabled.",
            LeafState::Copying if has_worker && registered.table != leaf.oid => {
                "It is copied with the table that it is registered as, whose rows are all counted."
            }
            LeafState::Copied if has_worker => "Its worker is applying the changes made during the copy.",
            _ if has_worker => return None,
            _ if activity.is_failing() => "Apply keeps failing. See partrep.diagnose() and the server log.",
            LeafState::Waiting | LeafState::Copying | LeafState::Copied => return Some(self.why_no_worker()),
            _ if activity.apply.pid.is_none() => "No apply worker is running.",
            LeafState::Synchronized => "Apply takes over once it has passed sync_lsn.",
            _ => return None,
        };
        Some(text.to_owned())
    }

    fn why_no_worker(&self) -> String {
        let (activity, limit) = (self.activity, self.pools.max_sync_workers_per_subscription);
        match self.pools.check(true).into_iter().find(|finding| finding.severity == Severity::Error) {
            Some(finding) => finding.consequence,
            None if activity.sync_workers >= limit => {
                format!("It waits for other tables, since max_sync_workers_per_subscription is {limit}.")
            }
            None if activity.sync_errors > 0 => {
                "A copy has failed and will be tried again. See partrep.diagnose() and the server log.".to_owned()
            }
            None if activity.apply.pid.is_none() => "No apply worker is running to start its copy.".to_owned(),
            None => "Its sync worker has yet to start.".to_owned(),
        }
    }
}
