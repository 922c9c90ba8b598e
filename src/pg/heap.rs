//! Writing our own tables as the server writes its catalogs: with no trigger, no grant, and no
//! objection to a materialized view.

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::datum::{Value, form_tuple};
use super::relation::Open;
use super::rows::Snapshot;
use super::{text, xact};

/// Inserts the row, or puts it in place of the one at this `ctid`.
pub fn write(table: Oid, replaced: Option<&str>, row: Vec<Value>) {
    // SAFETY: the tuple has the table's columns. A stale position raises.
    changing(table, |table| unsafe {
        let tuple = form_tuple((*table).rd_att, row);
        match replaced {
            Some(ctid) => pg_sys::CatalogTupleUpdate(table, position(ctid), tuple),
            None => pg_sys::CatalogTupleInsert(table, tuple),
        }
    });
}

pub fn delete(table: Oid, ctids: &[String]) {
    for ctid in ctids {
        // SAFETY: a stale position raises.
        changing(table, |table| unsafe { pg_sys::CatalogTupleDelete(table, position(ctid)) });
    }
}

/// Leaves the row in the write-ahead log and nowhere else. The table must have no index.
pub fn insert_and_delete(table: Oid, row: Vec<Value>) {
    // SAFETY: the tuple has the table's columns, and the insert sets its position.
    changing(table, |table| unsafe {
        let tuple = form_tuple((*table).rd_att, row);
        pg_sys::simple_heap_insert(table, tuple);
        pg_sys::CommandCounterIncrement();
        pg_sys::simple_heap_delete(table, &raw mut (*tuple).t_self);
    });
}

fn changing(table: Oid, change: impl FnOnce(pg_sys::Relation)) {
    // TOAST needs a snapshot, and DETACH CONCURRENTLY ends with none.
    Snapshot::with(|_| xact::temp_context(|| change(Open::to_write(table).relation)));
    // SAFETY: makes the change visible to what follows.
    unsafe { pg_sys::CommandCounterIncrement() }
}

fn position(ctid: &str) -> pg_sys::ItemPointer {
    text::input(pg_sys::TIDOID, -1, ctid).cast_mut_ptr()
}
