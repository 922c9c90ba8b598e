//! The publisher's changes, from a temporary slot into a lane for each unit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use partrep_core::copy::shadow::{Change, Kind, Queue, Unit, row};
use partrep_core::model::message::{Datum, Relation};
use partrep_core::model::{Lsn, Oid};
use partrep_core::wire::pgoutput::{Frame, Message, Operation, Tuple};

use super::source::Conformer;
use super::{as_owner, resources};
use crate::catalog::publisher::Sender;
use crate::catalog::subscription::Subscription;
use crate::pg::error::OrRaise;
use crate::pg::rows::Router;

/// A sender that passes only changes of no interest to us says nothing unless it is asked.
const ASK_AFTER: Duration = Duration::from_millis(2);

/// A table of the publisher that changes are sent as.
struct Target {
    /// Any of its units. They agree on the columns and the local target.
    unit: Unit,
    conformer: Option<Conformer>,
    lanes: Vec<usize>,
    lane_of_leaf: HashMap<Oid, usize>,
    /// Where each of the unit's columns is in a message. `None` if the columns have changed.
    order: Option<Vec<usize>>,
}

pub struct Feed {
    sender: Sender,
    subscription: Subscription,
    targets: HashMap<Oid, Target>,
    pub queue: Queue,
    /// The queue has every transaction from `from` to `position`.
    pub from: Lsn,
    pub position: Lsn,
    commit: Lsn,
    /// An error has lost a message, or the connection.
    pub is_broken: bool,
}

impl Feed {
    pub fn start<'a>(
        sender: Sender,
        slot: &str,
        from: Lsn,
        subscription: &Subscription,
        units: impl ExactSizeIterator<Item = &'a Unit>,
    ) -> Self {
        let (queue, mut targets) = (Queue::new(resources(), units.len()), HashMap::new());
        for (lane, unit) in units.enumerate().filter(|(_, unit)| !unit.sources.is_empty()) {
            let target = targets.entry(unit.target).or_insert_with(|| Target {
                unit: unit.clone(),
                conformer: Conformer::of(unit),
                lanes: Vec::new(),
                lane_of_leaf: HashMap::new(),
                order: None,
            });
            target.lanes.push(lane);
            target.lane_of_leaf.extend(unit.leaves.iter().map(|leaf| (leaf.oid, lane)));
        }
        sender.start(slot, &subscription.own_publications());
        let subscription = subscription.clone();
        Self { sender, subscription, targets, queue, from, position: from, commit: from, is_broken: false }
    }

    /// Returns false if `deadline` comes first.
    pub fn read_to(&mut self, position: Lsn, deadline: Option<Instant>) -> bool {
        self.is_broken = true;
        while self.position < position && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match self.sender.receive(ASK_AFTER) {
                Some(data) => self.digest(Frame::parse(&data).or_raise()),
                None => self.sender.acknowledge(self.position, true),
            }
        }
        self.is_broken = false;
        self.position >= position
    }

    fn digest(&mut self, frame: Frame) {
        match frame {
            Frame::Keepalive { sent } if sent > self.position => {
                self.position = sent;
                // It then tells us unasked when it has come further.
                self.sender.acknowledge(sent, false);
            }
            Frame::Keepalive { .. } | Frame::Message(Message::Other) => {}
            Frame::Message(Message::Begin { commit_lsn }) => {
                (self.commit, self.position) = (commit_lsn, self.position.max(commit_lsn));
            }
            Frame::Message(Message::Commit { end_lsn }) => self.position = self.position.max(end_lsn),
            Frame::Message(Message::Relation(relation)) => self.describe(&relation),
            Frame::Message(Message::Truncate { tables }) => tables.into_iter().for_each(|table| self.obscure(table)),
            Frame::Message(Message::Change { table, operation, old, new }) => self.change(table, operation, old, new),
        }
    }

    fn describe(&mut self, relation: &Relation) {
        let Some(target) = self.targets.get_mut(&relation.oid) else { return };
        let place = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        let order: Option<Vec<_>> = target.unit.columns.iter().map(place).collect();
        target.order = order.filter(|order| order.len() == relation.columns.len());
    }

    fn obscure(&mut self, table: Oid) {
        let change = Change { commit: self.commit, kind: Kind::Opaque, old: Vec::new(), new: Vec::new() };
        for &lane in self.targets.get(&table).iter().flat_map(|target| &target.lanes) {
            self.queue.push(lane, &change);
        }
    }

    fn change(&mut self, table: Oid, operation: Operation, old: Option<Tuple>, new: Option<Tuple>) {
        let Some(target) = self.targets.get(&table) else { return };
        let fits = |order: &&Vec<usize>| old.iter().chain(&new).all(|tuple| tuple.len() == order.len());
        let Some(order) = target.order.as_ref().filter(fits) else { return self.obscure(table) };
        let ordered = |tuple: Option<Tuple<'_>>| -> Option<Vec<u8>> {
            tuple.map(|tuple| row::of_tuple(&order.iter().map(|&at| tuple[at]).collect::<Tuple>()))
        };
        let local = &target.unit.local_target;
        let lane = if local.is_partitioned() {
            let value = |&at: &usize| {
                let mut values = new.iter().chain(&old).map(|tuple| tuple[at]);
                values.find(|&value| value != Datum::Unchanged).unwrap_or(Datum::Null)
            };
            let (row, router) = (
                order.iter().map(value).collect::<Tuple>(),
                Router { table: local.oid, columns: &target.unit.columns },
            );
            as_owner(&self.subscription, local, || router.leaf_of(&row)).and_then(|leaf| target.lane_of_leaf.get(&leaf))
        } else {
            target.lanes.first()
        };
        let Some(&lane) = lane.filter(|&&lane| self.queue.is_open(lane)) else { return };
        let [old, new] = [old, new].map(ordered).map(|line| match &target.conformer {
            Some(conformer) => line.map(|line| as_owner(&self.subscription, local, || conformer.conform(&line))),
            None => line,
        });
        let (kind, old) = match operation {
            Operation::Insert => (Kind::Insert, None),
            Operation::Update => (Kind::Update, old.or_else(|| new.clone())),
            Operation::Delete => (Kind::Delete, old),
        };
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        self.queue.push(lane, &Change { commit: self.commit, kind, old, new });
    }
}
