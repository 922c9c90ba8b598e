//! Notices what would make a shadow wrong and is not in the stream: DDL, on either server.

use std::collections::BTreeSet;

use partrep_core::copy::shadow::{Unit, outdated};
use partrep_core::error::Error;
use partrep_core::model::{Oid, Table};

use super::job::Job;
use crate::catalog::subscription::Subscription;
use crate::catalog::{Local, Server, oid_array, oids, to_json, trees};
use crate::pg::error::raise;

/// Some tables, and what they were like.
struct Fingerprint {
    tables: String,
    publications: String,
    was: Vec<String>,
}

impl Fingerprint {
    fn take(server: &dyn Server, tables: impl IntoIterator<Item = Oid>, publications: &[String]) -> Self {
        let blank = Self { tables: oid_array(tables), publications: to_json(&publications), was: Vec::new() };
        Self { was: blank.now(server), ..blank }
    }

    fn now(&self, server: &dyn Server) -> Vec<String> {
        server.query(include_str!("sql/shape.sql"), &[&self.tables, &self.publications])
    }
}

fn tree(server: &dyn Server, top: Oid) -> BTreeSet<Oid> {
    oids(server, include_str!("sql/tree.sql"), &[&top]).into_iter().collect()
}

pub struct Shape {
    theirs: Fingerprint,
    ours: Fingerprint,
}

impl Shape {
    /// Raises if the local tables have changed since the unit was made.
    pub fn of(job: &Job, unit: &Unit) -> Self {
        let sources = unit.sources.iter().filter_map(|&oid| job.forest.table(oid));
        let theirs: BTreeSet<_> = sources.flat_map(|leaf| job.forest.lineage(leaf)).map(|table| table.oid).collect();
        let paired = || unit.leaves.iter().chain(&unit.lineage);
        let ours: Vec<_> = paired().map(|table| table.oid).collect();
        let shape = Self {
            theirs: Fingerprint::take(&job.reader, theirs, &job.subscription.own_publications()),
            ours: Fingerprint::take(&Local, ours.iter().copied(), &[]),
        };
        let mark = |table: &Table| {
            let is_registered = table.registration(job.subscription.oid).is_some();
            (table.oid, table.filenode, table.parent, table.attached_by, is_registered)
        };
        let then: BTreeSet<_> = paired().map(|table| mark(table)).collect();
        if then != trees::tables(&Local, &ours).iter().map(mark).collect() {
            raise(changed_here());
        }
        shape
    }

    pub fn require_same(&self, job: &Job, unit: &Unit) {
        if self.theirs.now(&job.gauge.publisher) != self.theirs.was {
            raise(outdated("It, or its publication, was truncated, altered or moved on the publisher."));
        }
        let has_other_siblings = |then: &BTreeSet<Oid>| *then != tree(&Local, unit.local_target.oid);
        if self.ours.now(&Local) != self.ours.was || unit.local_tree.as_deref().is_some_and(has_other_siblings) {
            raise(changed_here());
        }
        let earlier = job.subscription;
        let is_same =
            |now: Subscription| now.own_publications() == earlier.own_publications() && now.slot == earlier.slot;
        if !Subscription::with_oid(earlier.oid).is_some_and(is_same) {
            let message = format!("subscription \"{}\" has been changed", earlier.name);
            raise(error!(NOT_IN_PREREQUISITE_STATE, "{message}"));
        }
    }
}

fn changed_here() -> Error {
    outdated("It was truncated, altered or moved here.")
}

/// Rows of a leaf that was attached after the snapshot would look extra.
pub fn require_no_new_leaf(job: &Job, unit: &Unit) {
    let Some(target) = job.forest.table(unit.target).filter(|_| unit.takes_new_leaves) else { return };
    let then = job.forest.subtree(target).iter().map(|table| table.oid).collect();
    if !tree(&job.gauge.publisher, target.oid).is_subset(&then) {
        raise(outdated("It has a new partition on the publisher."));
    }
}
