//! The publisher's changes in commit order, in a lane for each unit.

use super::store::{Resources, Store};
use crate::model::Lsn;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    Insert,
    Update,
    Delete,
    /// A TRUNCATE, or a change with other columns than the shadow's.
    Opaque,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Where its transaction's commit record starts. It is behind any position greater than this.
    pub commit: Lsn,
    pub kind: Kind,
    /// Has the key that an update or a delete looks for.
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// A place between two changes of one lane: where the link to the next is. Later places are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u64);

/// An entry is five numbers (the link, the commit, the kind and two lengths) and two rows.
const WORD: u64 = size_of::<u64>() as u64;

pub struct Queue {
    entries: Store,
    /// `None` for a lane that has been closed.
    tails: Vec<Option<Cursor>>,
}

impl Queue {
    pub fn new(resources: Resources, lanes: usize) -> Self {
        let mut entries = Store::new(resources, 16);
        entries.append(&vec![0; lanes * WORD as usize]);
        Self { entries, tails: (0..lanes).map(|lane| Some(Self::start(lane))).collect() }
    }

    pub fn start(lane: usize) -> Cursor {
        Cursor(lane as u64 * WORD)
    }

    pub fn is_open(&self, lane: usize) -> bool {
        self.tails[lane].is_some()
    }

    pub fn close(&mut self, lane: usize) {
        self.tails[lane] = None;
    }

    pub fn push(&mut self, lane: usize, change: &Change) {
        let Some(tail) = &mut self.tails[lane] else { return };
        let at = self.entries.end();
        let header = [0, change.commit, change.kind as u64, change.old.len() as u64, change.new.len() as u64];
        for part in [header.map(u64::to_ne_bytes).as_flattened(), &change.old, &change.new] {
            self.entries.append(part);
        }
        self.entries.write(std::mem::replace(tail, Cursor(at)).0, &at.to_ne_bytes());
    }

    /// The next change, if it commits before `position`, and the place after it.
    pub fn next(&mut self, after: Cursor, position: Lsn) -> Option<(Change, Cursor)> {
        let at = Some(self.entries.number(after.0)).filter(|&at| at != 0)?;
        let [commit, kind, old_length, new_length] = [1, 2, 3, 4].map(|word| self.entries.number(at + word * WORD));
        if commit >= position {
            return None;
        }
        let (mut old, mut new) = (Vec::new(), Vec::new());
        self.entries.read_onto(at + 5 * WORD, old_length as usize, &mut old);
        self.entries.read_onto(at + 5 * WORD + old_length, new_length as usize, &mut new);
        Some((Change { commit, kind: Kind::from_repr(kind as u8)?, old, new }, Cursor(at)))
    }
}
