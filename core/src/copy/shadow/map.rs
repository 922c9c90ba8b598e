//! A hash table in a [`SpillBuffer`], from the hash of a row or a key to a number.

use super::Resources;
use super::buffer::SpillBuffer;
use super::row::Hash;

/// A slot has the upper 80 bits of the hash, and below them the number.
const VALUE_BITS: u32 = 48;
const VALUE: u128 = (1 << VALUE_BITS) - 1;
const SLOT: u64 = size_of::<u128>() as u64;

/// Open addressing with linear probing. A hash that was never set maps to zero.
pub(super) struct SpillMap {
    resources: Resources,
    share: usize,
    slots: SpillBuffer,
    /// A power of two.
    capacity: u64,
    used: u64,
}

impl SpillMap {
    /// It takes `1 / share` of the memory, and twice that while it grows beyond `expected` entries.
    pub fn new(resources: Resources, share: usize, expected: u64) -> Self {
        let capacity = (expected + expected / 2).next_power_of_two().max(256);
        Self { resources, share, slots: SpillBuffer::new(resources, share), capacity, used: 0 }
    }

    fn slot(&mut self, at: u64) -> u128 {
        u128::from_ne_bytes(self.slots.array(at * SLOT))
    }

    /// Where the hash is or would go, and what is there. Slots are in the order of their hashes,
    /// so growing reads and writes in order.
    fn find(&mut self, tag: u128) -> (u64, u128) {
        let mut at = (tag >> (u128::BITS - self.capacity.ilog2())) as u64;
        loop {
            match self.slot(at) {
                slot if slot == 0 || slot & !VALUE == tag => return (at, slot),
                _ => at = (at + 1) % self.capacity,
            }
        }
    }

    pub fn get(&mut self, hash: Hash) -> u64 {
        self.update(hash, |value| value)
    }

    /// Returns the earlier number.
    pub fn update(&mut self, hash: Hash, change: impl FnOnce(u64) -> u64) -> u64 {
        let tag = hash & !VALUE | 1 << VALUE_BITS;
        let (at, slot) = self.find(tag);
        let earlier = (slot & VALUE) as u64;
        let value = change(earlier);
        if value != earlier {
            self.slots.write(at * SLOT, &(tag | u128::from(value)).to_ne_bytes());
            self.used += u64::from(slot == 0);
            if self.used > self.capacity / 4 * 3 {
                self.grow();
            }
        }
        earlier
    }

    pub fn add(&mut self, hash: Hash) {
        self.update(hash, |count| count + 1);
    }

    /// Counts one down. Returns false if the count was zero.
    pub fn take(&mut self, hash: Hash) -> bool {
        self.update(hash, |count| count.saturating_sub(1)) > 0
    }

    fn grow(&mut self) {
        let mut old = std::mem::replace(self, Self::new(self.resources, self.share, self.capacity));
        for at in 0..old.capacity {
            let slot = old.slot(at);
            if slot & VALUE != 0 {
                self.update(slot, |_| (slot & VALUE) as u64);
            }
        }
    }
}
