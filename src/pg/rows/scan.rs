//! Reading a table's rows as `COPY TO` would write them.

use std::ptr::null_mut;

use partrep_core::copy::RowVersion;

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::value::{RowPrinter, open};
use crate::pg::{Snapshot, allow_cancel, xact};

/// # Safety
/// The slot holds a row of a table.
pub(super) unsafe fn xmin(slot: *mut pg_sys::TupleTableSlot) -> u32 {
    // SAFETY: as the caller promises.
    unsafe { pg_sys::slot_getsysattr(slot, pg_sys::MinTransactionIdAttributeNumber, &mut false) }.value() as u32
}

impl Snapshot {
    /// Gives `each` these columns of every row of a plain table, without a line end. It checks no
    /// privilege and no policy.
    pub fn scan(&self, oid: Oid, columns: &[String], mut each: impl FnMut(&[u8], RowVersion)) {
        // SAFETY: the table is a plain one, and the slot has its columns. What a row allocates is
        // freed after it.
        xact::temp_context(|| unsafe {
            let table = open(oid);
            assert_eq!(table.kind(), pg_sys::RELKIND_RELATION);
            let mut printer = RowPrinter::new(&table, columns);
            let slot = pg_sys::table_slot_create(table.relation, null_mut());
            let scan = pg_sys::table_beginscan_strat(table.relation, self.0, 0, null_mut(), true, false);
            let (outer, mut line) = (pg_sys::CurrentMemoryContext, Vec::new());
            let per_row = (*pg_sys::CreateStandaloneExprContext()).ecxt_per_tuple_memory;
            while pg_sys::table_scan_getnextslot(scan, pg_sys::ScanDirection::ForwardScanDirection, slot) {
                allow_cancel();
                pg_sys::CurrentMemoryContext = per_row;
                printer.print(slot, &mut line);
                let (block, offset) = pgrx::itemptr::item_pointer_get_both((*slot).tts_tid);
                pg_sys::CurrentMemoryContext = outer;
                each(&line, RowVersion { table: oid, block, offset, xmin: xmin(slot) });
                pg_sys::MemoryContextReset(per_row);
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_sys::table_endscan(scan);
        });
    }
}
