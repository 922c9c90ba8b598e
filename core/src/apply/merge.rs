//! How many of the publisher's transactions one local transaction may hold.

use std::time::{Duration, Instant};

use crate::model::Oid;

/// The longest that a transaction's commit is put off.
const LONGEST: Duration = Duration::from_millis(100);
const MOST_ROWS: usize = 20_000;
/// The earlier versions of a row cannot be pruned until the commit.
const MOST_REWRITES: usize = 1000;
/// A transaction on more tables than this gains nothing from sharing a commit.
const MOST_TABLES: usize = 64;

/// One local transaction.
#[derive(Debug, Default)]
pub struct Merge {
    /// When the first commit was put off.
    since: Option<Instant>,
    rows: usize,
    /// Those that have yet to be found fit for merging.
    pub tables: Vec<Oid>,
    is_forbidden: bool,
}

impl Merge {
    pub fn is_merged(&self) -> bool {
        self.since.is_some()
    }

    #[inline]
    pub fn note_row(&mut self, table: Oid) {
        self.rows += 1;
        if !self.is_merged() && !self.is_forbidden && !self.tables.contains(&table) {
            self.tables.push(table);
            self.is_forbidden = self.tables.len() > MOST_TABLES;
        }
    }

    /// It holds something other than rows.
    pub fn forbid(&mut self) {
        self.is_forbidden = true;
    }

    /// `rewrites` are the updates of rows that this local transaction has written.
    pub fn has_room(&self, rewrites: usize, now: Instant) -> bool {
        let is_young = self.since.is_none_or(|since| now - since < LONGEST);
        !self.is_forbidden && (1..MOST_ROWS).contains(&self.rows) && rewrites < MOST_REWRITES && is_young
    }

    pub fn put_off_commit(&mut self, now: Instant) {
        self.since.get_or_insert(now);
        self.tables.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_ends_a_merge() {
        let start = Instant::now();
        let after = |rows| {
            let mut merge = Merge::default();
            (0..rows).for_each(|_| merge.note_row(7));
            merge.put_off_commit(start);
            merge.put_off_commit(start + LONGEST / 2);
            merge
        };
        assert!(after(MOST_ROWS - 1).has_room(MOST_REWRITES - 1, start + LONGEST / 2));
        assert!(!after(0).has_room(0, start) && !after(MOST_ROWS).has_room(0, start));
        assert!(!after(1).has_room(MOST_REWRITES, start) && !after(1).has_room(0, start + LONGEST));
    }
}
