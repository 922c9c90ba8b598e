//! Deleting rows by their places, as the apply worker deletes: with row triggers, and nothing else.

use std::ptr::null_mut;

use partrep_core::copy::shadow::Place;
use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::compat;
use super::scan::{Snapshot, xmin};
use crate::pg::relation::Open;
use crate::pg::xact;

#[derive(Debug, Clone, Copy, Default)]
pub struct Deleted {
    pub rows: u64,
    /// Whether some had been updated or deleted since their places were noted.
    pub were_changed: bool,
}

/// Deletes rows of a plain table, as its owner and with writers locked out. With `follow`, the
/// latest version of an updated row goes too. The snapshot that saw the rows must then still be
/// held, or their places may have been reused.
pub fn delete(oid: Oid, places: &[Place], follow: bool, deleted: &mut Deleted) {
    // SAFETY: the table is a plain one, and each place is checked to lie within it before it is read.
    let delete_each = |snapshot: &Snapshot| unsafe {
        let table = Open::to_write(oid);
        assert_eq!(table.kind(), pg_sys::RELKIND_RELATION);
        let (relation, mut recheck) = (table.relation, pg_sys::EPQState::default());
        let state = compat::executor_state(relation, &mut recheck);
        ((*state).es_snapshot, (*state).es_output_cid) = (snapshot.0, pg_sys::GetCurrentCommandId(true));
        let target = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
        pg_sys::InitResultRelInfo(target, relation, 1, null_mut(), 0);
        (*state).es_opened_result_relations = pg_sys::lappend(null_mut(), target.cast());
        let slot = pg_sys::table_slot_create(relation, &raw mut (*state).es_tupleTable);
        let scan = pg_sys::table_beginscan_tid(relation, snapshot.0);
        pg_sys::PushActiveSnapshot(snapshot.0);
        pg_sys::AfterTriggerBeginQuery();
        for place in places {
            let mut tid = pg_sys::ItemPointerData::default();
            pgrx::itemptr::item_pointer_set_all(&mut tid, place.block, place.offset);
            let is_valid = pg_sys::table_tuple_tid_valid(scan, &mut tid);
            let fetch = |tid: &mut _| pg_sys::table_tuple_fetch_row_version(relation, tid, snapshot.0, slot);
            if !(is_valid && fetch(&mut tid) && xmin(slot) == place.xmin) {
                deleted.were_changed = true;
                if !(is_valid && follow) {
                    continue;
                }
                pg_sys::table_tuple_get_latest_tid(scan, &mut tid);
                if !fetch(&mut tid) {
                    continue;
                }
            }
            pg_sys::ExecSimpleRelationDelete(target, state, &mut recheck, slot);
            deleted.rows += 1;
        }
        pg_sys::AfterTriggerEndQuery(state);
        pg_sys::PopActiveSnapshot();
        pg_sys::table_endscan(scan);
        pg_sys::EvalPlanQualEnd(&mut recheck);
        pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
        pg_sys::FreeExecutorState(state);
        pg_sys::CommandCounterIncrement();
    };
    xact::temp_context(|| Snapshot::with(delete_each));
}
