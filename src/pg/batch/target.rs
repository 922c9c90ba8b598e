//! A local table that rows are sent to: reading their values, and routing them to its leaves.

use std::collections::hash_map::Entry;
use std::ptr::null_mut;

use partrep_core::apply::{Places, Row, SlowPath};
use partrep_core::model::{Action, Oid};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, TupleTableSlot};
use pgrx::{PgBox, PgList};
use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::leaf::{Leaf, Shared, SlotPool};
use crate::pg::sys::server;
use crate::pg::{compat, memory};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    /// The row is missing, somebody is changing it, or it leaves its leaf. All earlier rows have been written.
    Unusual,
    /// The local table, and why none of its rows can be applied here.
    Refused(Oid, SlowPath),
}

pub struct Target {
    table: pg_sys::Relation,
    state: *mut pg_sys::EState,
    row_context: pg_sys::MemoryContext,
    info: *mut pg_sys::ResultRelInfo,
    routing: Option<(*mut pg_sys::ModifyTableState, *mut pg_sys::PartitionTupleRouting)>,
    columns: Columns,
    /// For the row that is inserted or looked for, and for the new values of an update.
    slots: [*mut TupleTableSlot; 2],

    /// The bytes of an update's key.
    key: Vec<u8>,
    leaves: FxHashMap<*mut pg_sys::ResultRelInfo, Leaf>,
    pool: SlotPool,
    may_regroup: bool,
}

impl Target {
    /// # Safety
    /// This is an apply worker in a transaction, and the current context lasts until `close`.
    pub unsafe fn open(
        remote: Oid,
        may_regroup: impl FnOnce(Oid) -> Result<bool, SlowPath>,
    ) -> Result<Self, (Oid, SlowPath)> {
        // SAFETY: as the caller promises. An entry cannot be open twice, so it is closed at once and only read.
        unsafe {
            let entry = pg_guard_ffi_boundary(|| server::logicalrep_rel_open(remote, pg_sys::RowExclusiveLock as _));
            pg_guard_ffi_boundary(|| server::logicalrep_rel_close(entry, pg_sys::NoLock as _));
            let (entry, local) = (&*entry, (*entry).localreloid);
            if entry.state as u8 != b'r' {
                return Err((local.into(), SlowPath::NotReady));
            }
            let ancestors = pg_guard_ffi_boundary(|| server::get_partition_ancestors(local));
            let root = PgList::<()>::from_pg(ancestors).iter_oid().last().unwrap_or(local);
            let may_regroup = may_regroup(root.into()).map_err(|cause| (local.into(), cause))?;
            let table = pg_sys::table_open(local, pg_sys::NoLock as _);
            Ok(compat::as_apply_role(table, || Self::new(table, entry, may_regroup)))
        }
    }

    unsafe fn new(table: pg_sys::Relation, entry: &server::LogicalRepRelMapEntry, may_regroup: bool) -> Self {
        // SAFETY: as `create_edata_for_relation` and `apply_handle_tuple_routing` do it.
        unsafe {
            let state = compat::executor_state(table, &mut pg_sys::EPQState::default());
            let info = PgBox::<pg_sys::ResultRelInfo>::alloc0().into_pg();
            pg_sys::InitResultRelInfo(info, table, 1, null_mut(), 0);
            let routing = ((*(*table).rd_rel).relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE).then(|| {
                let mut node = PgBox::<pg_sys::ModifyTableState>::alloc_node(pg_sys::NodeTag::T_ModifyTableState);
                (node.ps.state, node.operation, node.resultRelInfo) = (state, pg_sys::CmdType::CMD_INSERT, info);
                (node.into_pg(), pg_sys::ExecSetupPartitionTupleRouting(state, table))
            });
            if routing.is_none() {
                pg_sys::ExecOpenIndices(info, false);
            }
            let slot = |()| pg_sys::ExecInitExtraTupleSlot(state, (*table).rd_att, &raw const pg_sys::TTSOpsVirtual);
            Self {
                table,
                state,
                row_context: (*pg_sys::MakePerTupleExprContext(state)).ecxt_per_tuple_memory,
                info,
                routing,
                columns: Columns::new(table, entry),
                slots: [(); 2].map(slot),

                key: Vec::new(),
                leaves: FxHashMap::default(),
                pool: SlotPool::for_tree((*table).rd_att),
                may_regroup,
            }
        }
    }

    /// # Safety
    /// It is open.
    pub unsafe fn apply(&mut self, row: Row, shared: &mut Shared, places: &mut Places) -> Outcome {
        // SAFETY: nothing of the last row is still in use.
        unsafe {
            server::MemoryContextReset(self.row_context);
            memory::within(self.row_context, || compat::as_apply_role(self.table, || self.change(row, shared, places)))
        }
    }

    #[inline]
    unsafe fn change(&mut self, row: Row, shared: &mut Shared, places: &mut Places) -> Outcome {
        // SAFETY: the slots have the table's columns, and each leaf is a result relation of the state.
        unsafe {
            let ([first, second], state) = (self.slots, self.state);
            if !self.columns.store(row.first, first) || row.second.is_some_and(|new| !self.columns.store(new, second)) {
                return Outcome::Unusual;
            }
            if row.action == Action::Insert {
                self.columns.fill_defaults(first, (*state).es_per_tuple_exprcontext);
            }
            let route = |(node, routing)| pg_sys::ExecFindPartition(node, self.info, routing, first, state);
            let info = self.routing.map_or(self.info, route);
            let leaf = match self.leaves.entry(info) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let open = || Leaf::open(state, info, self.routing.is_some(), shared);
                    match memory::within((*state).es_query_cxt, open) {
                        Ok(leaf) => new.insert(leaf),
                        Err(cause) => return Outcome::Refused((*self.table).rd_id.into(), cause),
                    }
                }
            };
            if row.action == Action::Insert {
                leaf.insert(first, shared);
                if !self.may_regroup {
                    leaf.flush(&mut self.pool, places);
                }
                return Outcome::Applied;
            }
            leaf.flush(&mut self.pool, places);
            let is_applied = if row.action == Action::Update {
                self.key.clear();
                if row.second.is_none() {
                    self.columns.write_key(row.first, &mut self.key);
                }
                leaf.update(first, row.second.map_or(first, |_| second), &self.columns, &self.key, shared, places)
            } else {
                leaf.delete(first, &self.columns, places)
            };
            if is_applied { Outcome::Applied } else { Outcome::Unusual }
        }
    }

    /// # Safety
    /// It is open, and no row is being applied.
    pub unsafe fn flush(&mut self, places: &mut Places) {
        // SAFETY: as the caller promises.
        unsafe {
            compat::as_apply_role(self.table, || {
                for leaf in self.leaves.values_mut().filter(|leaf| leaf.has_buffered_rows()) {
                    server::MemoryContextReset(self.row_context);
                    memory::within(self.row_context, || leaf.flush(&mut self.pool, places));
                }
            });
        }
    }

    /// # Safety
    /// It is open, and has been flushed.
    pub unsafe fn close(self) {
        // SAFETY: as `finish_edata` does it. The tables stay locked.
        unsafe {
            self.leaves.into_values().for_each(|leaf| leaf.close());
            pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
            match self.routing {
                Some((node, routing)) => pg_sys::ExecCleanupTupleRouting(node, routing),
                None => pg_sys::ExecCloseIndices(self.info),
            }
            pg_sys::FreeExecutorState(self.state);
            pg_sys::table_close(self.table, pg_sys::NoLock as _);
        }
    }
}
