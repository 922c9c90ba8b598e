//! Reads the publisher's changes from a temporary slot, and queues each for the group of leaves that it concerns.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use partrep_core::copy::shadow::row;
use partrep_core::copy::{Change, ChangeKind, ChangeQueue, LeafGroup, WorkItem};
use partrep_core::model::{Action, Datum, Lsn, Oid, Relation};
use partrep_core::wire::pgoutput::{Frame, Message, Tuple};

use super::local::resources;
use super::source::RowConverter;
use crate::catalog::{Sender, Subscription};
use crate::copy::access::{as_owner, has_expired};
use crate::pg::{Encoding, OrRaise, Router};

/// A WAL sender that only skips WAL sends nothing. After this silence, we ask for its position.
const ASK_AFTER: Duration = Duration::from_millis(2);

/// A table of the publisher that changes are sent as.
struct TargetTable {
    /// Any one of its groups. They all have the same columns and local target.
    group: LeafGroup,
    converter: Option<RowConverter>,
    /// The queue's lists of all its groups.
    lists: Vec<usize>,
    list_of_leaf: HashMap<Oid, usize>,
    /// That of the group which has the rows that fit no partition.
    list_without_leaf: Option<usize>,
    /// Where each of the group's columns is in a message. `None` if the columns have changed.
    order: Option<Vec<usize>>,
}

pub struct ChangeStream {
    sender: Sender,
    encoding: Encoding,
    subscription: Subscription,
    targets: HashMap<Oid, TargetTable>,
    pub queue: ChangeQueue,
    /// The queue has every transaction from `from` to `position`.
    pub from: Lsn,
    pub position: Lsn,
    /// The commit position of the transaction that is being read.
    commit: Lsn,
    /// Whether an error interrupted a read, so that a message may be lost.
    pub is_broken: bool,
}

impl ChangeStream {
    pub fn start(sender: Sender, slot: &str, from: Lsn, subscription: &Subscription, items: &[WorkItem]) -> Self {
        let (queue, mut targets) = (ChangeQueue::new(resources(), items.len()), HashMap::new());
        for (list, WorkItem { group, .. }) in items.iter().enumerate().filter(|(_, it)| !it.group.sources.is_empty()) {
            let target = targets.entry(group.target).or_insert_with(|| TargetTable {
                group: group.clone(),
                converter: RowConverter::of(subscription, group),
                lists: Vec::new(),
                list_of_leaf: HashMap::new(),
                list_without_leaf: None,
                order: None,
            });
            target.lists.push(list);
            target.list_without_leaf =
                target.list_without_leaf.or((group.local.oid == group.local_target.oid).then_some(list));
            target.list_of_leaf.extend(group.leaves.iter().map(|leaf| (leaf.oid, list)));
        }
        sender.start(slot, &subscription.own_publications(), items.iter().any(|it| it.group.has_publishers_settings));
        let subscription = subscription.clone();
        let encoding = Encoding::of_database();
        Self { sender, encoding, subscription, targets, queue, from, position: from, commit: from, is_broken: false }
    }

    /// Returns false if `deadline` comes first.
    pub fn read_to(&mut self, position: Lsn, deadline: Option<Instant>) -> bool {
        self.is_broken = true;
        while self.position < position && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match self.sender.receive(ASK_AFTER) {
                Some(data) => {
                    self.handle(Frame::parse(&data, &|name| self.encoding.decode(name).0.into_owned()).or_raise())
                }
                None => self.sender.acknowledge(self.position, true),
            }
        }
        self.is_broken = false;
        self.position >= position
    }

    fn handle(&mut self, frame: Frame) {
        match frame {
            Frame::Keepalive { sent } if sent > self.position => {
                self.position = sent;
                // The sender sends its next keepalive only once this one is acknowledged.
                self.sender.acknowledge(sent, false);
            }
            Frame::Keepalive { .. } | Frame::Message(Message::Other) => {}
            Frame::Message(Message::Begin { commit_lsn }) => {
                (self.commit, self.position) = (commit_lsn, self.position.max(commit_lsn));
            }
            Frame::Message(Message::Commit { end_lsn }) => self.position = self.position.max(end_lsn),
            Frame::Message(Message::Relation(relation)) => self.describe(&relation),
            Frame::Message(Message::Truncate(tables)) => tables.into_iter().for_each(|table| self.push_opaque(table)),
            Frame::Message(Message::Change { table, action, old, new }) => self.change(table, action, old, new),
        }
    }

    fn describe(&mut self, relation: &Relation) {
        let Some(target) = self.targets.get_mut(&relation.oid) else { return };
        let place = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        let order: Option<Vec<_>> = target.group.columns.iter().map(place).collect();
        target.order = order.filter(|order| order.len() == relation.columns.len());
    }

    /// Marks the point from which the shadows of a table's groups cannot be rolled forward.
    fn push_opaque(&mut self, table: Oid) {
        let change = Change { commit: self.commit, kind: ChangeKind::Opaque, old: Vec::new(), new: Vec::new() };
        for &list in self.targets.get(&table).iter().flat_map(|target| &target.lists) {
            self.queue.push(list, &change);
        }
    }

    fn change(&mut self, table: Oid, action: Action, old: Option<Tuple>, new: Option<Tuple>) {
        let Some(target) = self.targets.get(&table) else { return };
        let fits = |order: &&Vec<usize>| old.iter().chain(&new).all(|tuple| tuple.len() == order.len());
        let Some(order) = target.order.as_ref().filter(fits) else { return self.push_opaque(table) };
        let local = &target.group.local_target;
        let to_line = |tuple: Tuple| {
            let line = row::of_tuple(&order.iter().map(|&at| tuple[at]).collect::<Tuple>());
            match &target.converter {
                Some(converter) => as_owner(&self.subscription, &local.owner, || converter.convert(&line).0),
                None => line,
            }
        };
        let [old, new] = [old, new].map(|tuple| tuple.map(to_line));
        let has_expired = |line: &Vec<u8>| has_expired(&self.subscription, &target.group.cutoff, line);
        let (action, old, new) = match (old.as_ref().map(has_expired), new.as_ref().map(has_expired)) {
            (Some(false), Some(true)) => (Action::Delete, old, None),
            (Some(true), Some(false)) if new.iter().flat_map(|it| row::fields(it)).any(|it| it == row::UNCHANGED) => {
                return self.push_opaque(table);
            }
            (Some(true), Some(false)) => (Action::Insert, None, new),
            (Some(true), _) | (_, Some(true)) => return,
            _ => (action, old, new),
        };
        let list = if local.is_partitioned() {
            let whole = old.as_ref().zip(new.as_ref()).map(|(old, new)| row::merged(old, new));
            let values =
                Vec::from_iter([&whole, &new, &old].into_iter().flatten().take(1).flat_map(|it| row::values(it)));
            let row: Tuple = values.iter().map(|value| value.as_deref().map_or(Datum::Null, Datum::Text)).collect();
            let router = Router { table: local.oid, columns: &target.group.columns };
            let leaf = as_owner(&self.subscription, &local.owner, || router.leaf_of(&row));
            leaf.map_or(target.list_without_leaf.as_ref(), |leaf| target.list_of_leaf.get(&leaf))
        } else {
            target.lists.first()
        };
        let Some(&list) = list.filter(|&&list| self.queue.is_open(list)) else { return };
        let (kind, old) = match action {
            Action::Insert => (ChangeKind::Insert, None),
            Action::Update => (ChangeKind::Update, old.or_else(|| new.clone())),
            Action::Delete => (ChangeKind::Delete, old),
            Action::Truncate => (ChangeKind::Opaque, None),
        };
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        self.queue.push(list, &Change { commit: self.commit, kind, old, new });
    }
}
