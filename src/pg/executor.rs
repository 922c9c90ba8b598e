//! The executor state that changing a table's rows needs.

use std::ptr::null_mut;

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::relation::Open;
use super::{Snapshot, compat, xact};

/// One table, open for writing. The pointers last as long as the call of [`modify`].
pub struct WriteTarget {
    pub table: Open,
    pub state: *mut pg_sys::EState,
    pub info: *mut pg_sys::ResultRelInfo,
    pub recheck: pg_sys::EPQState,
    /// An empty slot with the table's columns.
    pub slot: *mut pg_sys::TupleTableSlot,
}

/// Runs `body` under a fresh snapshot, and makes its changes visible to what follows.
pub fn modify(oid: Oid, body: impl FnOnce(&mut WriteTarget)) {
    // SAFETY: all is allocated in the temporary context, and released below or by the abort after an error.
    let run = |snapshot: &Snapshot| unsafe {
        let (table, mut recheck) = (Open::to_write(oid), pg_sys::EPQState::default());
        let state = compat::executor_state(table.relation, &mut recheck);
        ((*state).es_snapshot, (*state).es_output_cid) = (snapshot.0, pg_sys::GetCurrentCommandId(true));
        let info = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
        pg_sys::InitResultRelInfo(info, table.relation, 1, null_mut(), 0);
        (*state).es_opened_result_relations = pg_sys::lappend(null_mut(), info.cast());
        let slot = pg_sys::table_slot_create(table.relation, &raw mut (*state).es_tupleTable);
        let mut target = WriteTarget { table, state, info, recheck, slot };
        // TOAST, triggers and index expressions need one, and DETACH CONCURRENTLY ends with none.
        pg_sys::PushActiveSnapshot(snapshot.0);
        body(&mut target);
        pg_sys::PopActiveSnapshot();
        pg_sys::EvalPlanQualEnd(&mut target.recheck);
        pg_sys::ExecCloseIndices(info);
        pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
        pg_sys::FreeExecutorState(state);
        pg_sys::CommandCounterIncrement();
    };
    xact::temp_context(|| Snapshot::with(run));
}
