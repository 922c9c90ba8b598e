//! Deleting rows by `ctid`, as the apply worker deletes: row triggers fire, but no rule or statement trigger.

use partrep_core::copy::RowVersion;
use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::scan::xmin;
use super::value::RowPrinter;
use crate::pg::executor;

#[derive(Debug, Default)]
pub struct Deleted {
    pub rows: u64,
    /// Whether some had been updated or deleted since their places were noted.
    pub were_changed: bool,
    /// The keys of the first ones, as `COPY TO` writes them.
    pub keys: Vec<Vec<u8>>,
}

/// Deletes rows of a plain table, as its owner and with writers locked out. It notes the `key` of up to `most_keys`.
pub fn delete(oid: Oid, places: &[RowVersion], key: &[String], most_keys: usize, deleted: &mut Deleted) {
    // SAFETY: the table is a plain one, and each place is checked to lie within it before it is read.
    executor::modify(oid, |target| unsafe {
        assert_eq!(target.table.kind(), pg_sys::RELKIND_RELATION);
        let (relation, snapshot, slot) = (target.table.relation, (*target.state).es_snapshot, target.slot);
        let (scan, mut tid) = (pg_sys::table_beginscan_tid(relation, snapshot), pg_sys::ItemPointerData::default());
        let mut printer = RowPrinter::new(&target.table, key);
        pg_sys::AfterTriggerBeginQuery();
        for place in places {
            pg_sys::ItemPointerSet!((&raw mut tid), (place.block), (place.offset));
            let is_valid = pg_sys::table_tuple_tid_valid(scan, &mut tid);
            let is_there = is_valid && pg_sys::table_tuple_fetch_row_version(relation, &mut tid, snapshot, slot);
            if !is_there || xmin(slot) != place.xmin {
                deleted.were_changed = true;
                continue;
            }
            if deleted.keys.len() < most_keys {
                printer.print(slot, deleted.keys.push_mut(Vec::new()));
            }
            pg_sys::ExecSimpleRelationDelete(target.info, target.state, &mut target.recheck, slot);
            deleted.rows += 1;
        }
        pg_sys::AfterTriggerEndQuery(target.state);
        pg_sys::table_endscan(scan);
    });
}
