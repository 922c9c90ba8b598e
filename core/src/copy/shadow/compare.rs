//! Comparing the shadow with the local rows, as multisets.

use super::buffer::SpillBuffer;
use super::copy::{Digest, RowState};
use super::map::SpillMap;
use super::row::{Hash, RowKey};
use super::{Differences, RepairPolicy, Resources, RowVersion, Shadow, WrongRows, row};
use crate::model::Oid;

const WORD: u64 = size_of::<u128>() as u64;

/// What a comparison leaves to do, besides inserting.
pub struct Repairs {
    pub to_delete: WrongRows,
    pub to_update: WrongRows,
}

impl Repairs {
    pub fn none(resources: Resources) -> Self {
        Self { to_delete: WrongRows::new(resources), to_update: WrongRows::new(resources) }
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
    /// Its rows as if they were all in this local table.
    pub fn into_local_rows(mut self, table: Oid) -> LocalRows {
        let mut rows = LocalRows::new(self.resources, self.key.clone());
        self.each(|_, _, _, line| rows.push(line, RowVersion { table, block: 0, offset: 0, xmin: 0 }));
        rows
    }

    /// The rows to insert stay marked as missing.
    pub fn compare(&mut self, mut local: LocalRows, policy: &RepairPolicy) -> (Differences, Repairs) {
        let (resources, mut counts) = (self.resources, Differences::default());
        let mut repairs = Repairs::none(resources);
        self.drop_index();
        self.local_copies = SpillMap::new(resources, 8, 0);
        if local.digest == self.digest {
            // The states are left as they are, since none is read when no row is missing.
            self.missing = 0;
            return (counts, repairs);
        }
        if local.count() == 0 && self.missing == self.rows() {
            return (Differences { missing: self.missing, ..counts }, repairs);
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
            return (counts, repairs);
        }

        let may_delete = !policy.only_if_missing || counts.missing > 0;
        // From a key to one past its entry.
        let mut replacements = SpillMap::new(resources, 8, 0);
        if !self.key.is_whole_row() {
            self.each_missing_key(|_, at, key| {
                missing_keys.add(key);
                if policy.replace {
                    replacements.update(key, |_| at + 1);
                }
            });
        }
        local.each(|hash, key, version| {
            if *buckets.of(hash) == 0 || !unmatched.take(hash) {
                return;
            }
            let is_different = missing_keys.take(key);
            *(if is_different { &mut counts.different } else { &mut counts.extra }) += 1;
            let is_wrong = if is_different {
                policy.replace
            } else {
                may_delete && policy.delete_extra_in.contains(&version.table)
            };
            if let Some(at) = is_different.then(|| replacements.update(key, |_| 0).checked_sub(1)).flatten() {
                repairs.to_update.push(version, &self.take_entry(at));
            } else if is_wrong {
                repairs.to_delete.push(version, &[]);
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
        (counts, repairs)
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
