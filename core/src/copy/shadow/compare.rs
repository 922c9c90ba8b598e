//! Comparing the shadow with the local rows, as multisets.

use super::buffer::SpillBuffer;
use super::copy::{Digest, RowState};
use super::map::SpillMap;
use super::row::{Hash, RowKey};
use super::{Differences, RepairPolicy, Resources, Shadow, row};
use crate::model::Oid;

/// One version of a local row. Its block and offset alone may be reused after VACUUM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowVersion {
    pub table: Oid,
    pub block: u32,
    pub offset: u16,
    pub xmin: u32,
}

impl RowVersion {
    fn packed(self) -> u128 {
        let parts = [self.table, self.block, self.offset.into(), self.xmin];
        parts.into_iter().fold(0, |all, part| all << 32 | u128::from(part))
    }

    fn unpacked(all: u128) -> Self {
        Self { table: (all >> 96) as u32, block: (all >> 64) as u32, offset: (all >> 32) as u16, xmin: all as u32 }
    }
}

const WORD: u64 = size_of::<u128>() as u64;

/// Local rows to delete, in the order of their tables.
pub struct RowsToDelete {
    versions: SpillBuffer,
    taken: u64,
}

impl RowsToDelete {
    pub fn new(resources: Resources) -> Self {
        Self { versions: SpillBuffer::new(resources, 64), taken: 0 }
    }

    pub fn push(&mut self, version: RowVersion) {
        self.versions.append(&version.packed().to_ne_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.taken == self.versions.end
    }

    /// Removes and returns the next rows, which are all in one table.
    pub fn take(&mut self, at_most: usize) -> Vec<RowVersion> {
        let mut batch: Vec<RowVersion> = Vec::new();
        while !self.is_empty() && batch.len() < at_most {
            let version = RowVersion::unpacked(u128::from_ne_bytes(self.versions.array(self.taken)));
            if batch.first().is_some_and(|first| first.table != version.table) {
                break;
            }
            batch.push(version);
            self.taken += WORD;
        }
        batch
    }
}

/// The hash, the key and the version of each local row.
pub struct LocalRows {
    key: RowKey,
    entries: SpillBuffer,
    digest: Digest,
}

impl LocalRows {
    pub fn new(resources: Resources, key: RowKey) -> Self {
        Self { key, entries: SpillBuffer::new(resources, 16), digest: Digest::default() }
    }

    pub fn push(&mut self, line: &[u8], version: RowVersion) {
        let hash = row::hash(line);
        let key = if self.key.is_whole_row() { hash } else { self.key.hash(line) };
        self.entries.append([hash, key, version.packed()].map(u128::to_ne_bytes).as_flattened());
        self.digest.add(hash);
    }

    pub fn count(&self) -> u64 {
        self.digest.rows
    }

    fn each(&mut self, mut visit: impl FnMut(Hash, Hash, RowVersion)) {
        for at in (0..self.entries.end).step_by(3 * WORD as usize) {
            let [hash, key, version] = [0, 1, 2].map(|word| u128::from_ne_bytes(self.entries.array(at + word * WORD)));
            visit(hash, key, RowVersion::unpacked(version));
        }
    }
}

/// For each value of a few bits of the hash, the sum of the local rows' hashes less that of the shadow's. Rows in a
/// bucket whose sum is zero need no closer look, so a few differences in a large table take little memory.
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
    /// Returns the counts and the local rows to delete. The rows to insert after that stay marked as missing.
    pub fn compare(&mut self, mut local: LocalRows, policy: &RepairPolicy) -> (Differences, RowsToDelete) {
        let (resources, mut counts) = (self.resources, Differences::default());
        let mut to_delete = RowsToDelete::new(resources);
        self.drop_index();
        self.local_copies = SpillMap::new(resources, 8, 0);
        if local.digest == self.digest {
            // The states are left as they are, since none is read when no row is missing.
            self.missing = 0;
            return (counts, to_delete);
        }
        if local.count() == 0 && self.missing == self.rows() {
            return (Differences { missing: self.missing, ..counts }, to_delete);
        }

        let size = (local.count().min(resources.memory as u64 / 256) as usize).next_power_of_two();
        let mut buckets = Buckets(vec![0; size]);
        local.each(|hash, _, _| buckets.shift(hash, u64::wrapping_add));
        self.each(|_, _, _, line| buckets.shift(row::hash(line), u64::wrapping_sub));

        let (mut unmatched, mut missing_keys) = (SpillMap::new(resources, 4, 0), SpillMap::new(resources, 8, 0));
        local.each(|hash, _, _| {
            if *buckets.of(hash) != 0 {
                unmatched.add(hash);
            }
        });
        let mut matched = 0;
        self.each(|shadow, at, state, line| {
            let hash = row::hash(line);
            let present = *buckets.of(hash) == 0 || unmatched.take(hash);
            shadow.set_state(at, state, if present { RowState::Present } else { RowState::Missing });
            matched += u64::from(present);
        });
        counts.missing = self.missing;
        if matched == local.count() {
            return (counts, to_delete);
        }

        if !self.key.is_whole_row() {
            self.each_missing_key(|_, _, key| missing_keys.add(key));
        }
        local.each(|hash, key, version| {
            if *buckets.of(hash) == 0 || !unmatched.take(hash) {
                return;
            }
            let is_different = missing_keys.take(key);
            *(if is_different { &mut counts.different } else { &mut counts.extra }) += 1;
            if if is_different { policy.replace } else { policy.delete_extra_in.contains(&version.table) } {
                to_delete.push(version);
            } else if !is_different {
                counts.kept += 1;
                if self.key.is_whole_row() {
                    self.local_copies.add(hash);
                }
            }
        });
        counts.missing -= counts.different;
        if counts.different > 0 && !policy.replace {
            self.each_missing_key(|shadow, at, key| {
                if !missing_keys.take(key) {
                    shadow.set_state(at, RowState::Missing, RowState::Present);
                }
            });
        }
        (counts, to_delete)
    }

    fn each_missing_key(&mut self, mut visit: impl FnMut(&mut Self, u64, Hash)) {
        self.each(|shadow, at, state, line| {
            if state == RowState::Missing {
                let key = shadow.key.hash(line);
                visit(shadow, at, key);
            }
        });
    }
}
