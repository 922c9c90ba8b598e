//! The publisher's changes in commit order, in one linked list for each group of leaves.

use std::ops::Range;

use super::Resources;
use super::buffer::SpillBuffer;
use crate::model::Lsn;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum ChangeKind {
    Insert,
    Update,
    Delete,
    /// A TRUNCATE, or a change with other columns than the shadow's.
    Opaque,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Where its transaction's commit record starts. A position includes the change if it is greater than this.
    pub commit: Lsn,
    pub kind: ChangeKind,
    /// The old row of an update or a delete. It may hold only the key.
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// A point between two changes of one list: the offset of the link to the next. Later cursors are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u64);

/// An entry is five numbers (the link, the commit, the kind and two lengths) and two rows.
const WORD: u64 = size_of::<u64>() as u64;

pub struct ChangeQueue {
    entries: SpillBuffer,
    /// The end of each list. A list that has been closed has `None`, and takes no more changes.
    tails: Vec<Option<Cursor>>,
}

impl ChangeQueue {
    pub fn new(resources: Resources, lists: usize) -> Self {
        let mut entries = SpillBuffer::new(resources, 16);
        entries.append(&vec![0; lists * WORD as usize]);
        Self { entries, tails: (0..lists).map(|list| Some(Self::start(list))).collect() }
    }

    pub fn start(list: usize) -> Cursor {
        Cursor(list as u64 * WORD)
    }

    pub fn is_open(&self, list: usize) -> bool {
        self.tails[list].is_some()
    }

    pub fn close(&mut self, list: usize) {
        self.tails[list] = None;
    }

    pub fn push(&mut self, list: usize, change: &Change) {
        let Some(tail) = &mut self.tails[list] else { return };
        let at = self.entries.end;
        let header = [0, change.commit, change.kind as u64, change.old.len() as u64, change.new.len() as u64];
        for part in [header.map(u64::to_ne_bytes).as_flattened(), &change.old, &change.new] {
            self.entries.append(part);
        }
        self.entries.write(std::mem::replace(tail, Cursor(at)).0, &at.to_ne_bytes());
    }

    /// The changes of a list that commit within `range`.
    pub fn within(&mut self, list: usize, range: Range<Lsn>) -> impl Iterator<Item = Change> {
        let all =
            std::iter::successors(self.next(Self::start(list), range.end), move |last| self.next(last.1, range.end));
        all.map(|(change, _)| change).filter(move |change| change.commit >= range.start)
    }

    /// The next change, if it commits before `position`, and the cursor after it.
    pub fn next(&mut self, after: Cursor, position: Lsn) -> Option<(Change, Cursor)> {
        let at = Some(self.entries.number(after.0)).filter(|&at| at != 0)?;
        let [commit, kind, old_length, new_length] = [1, 2, 3, 4].map(|word| self.entries.number(at + word * WORD));
        if commit >= position {
            return None;
        }
        let (mut old, mut new) = (Vec::new(), Vec::new());
        self.entries.read_onto(at + 5 * WORD, old_length as usize, &mut old);
        self.entries.read_onto(at + 5 * WORD + old_length, new_length as usize, &mut new);
        Some((Change { commit, kind: ChangeKind::from_repr(kind as u8)?, old, new }, Cursor(at)))
    }
}
