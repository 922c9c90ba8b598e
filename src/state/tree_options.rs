//! What `configure` stores for one tree.

use partrep_core::model::{Oid, Table};
use partrep_core::plan::Cutoff;
use partrep_core::plan::OnRemove;
use partrep_core::plan::growth::Growth;
use partrep_core::plan::retention::Retention;
use serde::{Deserialize, Serialize};

use super::relations::own_relation;
use super::{NONE, store};
use crate::catalog::{Local, trees};
use crate::pg::{Purpose, lock, partition, watch};

/// Stored under no subscription, with the root's OID as its key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TreeOptions {
    root: Oid,
    pub template: Option<Oid>,
    /// `None` leaves it to the subscription.
    pub on_remove: Option<OnRemove>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<Growth>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

stored_as!(TreeOptions: "tree");

impl TreeOptions {
    pub fn of(root: Oid) -> Self {
        store::get(NONE, root).unwrap_or(Self { root, ..Self::default() })
    }

    pub fn cutoff(root: &Table) -> Option<Cutoff> {
        let kept_from = root.is_partitioned().then(|| Self::of(root.oid).retention)??.kept_from?;
        Cutoff::new(root, kept_from, partition::print(root.oid, kept_from))
    }

    pub fn retentions() -> Vec<(Oid, Retention)> {
        store::all::<Self>(NONE).into_iter().filter_map(|options| Some((options.root, options.retention?))).collect()
    }

    pub fn growing_roots() -> Vec<Oid> {
        store::all::<Self>(NONE)
            .into_iter()
            .filter(|options| options.growth.is_some())
            .map(|options| options.root)
            .collect()
    }

    /// The same, and `watch` then tells of a change to them or to any options.
    pub fn watch_growing() -> Vec<Oid> {
        let state = own_relation("stored_state");
        watch::tables(vec![state]);
        let roots = Self::growing_roots();
        watch::tables([&roots[..], &[state]].concat());
        roots
    }

    /// Also forgets the options of trees that have been dropped.
    pub fn change(root: Oid, change: impl FnOnce(&mut Self)) {
        lock::exclusive(Purpose::Trees, NONE);
        let roots: Vec<_> = store::all::<Self>(NONE).iter().map(|options| options.root).collect();
        let existing = trees::tables(&Local, &roots);
        for &dropped in roots.iter().filter(|&&root| existing.binary_search_by_key(&root, |table| table.oid).is_err()) {
            store::remove::<Self>(NONE, dropped);
        }
        let mut options = Self::of(root);
        change(&mut options);
        store::put(NONE, root, &options);
        watch::announce_change(own_relation("stored_state"));
    }
}
