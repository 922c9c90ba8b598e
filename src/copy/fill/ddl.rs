//! Notices DDL on either server. It would make a shadow wrong, and the stream does not show it.

use std::collections::BTreeSet;

use itertools::Itertools;
use partrep_core::copy::{LeafGroup, outdated};
use partrep_core::model::{Oid, Table};

use super::job::ShadowJob;
use crate::catalog::{Local, Server, Subscription, to_json, trees};
use crate::pg::raise;
use crate::state::TreeOptions;

const CHANGED_HERE: &str = "It was truncated, altered or moved here.";

/// Fingerprints of a group's tables and their ancestors, taken when its task began.
pub struct DdlCheck {
    remote_tables: Vec<Oid>,
    remote: Vec<String>,
    local: Vec<String>,
}

impl DdlCheck {
    /// Raises if the local tables have changed since the group was formed.
    pub fn new(job: &ShadowJob, group: &LeafGroup) -> Self {
        let sources = group.sources.iter().filter_map(|&oid| job.forest.table(oid));
        let remote_tables =
            sources.flat_map(|leaf| job.forest.lineage(leaf)).map(|table| table.oid).unique().collect_vec();
        let remote = fingerprint(&job.reader, &remote_tables, &job.subscription.own_publications());
        let local = fingerprint(&Local, &local_tables(group), &[]);
        let identity = |table: &Table| {
            let is_registered = table.registration(job.subscription.oid).is_some();
            (table.oid, table.filenode, table.parent, table.attached_by, is_registered)
        };
        let then: BTreeSet<_> = group.leaves.iter().chain(&group.lineage).map(|table| identity(table)).collect();
        if then != trees::tables(&Local, &local_tables(group)).iter().map(identity).collect() {
            raise(outdated(CHANGED_HERE));
        }
        Self { remote_tables, remote, local }
    }

    pub fn require_unchanged(&self, job: &ShadowJob, group: &LeafGroup) {
        let (earlier, publications) = (job.subscription, job.subscription.own_publications());
        if fingerprint(&job.apply.publisher, &self.remote_tables, &publications) != self.remote {
            raise(outdated("It, or its publication, was truncated, altered or moved on the publisher."));
        }
        let is_other_tree = |then: &BTreeSet<Oid>| *then != trees::attached_tree(&Local, group.local_target.oid);
        if fingerprint(&Local, &local_tables(group), &[]) != self.local
            || group.local_tree.as_deref().is_some_and(is_other_tree)
        {
            raise(outdated(CHANGED_HERE));
        }
        if group.cutoff.as_ref().map(|(_, it)| it)
            != TreeOptions::cutoff(&group.local_target).filter(|it| group.columns.contains(&it.column)).as_ref()
        {
            raise(outdated("Other rows of it have expired."));
        }
        let is_same = |now: Subscription| now.own_publications() == publications && now.slot == earlier.slot;
        if !Subscription::with_oid(earlier.oid).is_some_and(is_same) {
            raise(error!(NOT_IN_PREREQUISITE_STATE, "subscription \"{}\" has been changed", earlier.name));
        }
    }
}

/// The rows of a leaf that the publisher attached after the snapshot would look extra.
pub fn require_no_new_leaf(job: &ShadowJob, group: &LeafGroup) {
    let Some(target) = job.forest.table(group.target).filter(|_| group.takes_new_leaves) else { return };
    let then = job.forest.subtree(target).iter().map(|table| table.oid).collect();
    if !trees::attached_tree(&job.apply.publisher, target.oid).is_subset(&then) {
        raise(outdated("It has a new partition on the publisher."));
    }
}

fn local_tables(group: &LeafGroup) -> Vec<Oid> {
    group.leaves.iter().chain(&group.lineage).map(|table| table.oid).unique().collect()
}

fn fingerprint(server: &dyn Server, tables: &[Oid], publications: &[String]) -> Vec<String> {
    server.query(include_str!("sql/fingerprint.sql"), &[&tables, &to_json(&publications)])
}
