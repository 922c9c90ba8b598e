//! Automatic filling: works off what the planner has queued.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use partrep_core::copy::shadow::{Outcome, Pairing, Policy};
use partrep_core::error::{Error, Result};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::{Backlog, Mapping, Work};

use super::job::{self, Client, Order, Purpose};
use super::supervise::Setback;
use crate::catalog::subscription::Subscription;
use crate::catalog::{Local, trees};
use crate::pg::error::log;
use crate::pg::{lock, xact};
use crate::state::following::Following;
use crate::state::store;
use crate::state::table_map::{self, Queued};

/// Removing entries keeps apply's tree changes waiting, so several go at a time.
const SETTLE_INTERVAL: Duration = Duration::from_millis(250);
const SETTLE_ATTEMPTS: usize = 20;

struct Entry {
    queued: Queued,
    /// The leaves that are still to be filled. `None` while it cannot be worked on.
    open: Option<BTreeSet<Oid>>,
    /// What is left to decide, each under the table that its fix names.
    left_over: Vec<Backlog>,
}

struct Filler<'a> {
    subscription: &'a Subscription,
    entries: Vec<Entry>,
    filled: BTreeSet<Oid>,
    settled_at: Instant,
    failure: Option<Error>,
}

/// The life of the filler worker.
pub fn work_off(subscription: Oid) {
    let Ok(Some(_lock)) = xact::step(|| lock::SessionLock::try_acquire(lock::Purpose::Filler, subscription)) else {
        return;
    };
    let began_at = xact::now();
    let assignment = || {
        crate::state::relations::is_installed().then(|| Following::of(subscription))??;
        Some((Subscription::with_oid(subscription)?, store::all::<Queued>(subscription)))
    };
    let Ok(Some((subscription, backlog))) = xact::step(assignment) else { return };
    let fills = backlog.into_iter().filter(|queued| matches!(queued.backlog.work, Work::Fill { .. }));
    let mut filler = Filler {
        subscription: &subscription,
        entries: fills.map(|queued| Entry { queued, open: None, left_over: Vec::new() }).collect(),
        filled: BTreeSet::new(),
        settled_at: Instant::now(),
        failure: None,
    };
    if let Err(error) = job::run(Purpose::Fill, &subscription, &mut filler) {
        filler.fail("the queued tables", error);
    }
    (0..SETTLE_ATTEMPTS).any(|_| filler.settle().is_ok());
    let _ = xact::step(|| match Following::of(subscription.oid) {
        Some(_) if !filler.entries.is_empty() => Setback::note(subscription.oid, began_at, filler.failure.as_ref()),
        _ => Setback::clear(subscription.oid),
    });
}

impl Filler<'_> {
    fn fail(&mut self, what: &str, error: Error) {
        if self.failure.is_none() {
            let error = Error { message: format!("could not fill {what}: {}", error.message), ..error };
            log(&error);
            self.failure = Some(error);
        }
    }

    /// Removes the entries that are done, unless they have been queued anew.
    fn settle(&mut self) -> Result<()> {
        let (oid, filled) = (self.subscription.oid, &self.filled);
        let is_done = |entry: &Entry| entry.open.as_ref().is_some_and(|open| open.is_subset(filled));
        self.settled_at = Instant::now();
        if self.entries.iter().any(is_done) {
            xact::step(|| {
                lock::exclusive(lock::Purpose::Trees, oid);
                for Entry { queued, left_over, .. } in self.entries.iter().filter(|entry| is_done(entry)) {
                    if store::get::<Queued>(oid, queued.backlog.remote_oid).as_ref() == Some(queued) {
                        store::remove::<Queued>(oid, queued.backlog.remote_oid);
                        left_over.iter().for_each(|backlog| table_map::queue(oid, backlog.clone()));
                    }
                }
            })?;
            self.entries.retain(|entry| !is_done(entry));
        }
        Ok(())
    }
}

impl Client for Filler<'_> {
    fn orders(&mut self, forest: &Forest, mut pairing: Pairing) -> Vec<Order> {
        let (mut wanted, mut delete_extra_in) = (BTreeSet::new(), BTreeSet::new());
        for Entry { queued: Queued { backlog, .. }, open, .. } in &mut self.entries {
            let (table, mapping) =
                (forest.table(backlog.remote_oid), store::get::<Mapping>(self.subscription.oid, backlog.remote_oid));
            // The planner has yet to see that it has moved, and may put another local table in its place.
            if table.zip(mapping.as_ref()).is_some_and(|(table, mapping)| !mapping.is_current(table)) {
                *open = None;
                continue;
            }
            let below = table.map(|table| forest.subtree(table)).unwrap_or_default().into_iter();
            let leaves = below.filter(|leaf| leaf.logs_rows() && forest.route(leaf).is_some()).map(|leaf| leaf.oid);
            wanted.extend(open.insert(leaves.collect()).iter());
            if backlog.work == (Work::Fill { delete_extra: true }) {
                delete_extra_in
                    .extend(trees::with_descendants(&Local, mapping.and_then(|mapping| mapping.local).as_slice()));
            }
        }
        pairing.add(wanted.iter().filter_map(|&oid| forest.table(oid)));
        let is_wanted = |sources: &[Oid]| sources.iter().any(|source| wanted.contains(source));
        if let Some(gap) = pairing.gaps.iter().find(|gap| !gap.temporary && is_wanted(&gap.sources)) {
            self.fail("a table", gap.error.clone());
        }
        let units = pairing.units.into_iter().filter(|unit| is_wanted(&unit.sources));
        let orders = units.map(|mut unit| {
            unit.keep_sources(&wanted);
            let own = unit.leaves.iter().map(|leaf| leaf.oid).filter(|leaf| delete_extra_in.contains(leaf)).collect();
            Order { policy: Policy::automatic(&unit, own), unit }
        });
        orders.collect()
    }

    fn finished(&mut self, Order { unit, policy }: &Order, result: Result<Outcome>) {
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(error) => return self.fail(&format!("table {}", unit.local.name), error),
        };
        self.filled.extend(&unit.sources);
        if let Some(work) = unit.left_over(&outcome.found, policy, &self.subscription.name) {
            let covers = |open: &BTreeSet<Oid>| unit.sources.iter().any(|source| open.contains(source));
            for entry in self.entries.iter_mut().filter(|entry| entry.open.as_ref().is_some_and(covers)) {
                let Backlog { remote_oid, relation, .. } = entry.queued.backlog.clone();
                let (remote_oid, relation) = match unit.sources.as_slice() {
                    [leaf] => (*leaf, unit.local.name.clone()),
                    _ => (remote_oid, relation),
                };
                entry.left_over.push(Backlog { remote_oid, relation, work: work.clone() });
            }
        }
        if self.settled_at.elapsed() > SETTLE_INTERVAL {
            // What cannot be removed now is removed at the end.
            let _ = self.settle();
        }
    }
}
