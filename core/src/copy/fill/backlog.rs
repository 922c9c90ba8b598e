//! Automatic filling: which leaves the queued entries stand for, and when an entry is done.

use std::collections::BTreeSet;

use crate::copy::shadow::Uncomparable;
use crate::copy::{Differences, LeafGroup, RepairPolicy, WorkItem};
use crate::error::Error;
use crate::model::{Forest, Oid};
use crate::plan::{Backlog, Mapping, Queued, Work};

struct FillEntry {
    queued: Queued,
    /// The publisher's leaves that it stands for. `None` while it cannot be worked on.
    leaves: Option<BTreeSet<Oid>>,
    /// Differences that the fill left for a person to decide.
    undecided: Vec<Backlog>,
}

pub struct FillQueue {
    entries: Vec<FillEntry>,
    filled: BTreeSet<Oid>,
}

impl FillQueue {
    pub fn new(fills: Vec<Queued>) -> Self {
        let entries = fills.into_iter().map(|queued| FillEntry { queued, leaves: None, undecided: Vec::new() });
        Self { entries: entries.collect(), filled: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the publisher's leaves to fill, and the local tables under which extra rows are to be deleted.
    pub fn resolve(&mut self, forest: &Forest, mapping: impl Fn(Oid) -> Option<Mapping>) -> (BTreeSet<Oid>, Vec<Oid>) {
        let (mut wanted, mut delete_extra_under) = (BTreeSet::new(), Vec::new());
        for FillEntry { queued: Queued { backlog, .. }, leaves, .. } in &mut self.entries {
            let (table, mapping) = (forest.table(backlog.remote_oid), mapping(backlog.remote_oid));
            // The planner has yet to see that the table has moved, and may map it to another local table.
            if table.zip(mapping.as_ref()).is_some_and(|(table, mapping)| !mapping.is_current(table)) {
                *leaves = None;
                continue;
            }
            let below = table.map(|table| forest.subtree(table)).unwrap_or_default().into_iter();
            let published = below.filter(|leaf| leaf.logs_rows() && forest.route(leaf).is_some());
            wanted.extend(leaves.insert(published.map(|leaf| leaf.oid).collect()).iter());
            if backlog.work == (Work::Fill { delete_extra: true }) {
                delete_extra_under.extend(mapping.and_then(|mapping| mapping.local));
            }
        }
        (wanted, delete_extra_under)
    }

    /// The work on the groups that have `wanted` leaves.
    pub fn work_items(groups: Vec<LeafGroup>, wanted: &BTreeSet<Oid>, delete_in: &BTreeSet<Oid>) -> Vec<WorkItem> {
        let groups = groups.into_iter().filter(|group| has_any(wanted, &group.sources));
        let items = groups.map(|mut group| {
            group.keep_sources(wanted);
            WorkItem { policy: RepairPolicy::automatic(&group, delete_in), group }
        });
        items.collect()
    }

    /// Why some `wanted` leaf cannot be filled until a person steps in.
    pub fn obstacle(uncomparable: Vec<Uncomparable>, wanted: &BTreeSet<Oid>) -> Option<Error> {
        uncomparable.into_iter().find(|it| !it.temporary && has_any(wanted, &it.sources)).map(|it| it.error)
    }

    pub fn note_filled(&mut self, WorkItem { group, policy }: &WorkItem, found: &Differences, subscription: &str) {
        self.filled.extend(&group.sources);
        let Some(work) = group.left_to_decide(found, policy, subscription) else { return };
        for entry in self.entries.iter_mut().filter(|it| it.leaves.iter().any(|own| has_any(own, &group.sources))) {
            // It is queued under the table that its fix names, so that running the fix clears it.
            let (remote_oid, relation) = match group.sources.as_slice() {
                [leaf] => (*leaf, &group.local.name),
                _ => (entry.queued.backlog.remote_oid, &entry.queued.backlog.relation),
            };
            entry.undecided.push(Backlog { remote_oid, relation: relation.clone(), work: work.clone() });
        }
    }

    /// The entries whose leaves are all filled, each with what is to be queued in its place.
    pub fn done(&self) -> impl Iterator<Item = (&Queued, &[Backlog])> {
        self.entries.iter().filter(|it| it.is_done(&self.filled)).map(|it| (&it.queued, it.undecided.as_slice()))
    }

    pub fn forget_done(&mut self) {
        self.entries.retain(|entry| !entry.is_done(&self.filled));
    }
}

impl FillEntry {
    fn is_done(&self, filled: &BTreeSet<Oid>) -> bool {
        self.leaves.as_ref().is_some_and(|leaves| leaves.is_subset(filled))
    }
}

fn has_any(set: &BTreeSet<Oid>, leaves: &[Oid]) -> bool {
    leaves.iter().any(|leaf| set.contains(leaf))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::shadow::tests::{forest, group};
    use crate::plan::Place;

    fn queue(remote_oid: Oid) -> FillQueue {
        let backlog = Backlog { remote_oid, relation: Default::default(), work: Work::Fill { delete_extra: true } };
        FillQueue::new(vec![Queued { backlog, at: 0 }])
    }

    #[test]
    fn a_root_is_done_with_its_last_leaf_and_leaves_extra_rows_to_a_person() {
        let mut queue = queue(1);
        let (wanted, _) = queue.resolve(&forest(), |_| None);
        let items = FillQueue::work_items(vec![group(2), group(3), group(4)], &wanted, &BTreeSet::new());
        assert_eq!(items.len(), 2);
        queue.note_filled(&items[0], &Differences { extra: 1, kept: 1, ..Differences::default() }, "sub");
        assert_eq!(queue.done().count(), 0);
        queue.note_filled(&items[1], &Differences::default(), "sub");
        let (_, undecided) = queue.done().next().unwrap();
        assert!(matches!(undecided, [Backlog { remote_oid: 2, work: Work::Decide { .. }, .. }]));
    }

    #[test]
    fn a_leaf_that_has_moved_stays_queued_and_is_not_touched() {
        let (forest, mut queue) = (forest(), queue(2));
        let mapping = Mapping::new(forest.table(2).unwrap(), Some(20), Place::Mirrored, true);
        assert_eq!(queue.resolve(&forest, |_| Some(mapping.clone())), ([2].into(), vec![20]));
        assert_eq!(queue.resolve(&forest, |_| Some(Mapping { parent: None, ..mapping.clone() })), Default::default());
        queue.forget_done();
        assert!(!queue.is_empty());
    }
}
