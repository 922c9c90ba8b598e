//! Settling doubts: which leaves they stand for, what may be written there, and when one is done.

use std::collections::BTreeSet;

use crate::copy::shadow::Uncomparable;
use crate::copy::{Differences, LeafGroup, RepairPolicy, WorkItem};
use crate::error::Error;
use crate::model::{Forest, Oid};
use crate::plan::{Cause, Doubt, Mapping, Queued, Work};

struct FillEntry {
    queued: Queued,
    /// The publisher's leaves that it stands for. `None` while it cannot be worked on.
    leaves: Option<BTreeSet<Oid>>,
    /// Differences that the fill left for a person to decide.
    undecided: Vec<Doubt>,
}

/// The publisher's leaves that the queue stands for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub leaves: BTreeSet<Oid>,
    /// Those that are not only compared.
    to_fill: BTreeSet<Oid>,
    /// Those whose keys may be on their way again, after a TRUNCATE that was not sent.
    maybe_truncated: BTreeSet<Oid>,
    /// The local tables under which extra rows are to be deleted.
    pub delete_extra_under: Vec<Oid>,
}

impl Wanted {
    /// `delete_in` are the local leaves under `delete_extra_under`.
    pub fn work_items(&self, groups: Vec<LeafGroup>, delete_in: &BTreeSet<Oid>) -> Vec<WorkItem> {
        let groups = groups.into_iter().filter(|group| has_any(&self.leaves, &group.sources));
        let items = groups.map(|mut group| {
            let policy = if has_any(&self.to_fill, &group.sources) {
                group.keep_sources(&self.leaves);
                RepairPolicy::automatic(&group, delete_in)
            } else {
                let delete_same_key = group.archive.is_none() && has_any(&self.maybe_truncated, &group.sources);
                RepairPolicy { delete_same_key, ..RepairPolicy::default() }
            };
            WorkItem { group, policy }
        });
        items.collect()
    }

    /// Why some leaf cannot be worked on until a person steps in.
    pub fn obstacle(&self, uncomparable: Vec<Uncomparable>) -> Option<Error> {
        uncomparable.into_iter().find(|it| !it.temporary && has_any(&self.leaves, &it.sources)).map(|it| it.error)
    }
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

    pub fn resolve(&mut self, forest: &Forest, mapping: impl Fn(Oid) -> Option<Mapping>) -> Wanted {
        let mut wanted = Wanted::default();
        for FillEntry { queued: Queued { doubt, .. }, leaves, .. } in &mut self.entries {
            let (table, mapping) = (forest.table(doubt.remote_oid), mapping(doubt.remote_oid));
            // The planner has yet to see that the table has moved, and may map it to another local table.
            if table.zip(mapping.as_ref()).is_some_and(|(table, mapping)| !mapping.is_current(table)) {
                *leaves = None;
                continue;
            }
            let below = table.map(|table| forest.subtree(table)).unwrap_or_default().into_iter();
            let published = below.filter(|leaf| leaf.logs_rows() && forest.route(leaf).is_some());
            let leaves = &*leaves.insert(published.map(|leaf| leaf.oid).collect());
            wanted.leaves.extend(leaves);
            if let Work::Fill { delete_extra } = doubt.work {
                wanted.to_fill.extend(leaves);
                wanted.delete_extra_under.extend(mapping.and_then(|mapping| mapping.local).filter(|_| delete_extra));
            } else if doubt.cause == Cause::NewFile {
                wanted.maybe_truncated.extend(leaves);
            }
        }
        wanted
    }

    pub fn note_filled(&mut self, WorkItem { group, policy }: &WorkItem, found: &Differences, subscription: &str) {
        self.filled.extend(&group.sources);
        let Some(work) = group.left_to_decide(found, policy, subscription) else { return };
        for entry in self.entries.iter_mut().filter(|it| it.leaves.iter().any(|own| has_any(own, &group.sources))) {
            // It is queued under the table that its fix names, so that running the fix clears it.
            let (remote_oid, relation) = match group.sources.as_slice() {
                [leaf] => (*leaf, &group.local.name),
                _ => (entry.queued.doubt.remote_oid, &entry.queued.doubt.relation),
            };
            entry
                .undecided
                .push(Doubt { work: work.clone(), ..Doubt::new(remote_oid, relation, entry.queued.doubt.cause) });
        }
    }

    /// The entries whose leaves are all filled, each with what is to be queued in its place.
    pub fn done(&self) -> impl Iterator<Item = (&Queued, &[Doubt])> {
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
    use crate::model::Actions;
    use crate::plan::Place;

    fn queue(remote_oid: Oid) -> FillQueue {
        FillQueue::new(vec![Queued::new(Doubt::new(remote_oid, &Default::default(), Cause::Truncated), 0)])
    }

    #[test]
    fn a_root_is_done_with_its_last_leaf_and_leaves_extra_rows_to_a_person() {
        let mut queue = queue(1);
        let items = queue.resolve(&forest(), |_| None).work_items(vec![group(2), group(3), group(4)], &BTreeSet::new());
        assert_eq!(items.len(), 2);
        queue.note_filled(&items[0], &Differences { extra: 1, kept: 1, ..Differences::default() }, "sub");
        assert_eq!(queue.done().count(), 0);
        queue.note_filled(&items[1], &Differences::default(), "sub");
        let (_, undecided) = queue.done().next().unwrap();
        assert!(matches!(undecided, [Doubt { remote_oid: 2, work: Work::Decide { .. }, .. }]));
    }

    #[test]
    fn a_cause_that_explains_nothing_allows_no_write_and_leaves_any_difference_to_a_person() {
        for (cause, frees_apply) in [(Cause::RowNotFound, false), (Cause::Skipped, false), (Cause::NewFile, true)] {
            let mut queue = FillQueue::new(vec![Queued::new(Doubt::new(2, &Default::default(), cause), 0)]);
            let group = LeafGroup { actions: Actions::ALL, ..group(2) };
            let item = queue.resolve(&forest(), |_| None).work_items(vec![group], &[20].into()).remove(0);
            let RepairPolicy { insert, replace, delete_same_key, delete_extra_in } = &item.policy;
            assert!(!insert && !replace && delete_extra_in.is_empty() && *delete_same_key == frees_apply);
            queue.note_filled(&item, &Differences { missing: 1, ..Differences::default() }, "sub");
            assert!(matches!(queue.done().next(), Some((_, [doubt])) if doubt.work.needs_a_person()));
        }
    }

    #[test]
    fn a_leaf_that_has_moved_stays_queued_and_is_not_touched() {
        let (forest, mut queue) = (forest(), queue(2));
        let mapping = Mapping::new(forest.table(2).unwrap(), Some(20), Place::Mirrored, true);
        let wanted = queue.resolve(&forest, |_| Some(mapping.clone()));
        assert_eq!((wanted.leaves, wanted.delete_extra_under), ([2].into(), vec![20]));
        assert_eq!(queue.resolve(&forest, |_| Some(Mapping { parent: None, ..mapping.clone() })), Default::default());
        queue.forget_done();
        assert!(!queue.is_empty());
    }
}
