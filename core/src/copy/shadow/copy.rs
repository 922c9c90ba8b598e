//! The publisher's rows of one group, at some position of the stream.

use std::collections::HashSet;

use super::buffer::SpillBuffer;
use super::map::SpillMap;
use super::row::{Hash, RowKey};
use super::{Change, ChangeKind, Resources, row};
use crate::error::{Error, Result};

/// The error for a shadow that no longer shows the publisher's table. The job then takes a new snapshot.
pub fn outdated(why: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not get a steady view of the table").detail(why)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum RowState {
    /// Deleted, or replaced by a later entry.
    Gone,
    /// Not known to be on the subscriber.
    Missing,
    Present,
}

/// An entry is its state, the row's length, a link to an earlier entry with the same key, and the row.
const LENGTH: u64 = 1;
const LINK: u64 = 5;
const ROW: u64 = 13;

/// A checksum of a set of rows, whatever their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Digest {
    pub rows: u64,
    sum: Hash,
}

impl Digest {
    pub fn add(&mut self, hash: Hash) {
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(hash));
    }

    fn remove(&mut self, hash: Hash) {
        (self.rows, self.sum) = (self.rows - 1, self.sum.wrapping_sub(hash));
    }
}

/// The keys of changes that apply has skipped and may meet again. Rows with these keys are not inserted yet.
pub type ReplayableKeys = HashSet<Hash>;

pub struct Shadow {
    pub(super) resources: Resources,
    pub(super) key: RowKey,
    entries: SpillBuffer,
    pub(super) digest: Digest,
    /// From a key to one past its latest entry. It is built at the first update or delete.
    index: Option<SpillMap>,
    /// Whether inserting has begun. From then on the shadow tracks only the rows that the subscriber lacks.
    filling: bool,
    /// How many rows are still to be inserted.
    pub missing: u64,
    /// No entry before this one is missing.
    next_missing: u64,
    /// For a table without a key: how many copies of each row the subscriber has. Apply changes one of those first.
    /// Present entries are counted when the index is built.
    pub(super) local_copies: SpillMap,
}

impl Shadow {
    pub fn new(resources: Resources, key: RowKey) -> Self {
        let (entries, local_copies) = (SpillBuffer::new(resources, 16), SpillMap::new(resources, 8, 0));
        let (digest, index, filling, missing, next_missing) = Default::default();
        Self { resources, key, entries, digest, index, filling, missing, next_missing, local_copies }
    }

    pub fn rows(&self) -> u64 {
        self.digest.rows
    }

    /// The size of the entries that inserting has yet to look at.
    pub fn unread_bytes(&self) -> u64 {
        self.entries.end - self.next_missing
    }

    pub fn push(&mut self, line: &[u8]) {
        let at = self.entries.end;
        let link = self.index.as_mut().map_or(0, |index| index.update(self.key.hash(line), |_| at + 1));
        let mut header = [RowState::Missing as u8; ROW as usize];
        header[LENGTH as usize..LINK as usize].copy_from_slice(&(line.len() as u32).to_ne_bytes());
        header[LINK as usize..].copy_from_slice(&link.to_ne_bytes());
        self.entries.append(&header);
        self.entries.append(line);
        self.digest.add(row::hash(line));
        self.missing += 1;
    }

    /// The state of the entry at this offset, and the offset of the next.
    fn header(&mut self, at: u64) -> (RowState, u64) {
        let [state, length @ ..]: [u8; LINK as usize] = self.entries.array(at);
        let state = [RowState::Gone, RowState::Missing, RowState::Present][usize::from(state)];
        (state, at + ROW + u64::from(u32::from_ne_bytes(length)))
    }

    fn read_onto(&mut self, at: u64, next: u64, onto: &mut Vec<u8>) {
        self.entries.read_onto(at + ROW, (next - at - ROW) as usize, onto);
    }

    pub(super) fn set_state(&mut self, at: u64, from: RowState, to: RowState) {
        if from != to {
            self.entries.write(at, &[to as u8]);
            self.missing = self.missing + u64::from(to == RowState::Missing) - u64::from(from == RowState::Missing);
        }
    }

    /// The row of a missing entry, which counts as present from now on.
    pub(super) fn take_entry(&mut self, at: u64) -> Vec<u8> {
        let ((state, next), mut line) = (self.header(at), Vec::new());
        self.read_onto(at, next, &mut line);
        self.set_state(at, state, RowState::Present);
        line
    }

    /// Visits each entry that is not gone.
    pub(super) fn each(&mut self, mut visit: impl FnMut(&mut Self, u64, RowState, &[u8])) {
        let (mut at, mut line) = (self.entries.start, Vec::new());
        while at < self.entries.end {
            let (state, next) = self.header(at);
            if state != RowState::Gone {
                line.clear();
                self.read_onto(at, next, &mut line);
                visit(self, at, state, &line);
            }
            at = next;
        }
    }

    /// Whether applying the change needs every row to be here, and the index.
    pub fn needs_index(&self, change: &Change) -> bool {
        self.index.is_none() && change.kind != ChangeKind::Insert
    }

    pub(super) fn drop_index(&mut self) {
        self.index = None;
    }

    fn build_index(&mut self) {
        let mut index = SpillMap::new(self.resources, 4, if self.filling { self.missing } else { self.rows() });
        self.each(|shadow, at, state, line| {
            if state == RowState::Missing || !shadow.filling {
                let link = index.update(shadow.key.hash(line), |_| at + 1);
                shadow.entries.write(at + LINK, &link.to_ne_bytes());
            } else if shadow.key.is_whole_row() {
                shadow.local_copies.add(row::hash(line));
            }
        });
        self.index = Some(index);
    }

    /// Removes a row with this key, and returns it.
    fn remove(&mut self, key: Hash) -> Option<Vec<u8>> {
        loop {
            let entries = &mut self.entries;
            let earlier = |link: u64| link.checked_sub(1).map_or(0, |at| entries.number(at + LINK));
            let at = self.index.as_mut()?.update(key, earlier).checked_sub(1)?;
            let (state, next) = self.header(at);
            if state == RowState::Missing || state == RowState::Present && !self.filling {
                let mut line = Vec::new();
                self.read_onto(at, next, &mut line);
                self.set_state(at, state, RowState::Gone);
                self.digest.remove(row::hash(&line));
                return Some(line);
            }
        }
    }

    /// Does what apply does with the change. A change that finds no row is ignored.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        if change.kind == ChangeKind::Opaque {
            return Err(outdated("It was truncated or altered on the publisher."));
        }
        if self.needs_index(change) {
            self.build_index();
        }
        let counts_copies = self.filling && self.key.is_whole_row();
        if change.kind == ChangeKind::Insert {
            if counts_copies {
                self.local_copies.add(row::hash(&change.new));
            } else if !self.filling {
                // A row filter can turn an update into an insert that lacks a value.
                if row::fields(&change.new).any(|field| field == row::UNCHANGED) {
                    return Err(outdated("A row came into the publication's filter without one of its values."));
                }
                self.push(&change.new);
            }
            return Ok(());
        }
        let (key, stays) = (self.key.hash(&change.old), change.kind == ChangeKind::Update);
        if counts_copies && self.local_copies.take(key) {
            if stays {
                self.local_copies.add(row::hash(&row::merged(&change.old, &change.new)));
            }
        } else if let Some(old) = self.remove(key).filter(|_| stays) {
            self.push(&row::merged(&old, &change.new));
        }
        Ok(())
    }

    /// Call it after the last comparison, and before any further change.
    pub fn begin_filling(&mut self) {
        (self.filling, self.index) = (true, None);
    }

    /// The keys of the row before and after the change.
    pub fn keys_of(&self, change: &Change) -> [Hash; 2] {
        match change.kind {
            ChangeKind::Update => [&change.old, &row::merged(&change.old, &change.new)].map(|line| self.key.hash(line)),
            ChangeKind::Delete => [self.key.hash(&change.old); 2],
            ChangeKind::Insert | ChangeKind::Opaque => [self.key.hash(&change.new); 2],
        }
    }

    /// The offset after the last entry.
    pub fn end(&self) -> u64 {
        self.entries.end
    }

    /// Skips to the first missing row.
    pub fn seek_missing(&mut self) {
        while self.next_missing < self.entries.end {
            match self.header(self.next_missing) {
                (RowState::Missing, _) => break,
                (_, next) => self.next_missing = next,
            }
        }
    }

    /// Looks at about `bytes` of entries before `end`, and appends the missing rows to `lines`. They count as present
    /// from then on. Rows that are held back move to the end of the shadow. Returns false if no entry was left.
    pub fn take_missing(&mut self, held_back: &ReplayableKeys, end: u64, bytes: u64, lines: &mut Vec<u8>) -> bool {
        if self.next_missing >= end {
            return false;
        }
        let stop = end.min(self.next_missing + bytes);
        while self.next_missing < stop {
            let at = self.next_missing;
            let (state, next) = self.header(at);
            self.next_missing = next;
            if state != RowState::Missing {
                continue;
            }
            let start = lines.len();
            self.read_onto(at, next, lines);
            if !held_back.is_empty() && held_back.contains(&self.key.hash(&lines[start..])) {
                self.set_state(at, state, RowState::Gone);
                self.digest.remove(row::hash(&lines[start..]));
                self.push(&lines.split_off(start));
                continue;
            }
            self.set_state(at, state, RowState::Present);
            if self.index.is_some() && self.key.is_whole_row() {
                self.local_copies.add(row::hash(&lines[start..]));
            }
            lines.push(b'\n');
        }
        // Nothing reads these entries again, so they need never be written to the file.
        if self.index.is_none() && !self.key.is_whole_row() {
            self.entries.start = self.next_missing;
        }
        true
    }
}
