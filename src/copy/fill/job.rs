//! One snapshot and one slot, for any number of units.

use std::collections::{HashMap, HashSet};

use partrep_core::copy::shadow::{Outcome, Pairing, Policy, Unit, outdated};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::follow::Source;
use partrep_core::model::{Forest, Lsn, Oid};
use partrep_core::plan::OnRemove;

use super::feed::Feed;
use super::gauge::Gauge;
use super::progress::Reporter;
use super::{stall, task};
use crate::catalog::publisher::{Publisher, Reader, Sender};
use crate::catalog::subscriber::LocalTables;
use crate::catalog::subscription::Subscription;
use crate::catalog::{Server, trees};
use crate::pg::error::{OrRaise, raise};
use crate::pg::{relation, xact};
use crate::state::following::Following;
use crate::state::history;
use crate::state::table_map::{self, Mappings};

/// How many snapshots a table that keeps changing its shape is given.
const ATTEMPTS: u32 = 5;

pub struct Order {
    pub unit: Unit,
    pub policy: Policy,
}

/// Whom a job works for.
pub trait Client {
    /// Asked again for each snapshot. `pairing` starts empty.
    fn orders(&mut self, forest: &Forest, pairing: Pairing) -> Vec<Order>;

    /// Called once for each order, outside any step.
    fn finished(&mut self, order: &Order, result: Result<Outcome>);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Fill,
    Resync,
    Verify,
}

pub struct Job<'a> {
    pub purpose: Purpose,
    pub subscription: &'a Subscription,
    pub gauge: Gauge,
    pub reader: Reader,
    /// As of the snapshot.
    pub forest: Forest,
    pub snapshot_at: Lsn,
    pub feed: Feed,
    pub reporter: Reporter,
    /// The reader is in the middle of a copy that nobody wants.
    pub is_spent: bool,
}

/// Fails as a whole only if the job cannot begin, or the publisher is lost.
pub fn run(purpose: Purpose, subscription: &Subscription, client: &mut dyn Client) -> Result<()> {
    let (mut finished, mut attempts, mut false_starts) = (HashSet::new(), HashMap::<Oid, u32>::new(), 0);
    loop {
        let (mut job, orders) = match Job::open(purpose, subscription, client, &mut finished) {
            Ok(Some(opened)) => opened,
            Err(error) if is_passing(&error) && false_starts < ATTEMPTS => {
                false_starts += 1;
                continue;
            }
            ended => return ended.map(drop),
        };
        for (lane, order) in orders.iter().enumerate() {
            let result = task::run(&mut job, lane, order);
            job.feed.queue.close(lane);
            let tried = attempts.entry(order.unit.local.oid).or_default();
            *tried += 1;
            match result {
                Err(error) if error.sqlstate.starts_with("08") => return Err(error),
                Err(error) if is_passing(&error) && *tried < ATTEMPTS => {}
                result => {
                    finished.insert(order.unit.local.oid);
                    client.finished(order, result);
                }
            }
            if job.is_spent || job.feed.is_broken {
                break;
            }
        }
        if orders.iter().all(|order| finished.contains(&order.unit.local.oid)) {
            return Ok(());
        }
    }
}

fn is_passing(error: &Error) -> bool {
    [sqlstate::SERIALIZATION_FAILURE, sqlstate::LOCK_NOT_AVAILABLE, sqlstate::DEADLOCK_DETECTED]
        .contains(&&*error.sqlstate)
}

/// The publisher's trees as `server` sees them, and the orders for them.
fn survey(server: &dyn Server, subscription: &Subscription, client: &mut dyn Client) -> (Forest, Vec<Order>) {
    let Subscription { oid, owner, two_way, .. } = *subscription;
    let mappings = table_map::mappings_of_publisher(oid, &trees::capture(server).identity);
    let on_remove = Following::of(oid).map_or(OnRemove::Detach, |following| following.on_remove);
    let mappings = Mappings::of(mappings, oid, on_remove);
    let forest = Forest::new(trees::describe(server, &subscription.publications, &[])).or_raise();
    let orders = client.orders(&forest, Pairing::new(&forest, &LocalTables::new(owner, &mappings), oid, two_way));
    (forest, orders)
}

/// Those that need no snapshot: the publisher's leaves have no page, and no local row can be extra.
fn empty_on_both_sides(publisher: &Publisher, orders: Vec<Order>) -> (Vec<Order>, Vec<Order>) {
    // Read first, since a row that is here by then would show on the publisher.
    let is_bare = |unit: &Unit| !unit.whole || unit.leaves.iter().all(|leaf| relation::has_no_pages(leaf.oid));
    let (bare, mut rest): (Vec<_>, Vec<_>) = orders.into_iter().partition(|order| is_bare(&order.unit));
    let sources: Vec<_> = bare.iter().flat_map(|order| order.unit.sources.iter().copied()).collect();
    let empty = publisher.complete_leaves(&sources, None);
    let (bare, filled) = bare.into_iter().partition(|order| order.unit.sources.iter().all(|leaf| empty.contains(leaf)));
    rest.extend::<Vec<_>>(filled);
    (bare, rest)
}

impl<'a> Job<'a> {
    pub fn record(&self, unit: &Unit, summary: &str) {
        let action = if self.purpose == Purpose::Fill { "fill" } else { "resync" };
        let source = Following::of(self.subscription.oid).map_or(Source::Catalog, |following| following.source);
        history::add(&self.subscription.name, action, &unit.local.name, Some(summary.to_owned()), source);
    }

    /// `None` if there is nothing left to do.
    fn open(
        purpose: Purpose,
        subscription: &'a Subscription,
        client: &mut dyn Client,
        finished: &mut HashSet<Oid>,
    ) -> Result<Option<(Self, Vec<Order>)>> {
        let address = subscription.address();
        let publisher = xact::step(|| Publisher::connect(&address))?;
        if purpose == Purpose::Fill {
            let (empty, rest) =
                xact::step(|| empty_on_both_sides(&publisher, survey(&publisher, subscription, client).1))?;
            for order in empty.iter().filter(|order| finished.insert(order.unit.local.oid)) {
                client.finished(order, Ok(Outcome::default()));
            }
            if rest.iter().all(|order| finished.contains(&order.unit.local.oid)) {
                return Ok(None);
            }
        }
        let mut gauge = Gauge::new(publisher, subscription);
        let (sender, slot, snapshot_at, reader) = xact::step(|| {
            gauge.read();
            let sender = Sender::connect(&address);
            let name = sender.scratch_name("shadow");
            let slot = sender.create_slot(&name, true);
            let reader = Reader::open(&address, &slot.snapshot);
            (sender, name, slot.consistent_point, reader)
        })?;
        // The local trees are read once apply has made them what the snapshot shows.
        let has_passed = stall::await_apply(subscription, &mut gauge, snapshot_at, stall::Expecting::Flow)?;
        let (mut job, orders) = xact::step(|| {
            let (forest, mut orders) = survey(&reader, subscription, client);
            reader.reset();
            orders.retain(|order| !finished.contains(&order.unit.local.oid));
            let mut from = snapshot_at;
            if let Some(own) = subscription.slot.as_ref().filter(|_| !has_passed) {
                // What apply has yet to do must be known too.
                sender.drop_slot(&slot);
                from = sender.copy_slot(own, &slot);
                if from > snapshot_at {
                    raise(outdated("Apply has started again."));
                }
            }
            let feed = Feed::start(sender, &slot, from, subscription, orders.iter().map(|order| &order.unit));
            let reporter = Reporter::new(subscription.oid);
            (
                Self { purpose, subscription, gauge, reader, forest, snapshot_at, feed, reporter, is_spent: false },
                orders,
            )
        })?;
        if !has_passed {
            stall::overcome(&mut job, &orders)?;
        }
        Ok(Some((job, orders)))
    }
}
