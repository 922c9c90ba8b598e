//! Settling doubts: which leaves they stand for, what may be written there, and when one is done.

use std::collections::{BTreeSet, HashMap};

use crate::copy::shadow::Uncomparable;
use crate::copy::{Differences, LeafGroup, RepairPolicy, WorkItem};
use crate::error::Error;
use crate::model::{Forest, Name, Oid, Table};
use crate::plan::{Cause, Doubt, Mapping, Queued, Work};

struct FillEntry {
    queued: Queued,
    /// The publisher's leaves that it stands for. `None` while it cannot be worked on.
    leaves: Option<BTreeSet<Oid>>,
    /// Partitions that only the subscriber has, in which the rows of a removed leaf may be.
    own_partitions: BTreeSet<Oid>,
    /// Differences that the fill left for a person to decide, and the leaves that have them.
    undecided: Vec<Doubt>,
    differing: BTreeSet<Oid>,
}

/// The publisher's leaves that the queue stands for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub leaves: BTreeSet<Oid>,
    /// Those that are not only compared.
    to_fill: BTreeSet<Oid>,
    /// Those whose rows may have other keys on the publisher.
    rekeyed: BTreeSet<Oid>,
    /// Those whose keys may be on their way again, after a TRUNCATE that was not sent.
    maybe_truncated: BTreeSet<Oid>,
    /// Those that have changed since the planner saw them. What it is about to do would look like a difference.
    unseen: BTreeSet<Oid>,
    /// The tables that have lost a leaf.
    pub shrunk: BTreeSet<Oid>,
    /// The local tables under which extra rows are to be deleted.
    pub delete_extra_under: Vec<Oid>,
}

impl Wanted {
    /// `delete_in` are the local leaves under `delete_extra_under`.
    fn work_item(&self, mut group: LeafGroup, delete_in: &BTreeSet<Oid>) -> Option<WorkItem> {
        if has_any(&self.to_fill, &group.sources) {
            group.keep_sources(&self.to_fill);
            let only_if_missing = has_any(&self.rekeyed, &group.sources);
            return Some(WorkItem {
                policy: RepairPolicy { only_if_missing, ..RepairPolicy::automatic(&group, delete_in) },
                group,
            });
        }
        let may_have_removed_rows = group.has_own_partitions && self.shrunk.contains(&group.target);
        group.archive = group.archive.filter(|_| !may_have_removed_rows);
        let is_routed = !group.sources.contains(&group.target);
        let delete_same_key = group.archive.is_none() && is_routed && has_any(&self.maybe_truncated, &group.sources);
        let is_wanted = may_have_removed_rows || has_any(&self.leaves, &group.sources);
        (is_wanted && !has_any(&self.unseen, &group.sources))
            .then(|| WorkItem { group, policy: RepairPolicy { delete_same_key, ..RepairPolicy::default() } })
    }

    /// Why some leaf cannot be worked on until a person steps in.
    pub fn obstacle(&self, uncomparable: Vec<Uncomparable>) -> Option<Error> {
        let is_wanted = |sources: &[Oid]| has_any(&self.leaves, sources) && !has_any(&self.unseen, sources);
        uncomparable.into_iter().find(|it| !it.temporary && is_wanted(&it.sources)).map(|it| it.error)
    }
}

#[derive(Default)]
pub struct FillQueue {
    entries: Vec<FillEntry>,
    /// The publisher's leaves that are done. A leaf of a larger group is compared only with all of that.
    filled: BTreeSet<Oid>,
    compared: BTreeSet<Oid>,
    /// Those that had no difference at all, since this was last taken.
    pub equal: Vec<Oid>,
    /// The name and the parent of each of the publisher's tables.
    tables: HashMap<Oid, (Name, Option<Oid>)>,
}

impl FillQueue {
    pub fn new(fills: Vec<Queued>) -> Self {
        let entries = fills.into_iter().map(|queued| {
            let (leaves, own_partitions, undecided, differing) = Default::default();
            FillEntry { queued, leaves, own_partitions, undecided, differing }
        });
        Self { entries: entries.collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn resolve(&mut self, forest: &Forest, mapping: impl Fn(Oid) -> Option<Mapping>) -> Wanted {
        self.tables = forest.tables.iter().map(|table| (table.oid, (table.name.clone(), table.parent))).collect();
        let has_columns = |root: &Table| {
            let is_as_mapped =
                |it: Mapping| it.has_columns_of(root) && (it.filenode == root.filenode || it.columns.is_empty());
            mapping(root.oid).is_none_or(is_as_mapped)
        };
        let is_seen = |table: &Table| {
            let is_as_mapped = |it: Mapping| it.is_current(table) && it.filenode == table.filenode;
            let root = forest.root(table);
            (table.parent.is_none() || mapping(table.oid).is_some_and(is_as_mapped)) && has_columns(root)
        };
        let has_shape = |root: &Table| mapping(root.oid).is_none_or(|it| it.has_columns_of(root));
        let mut wanted = Wanted::default();
        for FillEntry { queued: Queued { doubt, .. }, leaves, .. } in &mut self.entries {
            let (table, mapping) = (forest.table(doubt.remote_oid), mapping(doubt.remote_oid));
            // The planner has yet to follow the table's move or its columns, and may map it to another local table.
            let is_ahead = |table: &Table| {
                mapping.as_ref().is_some_and(|it| !it.is_current(table)) || !has_shape(forest.root(table))
            };
            if table.is_some_and(is_ahead) {
                *leaves = None;
                continue;
            }
            let mut below = table.map(|table| forest.subtree(table)).unwrap_or_default();
            below.retain(|leaf| leaf.logs_rows() && forest.route(leaf).is_some());
            let leaves = &*leaves.insert(below.iter().map(|leaf| leaf.oid).collect());
            wanted.leaves.extend(leaves);
            if let Work::Fill { delete_extra } = doubt.work {
                wanted.to_fill.extend(leaves);
                wanted.rekeyed.extend(leaves.iter().filter(|_| doubt.cause == Cause::RewrittenKey));
                wanted.delete_extra_under.extend(mapping.and_then(|mapping| mapping.local).filter(|_| delete_extra));
                continue;
            }
            wanted.unseen.extend(below.iter().filter(|leaf| mapping.is_some() && !is_seen(leaf)).map(|leaf| leaf.oid));
            wanted.maybe_truncated.extend(leaves.iter().filter(|_| doubt.may_stall_apply()));
            wanted.shrunk.extend((doubt.cause == Cause::LeafRemoved).then_some(doubt.remote_oid));
        }
        wanted
    }

    /// Fills come first. `delete_in` are the local leaves under `wanted.delete_extra_under`.
    pub fn work_items(&mut self, wanted: &Wanted, groups: Vec<LeafGroup>, delete_in: &BTreeSet<Oid>) -> Vec<WorkItem> {
        let mut items = Vec::from_iter(groups.into_iter().filter_map(|group| wanted.work_item(group, delete_in)));
        items.sort_by_key(|item| !has_any(&wanted.to_fill, &item.group.sources));
        for entry in self.entries.iter_mut().filter(|entry| wanted.shrunk.contains(&entry.queued.doubt.remote_oid)) {
            let own = items
                .iter()
                .filter(|it| it.group.sources.is_empty() && it.group.target == entry.queued.doubt.remote_oid);
            entry.own_partitions = own.map(|item| item.group.local.oid).collect();
        }
        items
    }

    pub fn note_filled(&mut self, WorkItem { group, policy }: &WorkItem, found: &Differences, subscription: &str) {
        self.filled.extend(&group.sources);
        self.compared.extend(group.sources.iter().filter(|_| group.whole || !policy.insert));
        self.equal.extend(group.sources.iter().filter(|_| group.whole && *found == Differences::default()));
        let work = group.left_to_decide(found, policy, subscription);
        for entry in self.entries.iter_mut().filter(|entry| work.is_some() || !entry.own_partitions.is_empty()) {
            let is_its_own = group.sources.is_empty() && entry.own_partitions.remove(&group.local.oid);
            let is_about_it = is_its_own || entry.leaves.iter().any(|own| has_any(own, &group.sources));
            let (Some(work), doubt) = (work.clone().filter(|_| is_about_it), &entry.queued.doubt) else { continue };
            // It is queued under the table that its fix names, so that running the fix clears it.
            let (remote_oid, relation) = match group.sources.as_slice() {
                [leaf] => (*leaf, &group.local.name),
                _ => (doubt.remote_oid, &doubt.relation),
            };
            entry.undecided.push(Doubt { work, ..Doubt::new(remote_oid, relation, doubt.cause) });
            entry.differing.extend(&group.sources);
        }
    }

    fn finished(&self, entry: &FillEntry) -> &BTreeSet<Oid> {
        if entry.queued.doubt.work.is_fill() { &self.filled } else { &self.compared }
    }

    fn is_done(&self, entry: &FillEntry) -> bool {
        entry.own_partitions.is_empty() && entry.leaves.as_ref().is_some_and(|it| it.is_subset(self.finished(entry)))
    }

    pub fn has_done(&self) -> bool {
        self.entries.iter().any(|entry| self.is_done(entry))
    }

    /// The entries that are done, each with what is to be queued in its place. At the end of a run, a tree that is partly
    /// compared gives way to its other leaves. A difference does not count if a fill of that table has been `queued_since`.
    pub fn settled(&self, is_at_end: bool, queued_since: &BTreeSet<Oid>) -> Vec<(Queued, Vec<Doubt>)> {
        let lineage = |&leaf: &Oid| std::iter::successors(Some(leaf), |table| self.tables.get(table)?.1);
        let settle = |entry: &FillEntry| {
            let (doubt, leaves) = (&entry.queued.doubt, entry.leaves.as_ref()?);
            let rest = Vec::from_iter(leaves.difference(self.finished(entry)));
            let is_split = is_at_end && doubt.work == Work::Compare && rest.len() < leaves.len();
            let is_explained = entry.differing.iter().flat_map(lineage).any(|table| queued_since.contains(&table));
            ((rest.is_empty() || is_split) && entry.own_partitions.is_empty() && !is_explained).then_some(())?;
            let rest =
                rest.into_iter().filter_map(|leaf| Some(Doubt::new(*leaf, &self.tables.get(leaf)?.0, doubt.cause)));
            Some((entry.queued.clone(), entry.undecided.iter().cloned().chain(rest).collect()))
        };
        self.entries.iter().filter_map(settle).collect()
    }

    pub fn forget_done(&mut self) {
        let entries = std::mem::take(&mut self.entries);
        self.entries = entries.into_iter().filter(|entry| !self.is_done(entry)).collect();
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

    const MISSING: Differences = Differences { missing: 1, different: 0, extra: 0, kept: 0, rounded: 0 };

    fn queue(remote_oid: Oid, cause: Cause) -> FillQueue {
        FillQueue::new(vec![Queued::new(Doubt::new(remote_oid, &Default::default(), cause), 0)])
    }

    fn items(queue: &mut FillQueue) -> Vec<WorkItem> {
        let wanted = queue.resolve(&forest(), |_| None);
        queue.work_items(
            &wanted,
            [2, 3, 4].map(|leaf| LeafGroup { actions: Actions::ALL, ..group(leaf) }).into(),
            &[20].into(),
        )
    }

    /// For each entry that is settled, its successors, and whether they need a person.
    fn left(queue: &FillQueue, is_at_end: bool, queued_since: &[Oid]) -> Vec<Vec<(Oid, bool)>> {
        let settled = queue.settled(is_at_end, &queued_since.iter().copied().collect()).into_iter();
        settled.map(|(_, left)| left.iter().map(|it| (it.remote_oid, it.work.needs_a_person())).collect()).collect()
    }

    #[test]
    fn a_root_is_done_with_its_last_leaf_and_leaves_extra_rows_to_a_person() {
        let mut queue = queue(1, Cause::Truncated);
        let items = items(&mut queue);
        assert_eq!(items.len(), 2);
        queue.note_filled(&items[0], &Differences { extra: 1, kept: 1, ..Differences::default() }, "sub");
        assert!(left(&queue, true, &[]).is_empty());
        queue.note_filled(&items[1], &Differences::default(), "sub");
        assert_eq!(left(&queue, false, &[]), [[(2, true)]]);
    }

    #[test]
    fn a_cause_that_explains_nothing_allows_no_write_and_leaves_any_difference_to_a_person() {
        for (cause, frees_apply) in [(Cause::RowNotFound, false), (Cause::Skipped, false), (Cause::NewFile, true)] {
            let mut queue = queue(2, cause);
            let item = items(&mut queue).remove(0);
            let RepairPolicy { insert, replace, delete_same_key, delete_extra_in, .. } = &item.policy;
            assert!(!insert && !replace && delete_extra_in.is_empty() && *delete_same_key == frees_apply);
            queue.note_filled(&item, &MISSING, "sub");
            assert_eq!(left(&queue, false, &[3]), [[(2, true)]]);
            assert!(left(&queue, false, &[1]).is_empty());
        }
    }

    #[test]
    fn a_comparison_that_is_cut_short_goes_on_with_the_other_leaves() {
        let mut queue = queue(1, Cause::Scheduled);
        let item = items(&mut queue).remove(0);
        assert!(left(&queue, true, &[]).is_empty());
        queue.note_filled(&item, &Differences::default(), "sub");
        assert!(left(&queue, false, &[]).is_empty());
        assert_eq!(left(&queue, true, &[]), [[(3, false)]]);
    }

    #[test]
    fn a_leaf_that_has_moved_stays_queued_and_is_not_touched() {
        let (forest, mut queue) = (forest(), queue(2, Cause::Truncated));
        let mapping = Mapping::new(forest.table(2).unwrap(), Some(20), Place::Mirrored, true);
        let wanted = queue.resolve(&forest, |_| Some(mapping.clone()));
        assert_eq!((wanted.leaves, wanted.delete_extra_under), ([2].into(), vec![20]));
        assert_eq!(queue.resolve(&forest, |_| Some(Mapping { parent: None, ..mapping.clone() })), Default::default());
        queue.forget_done();
        assert!(!queue.is_empty());
    }
}
