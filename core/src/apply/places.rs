//! Where the rows of tables without a key were last seen, by a hash of their values. These are only hints: a row that is
//! found here is compared, and one that is not is left to PostgreSQL's own scan.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::model::Oid;

/// About 60 MB.
const MOST_ROWS: usize = 3_000_000;
/// A scan that notes every row costs as much as a few that look for one.
const MISSES_BEFORE_FIRST_SCAN: u32 = 3;

/// A block, and the number of a row in it.
pub type Place = (u32, u16);

#[derive(Default)]
struct Table {
    rows: BTreeSet<(u32, Place)>,
    misses: u32,
    hits: u32,
    /// The scans in a row that were followed by fewer hits than misses.
    vain_scans: u32,
}

#[derive(Default)]
pub struct Places {
    tables: FxHashMap<Oid, Table>,
    rows: usize,
}

impl Places {
    /// The first place with this hash, which is forgotten. A scan would come to it first too.
    pub fn take(&mut self, table: Oid, hash: u32) -> Option<Place> {
        let rows = &mut self.tables.get_mut(&table)?.rows;
        let first = *rows.range((hash, (0, 0))..).next().filter(|it| it.0 == hash)?;
        rows.remove(&first);
        self.rows -= 1;
        Some(first.1)
    }

    pub fn add(&mut self, table: Oid, hash: u32, place: Place) {
        if let Some(table) = self.tables.get_mut(&table).filter(|_| self.rows < MOST_ROWS) {
            self.rows += usize::from(table.rows.insert((hash, place)));
        }
    }

    pub fn note_hit(&mut self, table: Oid) {
        self.tables.entry(table).and_modify(|it| it.hits = it.hits.saturating_add(1));
    }

    /// Returns how many rows may be noted, if it is time for a scan.
    pub fn note_miss(&mut self, table: Oid) -> Option<usize> {
        let table = self.tables.entry(table).or_default();
        table.misses += 1;
        if table.misses < MISSES_BEFORE_FIRST_SCAN << table.vain_scans {
            return None;
        }
        let vain_scans = if table.hits > table.misses { 0 } else { (table.vain_scans + 1).min(10) };
        self.rows -= std::mem::replace(table, Table { vain_scans, ..Table::default() }).rows.len();
        if self.rows > MOST_ROWS / 2 && vain_scans > 2 {
            // Other tables have taken the room, and may be long gone.
            self.tables.values_mut().for_each(|it| it.rows.clear());
            self.rows = 0;
        }
        Some(MOST_ROWS - self.rows)
    }

    /// After `note_miss` has asked for a scan.
    pub fn set(&mut self, table: Oid, rows: Vec<(u32, Place)>) {
        self.rows += rows.len();
        self.tables.entry(table).or_default().rows = rows.into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_rows_are_taken_in_the_order_of_a_scan() {
        let mut places = Places::default();
        assert_eq!([(); 3].map(|()| places.note_miss(1)), [None, None, Some(MOST_ROWS)]);
        places.set(1, vec![(9, (2, 1)), (8, (0, 1)), (9, (1, 5))]);
        places.add(1, 9, (1, 7));
        assert_eq!([(); 4].map(|()| places.take(1, 9)), [Some((1, 5)), Some((1, 7)), Some((2, 1)), None]);
        assert_eq!((places.take(1, 7), places.take(2, 8), places.rows), (None, None, 1));
    }

    #[test]
    fn rows_that_are_really_missing_cause_ever_fewer_scans() {
        let mut places = Places::default();
        assert_eq!((0..1000).filter_map(|_| places.note_miss(1)).count(), 8);
    }
}
