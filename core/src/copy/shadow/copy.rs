//! The publisher's rows of one unit, at some position of the stream.

use std::collections::HashSet;

use super::outdated;
use super::queue::{Change, Kind};
use super::row::{self, Hash, Key};
use super::store::{Resources, Store};
use super::tally::Tally;
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    Gone,
    /// Not known to be on the subscriber.
    Wanted,
    Present,
}

/// A record is its state, the row's length, a link to an earlier record with the same key, and the row.
const LENGTH: u64 = 1;
const LINK: u64 = 5;
const ROW: u64 = 13;

/// The same for the same rows in any order.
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

/// The keys of changes that apply has skipped and may meet again. Rows with these must wait.
#[derive(Default)]
pub struct Window(HashSet<Hash>);

impl Window {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Shadow {
    pub(super) resources: Resources,
    pub(super) key: Key,
    records: Store,
    pub(super) digest: Digest,
    /// From a key to one past its latest record. A quiet table never needs it.
    index: Option<Tally>,
    /// From then on it tracks only the rows that the subscriber lacks.
    filling: bool,
    pub(super) wanted: u64,
    /// No record before this one is wanted.
    next_wanted: u64,
    /// Without a key: how many of each row the subscriber has, since apply changes those first.
    /// Present records are counted when the index is built.
    pub(super) local_copies: Tally,
}

impl Shadow {
    pub fn new(resources: Resources, key: Key) -> Self {
        Self {
            resources,
            key,
            records: Store::new(resources, 16),
            digest: Digest::default(),
            index: None,
            filling: false,
            wanted: 0,
            next_wanted: 0,
            local_copies: Tally::new(resources, 8, 0),
        }
    }

    pub fn rows(&self) -> u64 {
        self.digest.rows
    }

    /// How many rows are still to be inserted.
    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// About how many bytes of them are at hand.
    pub fn wanted_bytes(&self) -> u64 {
        self.records.end() - self.next_wanted
    }

    pub fn push(&mut self, line: &[u8]) {
        let at = self.records.end();
        let link = self.index.as_mut().map_or(0, |index| index.update(self.key.hash(line), |_| at + 1));
        let mut header = [State::Wanted as u8; ROW as usize];
        header[LENGTH as usize..LINK as usize].copy_from_slice(&(line.len() as u32).to_ne_bytes());
        header[LINK as usize..].copy_from_slice(&link.to_ne_bytes());
        self.records.append(&header);
        self.records.append(line);
        self.digest.add(row::hash(line));
        self.wanted += 1;
    }

    /// Its state, and where the next record is.
    fn header(&mut self, at: u64) -> (State, u64) {
        let [state, length @ ..]: [u8; LINK as usize] = self.records.array(at);
        let state = [State::Gone, State::Wanted, State::Present][usize::from(state)];
        (state, at + ROW + u64::from(u32::from_ne_bytes(length)))
    }

    fn read_onto(&mut self, at: u64, next: u64, onto: &mut Vec<u8>) {
        self.records.read_onto(at + ROW, (next - at - ROW) as usize, onto);
    }

    pub(super) fn set_state(&mut self, at: u64, from: State, to: State) {
        if from != to {
            self.records.write(at, &[to as u8]);
            self.wanted = self.wanted + u64::from(to == State::Wanted) - u64::from(from == State::Wanted);
        }
    }

    /// Visits each record that is not gone.
    pub(super) fn each(&mut self, mut visit: impl FnMut(&mut Self, u64, State, &[u8])) {
        let (mut at, mut line) = (self.records.start(), Vec::new());
        while at < self.records.end() {
            let (state, next) = self.header(at);
            if state != State::Gone {
                line.clear();
                self.read_onto(at, next, &mut line);
                visit(self, at, state, &line);
            }
            at = next;
        }
    }

    /// Whether applying the change needs every row to be here, and the index.
    pub fn needs_index(&self, change: &Change) -> bool {
        self.index.is_none() && change.kind != Kind::Insert
    }

    pub(super) fn drop_index(&mut self) {
        self.index = None;
    }

    fn build_index(&mut self) {
        let mut index = Tally::new(self.resources, 4, if self.filling { self.wanted } else { self.rows() });
        self.each(|shadow, at, state, line| {
            if state == State::Wanted || !shadow.filling {
                let link = index.update(shadow.key.hash(line), |_| at + 1);
                shadow.records.write(at + LINK, &link.to_ne_bytes());
            } else if shadow.key.is_whole_row() {
                shadow.local_copies.add(row::hash(line));
            }
        });
        self.index = Some(index);
    }

    /// Removes a row with this key, and returns it.
    fn remove(&mut self, key: Hash) -> Option<Vec<u8>> {
        loop {
            let records = &mut self.records;
            let earlier = |link: u64| link.checked_sub(1).map_or(0, |at| records.number(at + LINK));
            let at = self.index.as_mut()?.update(key, earlier).checked_sub(1)?;
            let (state, next) = self.header(at);
            if state == State::Wanted || state == State::Present && !self.filling {
                let mut line = Vec::new();
                self.read_onto(at, next, &mut line);
                self.set_state(at, state, State::Gone);
                self.digest.remove(row::hash(&line));
                return Some(line);
            }
        }
    }

    /// Does what apply does with the change. One that finds no row is another unit's.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        if change.kind == Kind::Opaque {
            return Err(outdated("It was truncated or altered on the publisher."));
        }
        if self.needs_index(change) {
            self.build_index();
        }
        let counts_copies = self.filling && self.key.is_whole_row();
        if change.kind == Kind::Insert {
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
        let (key, stays) = (self.key.hash(&change.old), change.kind == Kind::Update);
        if counts_copies && self.local_copies.take(key) {
            if stays {
                self.local_copies.add(row::hash(&row::merged(&change.old, &change.new)));
            }
        } else if let Some(old) = self.remove(key).filter(|_| stays) {
            self.push(&row::merged(&old, &change.new));
        }
        Ok(())
    }

    /// After the last comparison, and before any further change.
    pub fn begin_filling(&mut self) {
        (self.filling, self.index) = (true, None);
    }

    /// Puts the keys that the change touches in the window.
    pub fn widen(&self, window: &mut Window, change: &Change) {
        let lines = match change.kind {
            Kind::Update => [&change.old, &row::merged(&change.old, &change.new)].map(|line| self.key.hash(line)),
            Kind::Delete => [self.key.hash(&change.old); 2],
            Kind::Insert | Kind::Opaque => [self.key.hash(&change.new); 2],
        };
        window.0.extend(lines);
    }

    /// Of the records that are here now.
    pub fn end(&self) -> u64 {
        self.records.end()
    }

    /// Passes the rows that need no inserting.
    pub fn seek_wanted(&mut self) {
        while self.next_wanted < self.records.end() {
            match self.header(self.next_wanted) {
                (State::Wanted, _) => break,
                (_, next) => self.next_wanted = next,
            }
        }
    }

    /// Looks at about `bytes` of records before `end`, and appends the wanted rows as lines, which
    /// count as present from then on. Those in the window go to the back. Returns false if none was left.
    pub fn take_wanted(&mut self, window: &Window, end: u64, bytes: u64, lines: &mut Vec<u8>) -> bool {
        if self.next_wanted >= end {
            return false;
        }
        let stop = end.min(self.next_wanted + bytes);
        while self.next_wanted < stop {
            let at = self.next_wanted;
            let (state, next) = self.header(at);
            self.next_wanted = next;
            if state != State::Wanted {
                continue;
            }
            let start = lines.len();
            self.read_onto(at, next, lines);
            if !window.is_empty() && window.0.contains(&self.key.hash(&lines[start..])) {
                self.set_state(at, state, State::Gone);
                self.digest.remove(row::hash(&lines[start..]));
                self.push(&lines.split_off(start));
                continue;
            }
            self.set_state(at, state, State::Present);
            if self.index.is_some() && self.key.is_whole_row() {
                self.local_copies.add(row::hash(&lines[start..]));
            }
            lines.push(b'\n');
        }
        // Rows that pass straight through then never reach the file.
        if self.index.is_none() && !self.key.is_whole_row() {
            self.records.forget_before(self.next_wanted);
        }
        true
    }
}
