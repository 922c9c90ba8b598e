//! What a worker loads in one transaction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Piece;

/// From this size on, building a table's indexes afterwards is faster than inserting into them.
const REBUILD_FROM_BYTES: u64 = 128 * 1024;
/// Small tables share a transaction, which keeps a lock on each.
const SMALL_PER_BATCH: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub pieces: Vec<Piece>,
    /// All go into one plain table, whose indexes are built afterwards.
    pub rebuild: bool,
}

impl Batch {
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes).sum()
    }
}

/// The largest first, so that the workers end at about the same time.
pub fn batches(pieces: Vec<Piece>) -> Vec<Batch> {
    let mut by_table: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for piece in pieces {
        by_table.entry((piece.into, piece.routed.then_some(piece.leaf))).or_default().push(piece);
    }
    let (mut batches, mut small) = (Vec::new(), Vec::new());
    for ((_, routed), pieces) in by_table {
        let batch = Batch { pieces, rebuild: routed.is_none() };
        if batch.bytes() >= REBUILD_FROM_BYTES { batches.push(batch) } else { small.extend(batch.pieces) }
    }
    batches.extend(small.chunks(SMALL_PER_BATCH).map(|pieces| Batch { pieces: pieces.to_vec(), rebuild: false }));
    batches.sort_by_cached_key(|batch| Reverse(batch.bytes()));
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_is_in_one_batch_and_a_rebuilt_table_in_no_other() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let count = rng.u32(..150);
            let piece = |leaf| {
                let (into, bytes) = (rng.u32(..100), 1 << rng.u32(13..19));
                Piece { leaf, bytes, into, routed: into < 10, ..Piece::default() }
            };
            let batches = batches((0..count).map(piece).collect());
            let all = || batches.iter().flat_map(|batch| &batch.pieces);
            let mut leaves: Vec<_> = all().map(|piece| piece.leaf).collect();
            leaves.sort_unstable();
            assert_eq!(leaves, Vec::from_iter(0..count));
            assert!(batches.is_sorted_by_key(|batch| Reverse(batch.bytes())));
            for Batch { pieces, .. } in batches.iter().filter(|batch| batch.rebuild) {
                assert!(pieces.iter().all(|piece| piece.into == pieces[0].into && !piece.routed));
                assert_eq!(all().filter(|piece| piece.into == pieces[0].into).count(), pieces.len());
            }
        }
    }
}
