//! Moves a tree's cutoff as time passes, and removes the leaves below it.

use std::collections::BTreeSet;

use partrep_core::apply::{Field, expired};
use partrep_core::error::{Result, sqlstate};
use partrep_core::follow::{Barrier, Memberships, Position};
use partrep_core::model::{Oid, Table};
use partrep_core::plan::Cutoff;
use partrep_core::plan::retention::{self, Retention};
use partrep_core::plan::{Cause, OnRemove, Overlay};
use serde::{Deserialize, Serialize};

use super::growth::{self, GrowingTree};
use super::steps::{self, DDL_LOCK_TIMEOUT};
use crate::catalog::{Local, LocalTables, Subscription, trees};
use crate::pg::{Excluding, OrRaise, Purpose, apply, lock, partition, settings, step};
use crate::state::{Following, Mappings, NONE, TreeOptions, doubts, store};

/// So that a long backlog of old leaves does not keep the worker from its other work.
const LEAVES_PER_ROUND: usize = 50;

pub fn has_expired(subscription: &Subscription, cutoff: &Cutoff, key: Field) -> bool {
    let located = || growth::locate(subscription, cutoff.root, &cutoff.owner, key).place;
    expired::has_expired(cutoff, key).unwrap_or_else(|| located().is_some_and(|(value, _)| value < cutoff.kept_from))
}

/// For `configure`. Rows that count again are filled.
pub fn set(root: &Table, interval: Option<String>) {
    let earlier = TreeOptions::of(root.oid).retention.and_then(|it| it.kept_from);
    let due = interval.as_ref().and_then(|interval| GrowingTree::of(root.oid)?.start_of_leaf_ago(interval));
    let kept_from = earlier.min(due);
    TreeOptions::change(root.oid, |options| {
        options.retention = interval.map(|interval| Retention { interval, kept_from })
    });
    if kept_from != earlier {
        root.registrations.iter().for_each(|it| raise_doubt(it.subscription, root.oid));
    }
}

/// For a tree that lacks rows which had expired.
pub fn raise_doubt(subscription: Oid, root: Oid) {
    let seen: Memberships = store::get(subscription, NONE).unwrap_or_default();
    match doubts::about_local(subscription, root, &doubts::by_local_table(seen.tables()), Cause::NoLongerExpired) {
        Some(doubt) => doubts::raise(subscription, [doubt]),
        None => doubts::doubt_all(subscription),
    }
}

/// Returns the trees whose old leaves may be removed.
pub fn advance(subscription: &Subscription) -> Vec<(Oid, OnRemove)> {
    let advance = |(root, retention): (Oid, Retention)| {
        let table = subscription.is_registered(root).then(|| trees::tables(&Local, &[root]).pop())??;
        let on_remove = on_remove(subscription, &table);
        (on_remove != OnRemove::Keep).then_some(())?;
        let due = GrowingTree::of(root)?.start_of_leaf_ago(&retention.interval);
        if due > retention.kept_from {
            TreeOptions::change(root, |options| {
                options.retention.iter_mut().filter(|it| **it == retention).for_each(|it| it.kept_from = due);
            });
        }
        Some((root, on_remove))
    };
    // Without us in apply, a late change would stop it.
    TreeOptions::retentions().into_iter().filter(|_| apply::is_preloaded()).filter_map(advance).collect()
}

/// A subscription that is not followed needs every leaf. One that `subscribe` is making is about to be followed.
fn on_remove(own: &Subscription, root: &Table) -> OnRemove {
    let of = |subscription| {
        let option = Following::of(subscription).map(|it| it.on_remove);
        let option = option.or((subscription == own.oid).then(OnRemove::default));
        option.map_or(OnRemove::Keep, |option| TreeOptions::of(root.oid).on_remove.unwrap_or(option))
    };
    retention::most_careful(root.registrations.iter().map(|it| of(it.subscription)))
}

/// The expired leaves that the worker has seen. Apply may have made one for a late change, and has to be done with it.
#[derive(Default, Serialize, Deserialize)]
pub struct Expired {
    leaves: BTreeSet<Oid>,
    barrier: Option<Barrier>,
}

impl Expired {
    /// For each round of the worker.
    pub fn remove(&mut self, subscription: &Subscription, following: &Following, position: &Position) -> Result<()> {
        let trees = step(|| advance(subscription))?;
        if self.leaves.is_empty() {
            self.leaves = step(|| trees.iter().flat_map(|&(root, _)| expired_leaves(root)).collect())?;
            self.barrier = None;
            return Ok(());
        }
        if !self.barrier.get_or_insert_with(|| Barrier::new(position)).is_passed(position) {
            return Ok(());
        }
        for _ in 0..LEAVES_PER_ROUND {
            let remove = |&(root, on_remove): &_| remove_oldest(subscription, following, root, on_remove, &self.leaves);
            match step(|| trees.iter().find_map(remove)) {
                Ok(Some(())) => continue,
                Ok(None) => self.leaves.clear(),
                Err(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => {}
                Err(error) => return Err(error.context("could not remove an expired partition")),
            }
            break;
        }
        Ok(())
    }
}

fn expired_leaves(root: Oid) -> Vec<Oid> {
    let kept_from = TreeOptions::of(root).retention.and_then(|it| it.kept_from);
    kept_from.into_iter().flat_map(|from| partition::ends_up_to(root, from)).filter_map(|(_, leaf)| leaf).collect()
}

fn remove_oldest(
    subscription: &Subscription,
    following: &Following,
    root: Oid,
    on_remove: OnRemove,
    among: &BTreeSet<Oid>,
) -> Option<()> {
    let expired = || expired_leaves(root).into_iter().filter(|leaf| among.contains(leaf));
    expired().next()?;
    let own = subscription.oid;
    lock::exclusive(Purpose::Trees, own);
    // `configure` takes this lock too, and may have lengthened the retention.
    settings::with_lock_timeout(DDL_LOCK_TIMEOUT, || lock::table(root, Excluding::OtherDdl));
    let mappings = Mappings::on_demand(own, following.on_remove);
    let tables = LocalTables::new(subscription.owner, &mappings);
    let plan = |leaf| {
        let local = Overlay::new(&tables, own);
        let leaf = local.table(leaf)?;
        let removed = Vec::from_iter(local.subtree(&leaf).iter().map(|table| table.oid));
        Some((retention::remove_leaf(local, &leaf, on_remove)?, removed))
    };
    let (task, removed) = expired().find_map(plan)?;
    steps::run_task(subscription, following.source, &task, DDL_LOCK_TIMEOUT).or_raise();
    if let Some(seen) = store::get::<Memberships>(own, NONE) {
        store::put(own, NONE, &seen.without_files(&removed));
    }
    Some(())
}
