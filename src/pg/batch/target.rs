//! A local table that rows are sent to: reading their values, and routing them to its leaves.

use std::collections::hash_map::Entry;
use std::ptr::null_mut;

use partrep_core::apply::{Places, SlowPath};
use partrep_core::model::Oid;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalRepTupleData, TupleTableSlot};
use pgrx::{PgBox, PgList};
use rustc_hash::FxHashMap;

use super::leaf::{Leaf, Shared, SlotPool};
use super::lookup::Identity;
use super::values::Values;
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

/// A column of the local table that is sent.
struct Input {
    position: usize,
    /// Its place in a message.
    field: usize,
    type_id: pg_sys::Oid,
    modifier: i32,
    /// The input and the receive function, each looked up at its first use.
    functions: [pg_sys::FmgrInfo; 2],
    parameter: pg_sys::Oid,
}

pub struct Target {
    table: pg_sys::Relation,
    state: *mut pg_sys::EState,
    row_context: pg_sys::MemoryContext,
    info: *mut pg_sys::ResultRelInfo,
    routing: Option<(*mut pg_sys::ModifyTableState, *mut pg_sys::PartitionTupleRouting)>,
    inputs: Vec<Input>,
    /// For the columns that are not sent.
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    identity: Identity,
    /// For the row that is inserted or looked for, and for the new values of an update.
    slots: [*mut TupleTableSlot; 2],
    /// Whether an update gives each column a value.
    is_set: Vec<bool>,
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
        // SAFETY: as `create_edata_for_relation` and `apply_handle_tuple_routing` do it. The map has each local column.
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
            let (columns, mut inputs, mut defaults) = (compat::attributes((*table).rd_att), Vec::new(), Vec::new());
            let mut identity = Identity { is_full: entry.remoterel.replident as u8 == b'f', columns: Vec::new() };
            for (position, column) in columns.iter().enumerate().filter(|(_, it)| !it.attisdropped) {
                if let Ok(field) = usize::try_from(*(*entry.attrmap).attnums.add(position)) {
                    let (type_id, modifier, (functions, parameter)) =
                        (column.atttypid, column.atttypmod, Default::default());
                    inputs.push(Input { position, field, type_id, modifier, functions, parameter });
                    identity
                        .columns
                        .extend(pg_sys::bms_is_member(field as _, entry.remoterel.attkeys).then_some(position));
                } else if column.attgenerated == 0 {
                    let default = pg_sys::build_column_default(table, position as i32 + 1);
                    let prepare = || pg_sys::ExecInitExpr(pg_sys::expression_planner(default.cast()), null_mut());
                    defaults.extend((!default.is_null()).then(|| (position, prepare())));
                }
            }
            let slot = |()| pg_sys::ExecInitExtraTupleSlot(state, (*table).rd_att, &raw const pg_sys::TTSOpsVirtual);
            Self {
                table,
                state,
                row_context: (*pg_sys::MakePerTupleExprContext(state)).ecxt_per_tuple_memory,
                info,
                routing,
                inputs,
                defaults,
                identity,
                slots: [(); 2].map(slot),
                is_set: vec![false; columns.len()],
                key: Vec::new(),
                leaves: FxHashMap::default(),
                pool: SlotPool::for_tree((*table).rd_att),
                may_regroup,
            }
        }
    }

    /// # Safety
    /// It is open.
    pub unsafe fn apply(&mut self, tag: u8, message: &[u8], shared: &mut Shared, places: &mut Places) -> Outcome {
        // SAFETY: nothing of the last row is still in use. The readers check the message's length, and only read it.
        unsafe {
            server::MemoryContextReset(self.row_context);
            memory::within(self.row_context, || {
                let (data, len) = (message.as_ptr().cast_mut().cast(), message.len() as i32);
                let input = &mut pg_sys::StringInfoData { data, len, maxlen: -1, cursor: 0 };
                let (mut old, mut new, mut has_old) =
                    (LogicalRepTupleData::default(), LogicalRepTupleData::default(), tag == b'D');
                match tag {
                    b'I' => pg_sys::logicalrep_read_insert(input, &mut new),
                    b'U' => pg_sys::logicalrep_read_update(input, &mut has_old, &mut old, &mut new),
                    _ => pg_sys::logicalrep_read_delete(input, &mut old),
                };
                compat::as_apply_role(self.table, || self.change(tag, has_old.then_some(&old), &new, shared, places))
            })
        }
    }

    unsafe fn change(
        &mut self,
        tag: u8,
        old: Option<&LogicalRepTupleData>,
        new: &LogicalRepTupleData,
        shared: &mut Shared,
        places: &mut Places,
    ) -> Outcome {
        // SAFETY: the slots have the table's columns, and each leaf is a result relation of the state.
        unsafe {
            let ([first, second], state) = (self.slots, self.state);
            self.store(first, old.unwrap_or(new));
            if tag == b'I' {
                let (row, context) = (Values::of(first), (*state).es_per_tuple_exprcontext);
                for &(at, default) in &self.defaults {
                    row.datums[at] = pg_sys::ExecEvalExpr(default, context, &mut row.nulls[at]);
                }
            } else if tag == b'U' && old.is_some() {
                self.store(second, new);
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
            if tag == b'I' {
                leaf.insert(first, shared);
                if !self.may_regroup {
                    leaf.flush(&mut self.pool, places);
                }
                return Outcome::Applied;
            }
            leaf.flush(&mut self.pool, places);
            let is_applied = match tag {
                b'U' => {
                    self.key.clear();
                    let fields =
                        self.inputs.iter().filter(|it| old.is_none() && self.identity.columns.contains(&it.position));
                    fields.for_each(|it| append_field(&mut self.key, new, it.field));
                    let values = if old.is_some() { second } else { first };
                    leaf.update(first, values, &self.is_set, &self.identity, &self.key, shared, places)
                }
                _ => leaf.delete(first, &self.identity, places),
            };
            if is_applied { Outcome::Applied } else { Outcome::Unusual }
        }
    }

    /// As `slot_store_data` does.
    unsafe fn store(&mut self, slot: *mut TupleTableSlot, tuple: &LogicalRepTupleData) {
        // SAFETY: the slot is a virtual one with the table's columns. Each field is checked to be in the tuple. An error
        // jumps over the closure, which holds nothing to drop.
        unsafe {
            assert!(self.inputs.iter().all(|it| it.field < tuple.ncols as usize), "a row lacks a column");
            let (context, inputs, is_set) = ((*self.state).es_query_cxt, &mut self.inputs[..], &mut self.is_set[..]);
            let mut is_whole = true;
            pg_guard_ffi_boundary(|| {
                (*(*slot).tts_ops).clear.unwrap_unchecked()(slot);
                let row = Values::of(slot);
                row.nulls.fill(true);
                for input in inputs {
                    let (value, status) = (tuple.colvalues.add(input.field), *tuple.colstatus.add(input.field) as u8);
                    is_set[input.position] = status != b'u';
                    if matches!(status, b't' | b'b') {
                        row.datums[input.position] = input.read(value, status == b'b', context);
                        row.nulls[input.position] = false;
                        is_whole &= status == b't' || (*value).cursor == (*value).len;
                    }
                }
                server::ExecStoreVirtualTuple(slot);
            });
            assert!(is_whole, "a binary value is longer than its type reads");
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

impl Input {
    /// # Safety
    /// Its calls are not guarded. `context` lasts as long as this does.
    #[inline]
    unsafe fn read(
        &mut self,
        value: pg_sys::StringInfo,
        is_binary: bool,
        context: pg_sys::MemoryContext,
    ) -> pg_sys::Datum {
        let function = &mut self.functions[usize::from(is_binary)];
        // SAFETY: as the caller promises. A text value is terminated.
        unsafe {
            if function.fn_addr.is_none() {
                let (mut oid, find) = (
                    pg_sys::InvalidOid,
                    if is_binary { server::getTypeBinaryInputInfo } else { server::getTypeInputInfo },
                );
                find(self.type_id, &mut oid, &mut self.parameter);
                server::fmgr_info_cxt(oid, function, context);
            }
            match is_binary {
                true => server::ReceiveFunctionCall(function, value, self.parameter, self.modifier),
                false => server::InputFunctionCall(function, (*value).data, self.parameter, self.modifier),
            }
        }
    }
}

/// Appends the length and the bytes of a field that `store` has read.
unsafe fn append_field(to: &mut Vec<u8>, tuple: &LogicalRepTupleData, field: usize) {
    // SAFETY: `store` has checked the field. One without a value has a length of zero.
    unsafe {
        let value = &*tuple.colvalues.add(field);
        to.extend(value.len.to_ne_bytes());
        if value.len > 0 {
            to.extend(std::slice::from_raw_parts(value.data.cast::<u8>(), value.len as usize));
        }
    }
}
