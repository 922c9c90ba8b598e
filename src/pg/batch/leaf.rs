//! Writing to one plain table or leaf.

use std::ptr::null_mut;

use partrep_core::apply::{Places, SlowPath};
use pgrx::pg_sys::{self, TupleTableSlot};

use super::columns::Columns;
use super::lookup::Lookup;
use super::values::Values;
use crate::pg::{compat, memory};

/// What all tables of a batch share.
#[derive(Default)]
pub struct Shared {
    /// Holds the buffered rows.
    pub rows_context: pg_sys::MemoryContext,
    pub buffered_rows: usize,
    pub buffered_bytes: usize,
    pub leaves: usize,
    pub indexes: usize,
    pub rewrites: usize,
}

/// The slots through which buffered rows are inserted. They are made as they are needed.
pub struct SlotPool {
    columns: pg_sys::TupleDesc,
    slots: Vec<*mut TupleTableSlot>,
    most: usize,
}

impl SlotPool {
    /// For all the leaves that have their root's layout.
    ///
    /// # Safety
    /// The descriptor is an open table's, and the current context lasts as long as this does.
    pub unsafe fn for_tree(columns: pg_sys::TupleDesc) -> Self {
        // SAFETY: as the caller promises. Each slot would pin the original, which from 17 on is slow for many slots.
        let columns = unsafe { pg_sys::CreateTupleDescCopyConstr(columns) };
        Self { columns, slots: Vec::new(), most: 500 }
    }
}

pub struct Leaf {
    state: *mut pg_sys::EState,
    info: *mut pg_sys::ResultRelInfo,
    table: pg_sys::Relation,
    /// Routing has checked its bound.
    is_routed: bool,
    /// For each of its columns, the position in the target's. Without a map, they are the same.
    map: Option<(*mut pg_sys::AttrMap, SlotPool)>,
    /// A virtual slot with its own columns.
    slot: *mut TupleTableSlot,
    buffered: Vec<pg_sys::HeapTuple>,
    /// Made at the first update or delete.
    lookup: Option<Lookup>,
    is_update_checked: bool,
    is_delete_checked: bool,
}

/// # Safety
/// Its indexes are open, and the current role is the one that applies its rows.
unsafe fn obstacle(info: &pg_sys::ResultRelInfo) -> Option<SlowPath> {
    // SAFETY: as the caller promises. Each array has the length that is stored beside it.
    unsafe {
        let (table, class) = (&*info.ri_RelationDesc, &*(*info.ri_RelationDesc).rd_rel);
        let is_heap = table.rd_tableam == pg_sys::GetHeapamTableAmRoutine();
        if !is_heap || class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP {
            return Some(SlowPath::Storage);
        }
        let fires = |it: &pg_sys::Trigger| it.tgtype & 1 != 0 && matches!(it.tgenabled as u8, b'R' | b'A');
        let has_trigger =
            |all: &pg_sys::TriggerDesc| (0..all.numtriggers as usize).any(|at| fires(&*all.triggers.add(at)));
        let mut indexes = (0..info.ri_NumIndices as usize).map(|at| &*(**info.ri_IndexRelationDescs.add(at)).rd_index);
        let rights =
            (pg_sys::ACL_SELECT | pg_sys::ACL_INSERT | pg_sys::ACL_UPDATE | pg_sys::ACL_DELETE) as pg_sys::AclMode;
        let has_rights =
            pg_sys::pg_class_aclmask(table.rd_id, pg_sys::GetUserId(), rights, pg_sys::AclMaskHow::ACLMASK_ALL)
                == rights
                && pg_sys::check_enable_rls(table.rd_id, pg_sys::InvalidOid, true)
                    != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32;
        let causes = [
            (table.trigdesc.as_ref().is_some_and(has_trigger), SlowPath::Trigger),
            (indexes.any(|index| !index.indimmediate || index.indisexclusion), SlowPath::Constraint),
            (!has_rights, SlowPath::Rights),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }
}

// Every method needs the leaf to be open, the role that applies its rows, and slots with the target's columns.
impl Leaf {
    pub unsafe fn open(
        state: *mut pg_sys::EState,
        info: *mut pg_sys::ResultRelInfo,
        is_routed: bool,
        shared: &mut Shared,
    ) -> Result<Self, SlowPath> {
        // SAFETY: `info` is a result relation of `state`, whose context is current.
        unsafe {
            obstacle(&*info).map_or(Ok(()), Err)?;
            let table = (*info).ri_RelationDesc;
            shared.leaves += 1;
            shared.indexes += (*info).ri_NumIndices as usize;
            let map = is_routed.then(|| compat::root_to_leaf_map(info, state).as_ref()).flatten();
            let map = map.map(|it| (it.attrMap, SlotPool { most: 32, ..SlotPool::for_tree((*table).rd_att) }));
            let (slot, buffered, lookup) = (null_mut(), Vec::new(), None);
            Ok(Self {
                state,
                info,
                table,
                is_routed,
                map,
                slot,
                buffered,
                lookup,
                is_update_checked: false,
                is_delete_checked: false,
            })
        }
    }

    pub fn has_buffered_rows(&self) -> bool {
        !self.buffered.is_empty()
    }

    unsafe fn own_slot(&mut self) -> *mut TupleTableSlot {
        // SAFETY: the state frees it.
        unsafe {
            if self.slot.is_null() {
                let make = || {
                    pg_sys::ExecInitExtraTupleSlot(self.state, (*self.table).rd_att, &raw const pg_sys::TTSOpsVirtual)
                };
                self.slot = memory::within((*self.state).es_query_cxt, make);
            }
        }
        self.slot
    }

    unsafe fn in_own_layout(&mut self, row: *mut TupleTableSlot) -> *mut TupleTableSlot {
        // SAFETY: the map is from the target's columns to the leaf's.
        self.map
            .as_ref()
            .map(|it| it.0)
            .map_or(row, |map| unsafe { pg_sys::execute_attr_map_slot(map, row, self.own_slot()) })
    }

    /// Computes the generated columns, and raises if the row breaks a constraint.
    unsafe fn complete(&self, row: *mut TupleTableSlot) {
        // SAFETY: as `ExecSimpleRelationInsert` does it. An update computes them all too, which gives the same values.
        unsafe {
            (*row).tts_tableOid = (*self.table).rd_id;
            if let Some(constraints) = (*(*self.table).rd_att).constr.as_ref() {
                if constraints.has_generated_stored {
                    pg_sys::ExecComputeStoredGenerated(self.info, self.state, row, pg_sys::CmdType::CMD_INSERT);
                }
                pg_sys::ExecConstraints(self.info, row, self.state);
            }
        }
    }

    unsafe fn is_within_bound(&self, row: *mut TupleTableSlot, raises: bool) -> bool {
        // SAFETY: the slot has the leaf's columns.
        unsafe {
            !(*(*self.table).rd_rel).relispartition || pg_sys::ExecPartitionCheck(self.info, row, self.state, raises)
        }
    }

    #[inline]
    pub unsafe fn insert(&mut self, row: *mut TupleTableSlot, shared: &mut Shared) {
        // SAFETY: the batch flushes every leaf before it frees the rows.
        unsafe {
            let row = self.in_own_layout(row);
            self.complete(row);
            if !self.is_routed {
                self.is_within_bound(row, true);
            }
            let form = || pg_sys::heap_form_tuple((*self.table).rd_att, (*row).tts_values, (*row).tts_isnull);
            let tuple = memory::within(shared.rows_context, form);
            shared.buffered_rows += 1;
            shared.buffered_bytes += (*tuple).t_len as usize;
            self.buffered.push(tuple);
        }
    }

    #[inline]
    pub unsafe fn flush(&mut self, of_tree: &mut SlotPool, places: &mut Places) {
        if self.buffered.is_empty() {
            return;
        }
        let (state, SlotPool { columns, slots, most }) =
            (self.state, self.map.as_mut().map_or(of_tree, |it| &mut it.1));
        // SAFETY: as COPY does it. A slot owns its row, so that the insert does not copy it.
        unsafe {
            let make = || pg_sys::ExecInitExtraTupleSlot(state, *columns, &raw const pg_sys::TTSOpsHeapTuple);
            let wanted = self.buffered.len().min(*most).max(slots.len());
            memory::within((*state).es_query_cxt, || slots.resize_with(wanted, make));
            let lookup = self.lookup.as_ref();
            for rows in self.buffered.chunks(*most) {
                let slots = &mut slots[..rows.len()];
                compat::insert_rows(state, self.info, rows, slots, |slot| {
                    lookup.iter().for_each(|it| it.note(slot, places))
                });
            }
        }
        self.buffered.clear();
    }

    /// The row that `wanted` identifies, unless finding or changing it is PostgreSQL's job.
    unsafe fn find(
        &mut self,
        wanted: *mut TupleTableSlot,
        columns: &Columns,
        key: Option<&[u8]>,
        places: &mut Places,
    ) -> Option<*mut TupleTableSlot> {
        // SAFETY: the map is from the target's columns to the leaf's.
        unsafe {
            let (wanted, map) = (self.in_own_layout(wanted), self.map.as_ref().map(|it| it.0));
            let is_identity = |at| position_in_target(map, at).is_some_and(|it| columns.is_identity(it));
            let make = || Lookup::new(self.state, self.info, columns.has_full_identity, is_identity);
            self.lookup.get_or_insert_with(make).find(wanted, key, places)
        }
    }

    pub unsafe fn delete(&mut self, wanted: *mut TupleTableSlot, columns: &Columns, places: &mut Places) -> bool {
        // SAFETY: the row has just been found, and the delete raises if it has changed since.
        unsafe {
            let Some(found) = self.find(wanted, columns, None, places) else { return false };
            if !std::mem::replace(&mut self.is_delete_checked, true) {
                pg_sys::CheckCmdReplicaIdentity(self.table, pg_sys::CmdType::CMD_DELETE);
            }
            pg_sys::simple_table_tuple_delete(self.table, &raw mut (*found).tts_tid, null_mut());
            pg_sys::ExecClearTuple(found);
        }
        true
    }

    /// `key` has the bytes of a key that stays the same, and is otherwise empty.
    pub unsafe fn update(
        &mut self,
        wanted: *mut TupleTableSlot,
        new: *mut TupleTableSlot,
        columns: &Columns,
        key: &[u8],
        shared: &mut Shared,
        places: &mut Places,
    ) -> bool {
        // SAFETY: as `slot_modify_data` and `ExecSimpleRelationUpdate` do it. The update raises if the row has changed.
        unsafe {
            let key = Some(key).filter(|key| !key.is_empty());
            let Some(found) = self.find(wanted, columns, key, places) else { return false };
            let (row, map) = (pg_sys::ExecClearTuple(self.own_slot()), self.map.as_ref().map(|it| it.0));
            pg_sys::slot_getallattrs(found);
            let (values, old, new) = (Values::of(row), Values::of(found), Values::of(new));
            for at in 0..values.datums.len() {
                let sent = position_in_target(map, at).filter(|&it| columns.is_set[it]);
                (values.datums[at], values.nulls[at]) =
                    sent.map_or((old.datums[at], old.nulls[at]), |it| (new.datums[it], new.nulls[it]));
            }
            pg_sys::ExecStoreVirtualTuple(row);
            let stays = self.is_within_bound(row, false);
            if stays {
                if !std::mem::replace(&mut self.is_update_checked, true) {
                    pg_sys::CheckCmdReplicaIdentity(self.table, pg_sys::CmdType::CMD_UPDATE);
                }
                self.complete(row);
                let lookup = self.lookup.as_mut().expect("made by `find`");
                let is_rewrite = lookup.has_found_own_row();
                compat::write_row(self.state, self.info, Some(&raw mut (*found).tts_tid), row);
                shared.rewrites += usize::from(is_rewrite);
                lookup.note(row, places);
                lookup.note_newest(key.filter(|_| is_rewrite), row);
            }
            pg_sys::ExecClearTuple(found);
            stays
        }
    }

    pub unsafe fn close(self) {
        // SAFETY: its index is still open.
        self.lookup.into_iter().for_each(|lookup| unsafe { lookup.close() });
    }
}

/// # Safety
/// The map has a column at this position.
#[inline]
unsafe fn position_in_target(map: Option<*mut pg_sys::AttrMap>, position: usize) -> Option<usize> {
    // SAFETY: as the caller promises. A dropped column has the number zero.
    map.map_or(Some(position), |map| (unsafe { *(*map).attnums.add(position) } as usize).checked_sub(1))
}
