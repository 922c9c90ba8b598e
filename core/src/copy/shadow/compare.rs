//! The shadow beside the local rows, as multisets.

use serde::{Deserialize, Serialize};

use super::copy::{Digest, Shadow, State};
use super::outcome::Policy;
use super::row::{self, Hash, Key};
use super::store::{Resources, Store};
use super::tally::Tally;
use crate::model::Oid;

/// One version of a local row. Its block and offset alone may be reused after VACUUM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub table: Oid,
    pub block: u32,
    pub offset: u16,
    pub xmin: u32,
}

impl Place {
    fn packed(self) -> u128 {
        [self.table, self.block, self.offset.into(), self.xmin]
            .into_iter()
            .fold(0, |all, part| all << 32 | u128::from(part))
    }

    fn unpacked(all: u128) -> Self {
        Self { table: (all >> 96) as u32, block: (all >> 64) as u32, offset: (all >> 32) as u16, xmin: all as u32 }
    }
}

const WORD: u64 = size_of::<u128>() as u64;

/// Local rows to delete, in the order of their tables.
pub struct Doomed {
    places: Store,
    taken: u64,
}

impl Doomed {
    pub fn new(resources: Resources) -> Self {
        Self { places: Store::new(resources, 64), taken: 0 }
    }

    pub fn push(&mut self, place: Place) {
        self.places.append(&place.packed().to_ne_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.taken == self.places.end()
    }

    /// The next ones, all of one table.
    pub fn take(&mut self, at_most: usize) -> Vec<Place> {
        let mut batch: Vec<Place> = Vec::new();
        while !self.is_empty() && batch.len() < at_most {
            let place = Place::unpacked(u128::from_ne_bytes(self.places.array(self.taken)));
            if batch.first().is_some_and(|first| first.table != place.table) {
                break;
            }
            batch.push(place);
            self.taken += WORD;
        }
        batch
    }
}

/// The hash, the key and the place of each local row.
pub struct LocalRows {
    key: Key,
    entries: Store,
    digest: Digest,
}

impl LocalRows {
    pub fn new(resources: Resources, key: Key) -> Self {
        Self { key, entries: Store::new(resources, 16), digest: Digest::default() }
    }

    pub fn push(&mut self, line: &[u8], place: Place) {
        let hash = row::hash(line);
        let key = if self.key.is_whole_row() { hash } else { self.key.hash(line) };
        self.entries.append([hash, key, place.packed()].map(u128::to_ne_bytes).as_flattened());
        self.digest.add(hash);
    }

    pub fn count(&self) -> u64 {
        self.digest.rows
    }

    fn each(&mut self, mut visit: impl FnMut(Hash, Hash, Place)) {
        for at in (0..self.entries.end()).step_by(3 * WORD as usize) {
            let [hash, key, place] = [0, 1, 2].map(|word| u128::from_ne_bytes(self.entries.array(at + word * WORD)));
            visit(hash, key, Place::unpacked(place));
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub missing: u64,
    /// Pairs of rows with the same key and other values.
    pub different: u64,
    pub extra: u64,
    /// Those of the extra rows that the policy leaves.
    pub kept: u64,
}

/// The balance of the two sides' rows, by a few bits of their hashes. Where it is zero, the rows
/// need no closer look, so a few differences in a large table take little memory.
struct Buckets(Vec<u64>);

impl Buckets {
    fn of(&mut self, hash: Hash) -> &mut u64 {
        let at = hash as usize & (self.0.len() - 1);
        &mut self.0[at]
    }

    fn shift(&mut self, hash: Hash, by: fn(u64, u64) -> u64) {
        *self.of(hash) = by(*self.of(hash), (hash >> 64) as u64);
    }
}

impl Shadow {
    /// Leaves wanted the rows that are to be inserted, once the doomed ones have been deleted.
    pub fn compare(&mut self, mut local: LocalRows, policy: &Policy) -> (Counts, Doomed) {
        let (resources, mut counts) = (self.resources, Counts::default());
        let mut doomed = Doomed::new(resources);
        self.drop_index();
        self.local_copies = Tally::new(resources, 8, 0);
        if local.digest == self.digest {
            // The states are left as they are, since nothing is read once nothing is wanted.
            self.wanted = 0;
            return (counts, doomed);
        }
        if local.count() == 0 && self.wanted == self.rows() {
            return (Counts { missing: self.wanted, ..counts }, doomed);
        }

        let size = (local.count().min(resources.memory as u64 / 256) as usize).next_power_of_two();
        let mut buckets = Buckets(vec![0; size]);
        local.each(|hash, _, _| buckets.shift(hash, u64::wrapping_add));
        self.each(|_, _, _, line| buckets.shift(row::hash(line), u64::wrapping_sub));

        let (mut unmatched, mut wanted_keys) = (Tally::new(resources, 4, 0), Tally::new(resources, 8, 0));
        local.each(|hash, _, _| {
            if *buckets.of(hash) != 0 {
                unmatched.add(hash);
            }
        });
        let mut matched = 0;
        self.each(|shadow, at, state, line| {
            let hash = row::hash(line);
            let present = *buckets.of(hash) == 0 || unmatched.take(hash);
            shadow.set_state(at, state, if present { State::Present } else { State::Wanted });
            matched += u64::from(present);
        });
        counts.missing = self.wanted;
        if matched == local.count() {
            return (counts, doomed);
        }

        if !self.key.is_whole_row() {
            self.each_wanted_key(|_, _, key| wanted_keys.add(key));
        }
        local.each(|hash, key, place| {
            if *buckets.of(hash) == 0 || !unmatched.take(hash) {
                return;
            }
            let is_different = wanted_keys.take(key);
            *(if is_different { &mut counts.different } else { &mut counts.extra }) += 1;
            if if is_different { policy.replace } else { policy.delete_extra_in.contains(&place.table) } {
                doomed.push(place);
            } else if !is_different {
                counts.kept += 1;
                if self.key.is_whole_row() {
                    self.local_copies.add(hash);
                }
            }
        });
        counts.missing -= counts.different;
        if counts.different > 0 && !policy.replace {
            self.each_wanted_key(|shadow, at, key| {
                if !wanted_keys.take(key) {
                    shadow.set_state(at, State::Wanted, State::Present);
                }
            });
        }
        (counts, doomed)
    }

    fn each_wanted_key(&mut self, mut visit: impl FnMut(&mut Self, u64, Hash)) {
        self.each(|shadow, at, state, line| {
            if state == State::Wanted {
                let key = shadow.key.hash(line);
                visit(shadow, at, key);
            }
        });
    }
}
