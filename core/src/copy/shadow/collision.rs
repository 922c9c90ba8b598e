//! Finds the local rows that apply fails on: they hold a unique value that a pending change writes.

use std::ops::Range;

use super::map::SpillMap;
use super::row::{Hash, RowKey};
use super::{Change, ChangeKind, ChangeQueue, Resources, row};
use crate::model::Lsn;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collision {
    /// The publisher sends a row with its key, which takes its place.
    SameKey,
    OtherIndex,
}

/// The changes that apply has yet to make, numbered from one.
pub struct PendingChanges {
    key: RowKey,
    /// The columns of each local unique index.
    indexes: Vec<Vec<usize>>,
    changes: u64,
    /// From an index entry to the first change that writes it.
    first_written: SpillMap,
    /// From a row's key to the first change that updates or deletes the row.
    first_changed: SpillMap,
}

impl PendingChanges {
    pub fn new(resources: Resources, key: RowKey, indexes: Vec<Vec<usize>>) -> Self {
        let [first_written, first_changed] = [(); 2].map(|()| SpillMap::new(resources, 8, 0));
        Self { key, indexes, changes: 0, first_written, first_changed }
    }

    /// The row's entry in each unique index. One with a NULL or an unsent value cannot be said to collide.
    fn entries<'a>(indexes: &'a [Vec<usize>], line: &'a [u8]) -> impl Iterator<Item = (&'a Vec<usize>, Hash)> {
        let is_known = |columns| row::select(line, columns).all(|value| value != row::NULL && value != row::UNCHANGED);
        let known = indexes.iter().zip(1..).filter(move |(columns, _)| is_known(columns));
        known.map(|(columns, number)| (columns, row::hash_of(row::select(line, columns), number)))
    }

    /// Takes the changes of a list that commit within `range`, up to the first TRUNCATE.
    pub fn read(&mut self, queue: &mut ChangeQueue, list: usize, range: Range<Lsn>) {
        queue
            .within(list, range)
            .take_while(|change| change.kind != ChangeKind::Opaque)
            .for_each(|change| self.note(&change));
    }

    fn note(&mut self, change: &Change) {
        self.changes += 1;
        let keep_first = |first| if first == 0 { self.changes } else { first };
        if matches!(change.kind, ChangeKind::Update | ChangeKind::Delete) {
            self.first_changed.update(self.key.hash(&change.old), keep_first);
        }
        if matches!(change.kind, ChangeKind::Update | ChangeKind::Insert) {
            for (_, entry) in Self::entries(&self.indexes, &change.new) {
                self.first_written.update(entry, keep_first);
            }
        }
    }

    /// A row that is updated or deleted before its value is written again does not collide.
    pub fn collision(&mut self, line: &[u8]) -> Option<Collision> {
        let mut found = None;
        for (columns, entry) in Self::entries(&self.indexes, line) {
            let written = self.first_written.get(entry);
            if written == 0 || (1..=written).contains(&self.first_changed.get(self.key.hash(line))) {
                continue;
            }
            if self.key.0.as_ref() == Some(columns) {
                return Some(Collision::SameKey);
            }
            found = Some(Collision::OtherIndex);
        }
        found
    }
}
