//! The local rows that keep apply from going on, by taking a unique value that is on its way.

use super::queue::{Change, Kind};
use super::row::{self, Hash, Key};
use super::store::Resources;
use super::tally::Tally;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collision {
    /// The publisher sends a row with its key, which takes its place.
    SameKey,
    OtherIndex,
}

/// The changes that apply has yet to make, numbered from one.
pub struct Arrivals {
    key: Key,
    /// The columns of each local unique index.
    indexes: Vec<Vec<usize>>,
    changes: u64,
    first_arrival: Tally,
    first_touch: Tally,
}

impl Arrivals {
    pub fn new(resources: Resources, key: Key, indexes: Vec<Vec<usize>>) -> Self {
        let [first_arrival, first_touch] = [(); 2].map(|()| Tally::new(resources, 8, 0));
        Self { key, indexes, changes: 0, first_arrival, first_touch }
    }

    /// For each index in which the row has a known value that can collide.
    fn entries<'a>(indexes: &'a [Vec<usize>], line: &'a [u8]) -> impl Iterator<Item = (&'a Vec<usize>, Hash)> {
        let is_known = |columns| row::select(line, columns).all(|value| value != row::NULL && value != row::UNCHANGED);
        let known = indexes.iter().zip(1..).filter(move |(columns, _)| is_known(columns));
        known.map(|(columns, number)| (columns, row::hash_of(row::select(line, columns), number)))
    }

    pub fn note(&mut self, change: &Change) {
        self.changes += 1;
        let keep_first = |first| if first == 0 { self.changes } else { first };
        if matches!(change.kind, Kind::Update | Kind::Delete) {
            self.first_touch.update(self.key.hash(&change.old), keep_first);
        }
        if matches!(change.kind, Kind::Update | Kind::Insert) {
            for (_, entry) in Self::entries(&self.indexes, &change.new) {
                self.first_arrival.update(entry, keep_first);
            }
        }
    }

    /// A row that the publisher changes before its value arrives again is in nobody's way.
    pub fn collision(&mut self, line: &[u8]) -> Option<Collision> {
        let mut found = None;
        for (columns, entry) in Self::entries(&self.indexes, line) {
            let arrival = self.first_arrival.get(entry);
            if arrival == 0 || (1..=arrival).contains(&self.first_touch.get(self.key.hash(line))) {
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
