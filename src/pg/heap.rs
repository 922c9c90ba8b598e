//! Writing our own relations with no trigger, no privilege check, and no objection to a materialized view.

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::datum::form_tuple;
use super::executor::WriteTarget;
use super::{Value, compat, executor, role, text};

/// Inserts the row, or puts it in place of the one at this `ctid`.
pub fn write(table: Oid, replaced: Option<&str>, row: Vec<Value>) {
    modify(table, |target| write_row(target, replaced, row));
}

pub fn delete(table: Oid, ctids: &[String]) {
    if !ctids.is_empty() {
        modify(table, |target| ctids.iter().for_each(|ctid| delete_row(target, position(ctid))));
    }
}

/// A superuser may have added an index on an expression, which must not run with the caller's rights.
fn modify(table: Oid, change: impl FnOnce(&mut WriteTarget)) {
    role::as_owner_of(table, || executor::modify(table, change));
}

fn write_row(target: &WriteTarget, replaced: Option<&str>, row: Vec<Value>) {
    // SAFETY: the tuple has the table's columns. The indexes are closed with the target.
    unsafe {
        pg_sys::ExecForceStoreHeapTuple(form_tuple((*target.table.relation).rd_att, row), target.slot, false);
        pg_sys::ExecOpenIndices(target.info, false);
        compat::write_row(target.state, target.info, replaced.map(position), target.slot);
    }
}

fn delete_row(target: &WriteTarget, tid: pg_sys::ItemPointer) {
    // SAFETY: the position is that of a row that was just read or written. One that has been changed meanwhile raises.
    unsafe { pg_sys::simple_table_tuple_delete(target.table.relation, tid, (*target.state).es_snapshot) }
}

fn position(ctid: &str) -> pg_sys::ItemPointer {
    text::input(pg_sys::TIDOID, -1, ctid).cast_mut_ptr()
}
