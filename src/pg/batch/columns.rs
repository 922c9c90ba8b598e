//! Turns the fields of a message into the values of a local table's columns.

use std::ptr::null_mut;

use partrep_core::apply::{Field, Fields, Input};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, TupleTableSlot};

use super::values::Values;
use crate::pg::compat;
use crate::pg::sys::server;

/// A column that is sent.
#[derive(Default)]
struct Sent {
    position: usize,
    type_id: pg_sys::Oid,
    modifier: i32,
    is_identity: bool,
    own_input: Option<Input>,
    /// The input and the receive function, each looked up at its first use.
    functions: [pg_sys::FmgrInfo; 2],
    parameter: pg_sys::Oid,
}

pub struct Columns {
    context: pg_sys::MemoryContext,
    /// In the order of a message's fields.
    sent: Vec<Sent>,
    /// For the columns that are not sent.
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    /// Whether the fields that were stored last give each column a value.
    pub is_set: Vec<bool>,
    /// Whether the publisher's replica identity is FULL.
    pub has_full_identity: bool,
}

impl Columns {
    /// # Safety
    /// The table is open and is that of the entry. The current context lasts as long as this does.
    pub unsafe fn new(table: pg_sys::Relation, entry: &server::LogicalRepRelMapEntry) -> Self {
        // SAFETY: the map has each local column, and the server has checked that it has each field.
        unsafe {
            let (columns, remote) = (compat::attributes((*table).rd_att), &entry.remoterel);
            let (mut sent, mut defaults) = (Vec::from_iter((0..remote.natts).map(|_| Sent::default())), Vec::new());
            for (position, column) in columns.iter().enumerate().filter(|(_, it)| !it.attisdropped) {
                if let Ok(field) = usize::try_from(*(*entry.attrmap).attnums.add(position)) {
                    let (type_id, modifier) = (column.atttypid, column.atttypmod);
                    let is_identity = pg_sys::bms_is_member(field as _, remote.attkeys);
                    let own_input = Input::of(type_id.into(), modifier);
                    sent[field] = Sent { position, type_id, modifier, is_identity, own_input, ..Sent::default() };
                } else if column.attgenerated == 0 {
                    let default = pg_sys::build_column_default(table, position as i32 + 1);
                    let prepare = || pg_sys::ExecInitExpr(pg_sys::expression_planner(default.cast()), null_mut());
                    defaults.extend((!default.is_null()).then(|| (position, prepare())));
                }
            }
            let (is_set, has_full_identity) = (vec![false; columns.len()], remote.replident as u8 == b'f');
            Self { context: pg_sys::CurrentMemoryContext, sent, defaults, is_set, has_full_identity }
        }
    }

    pub fn is_identity(&self, position: usize) -> bool {
        self.sent.iter().any(|it| it.position == position && it.is_identity)
    }

    /// The bytes of the fields that identify the row, each with its length.
    pub fn write_key(&self, fields: Fields, key: &mut Vec<u8>) {
        for (_, field) in self.sent.iter().zip(fields).filter(|(column, _)| column.is_identity) {
            let Some(bytes) = field.bytes() else { return key.clear() };
            key.extend((bytes.len() as u32).to_ne_bytes());
            key.extend(bytes);
        }
    }

    /// As `slot_store_data` does. Returns false if the message does not fit.
    ///
    /// # Safety
    /// The slot is a virtual one with the table's columns.
    #[inline]
    pub unsafe fn store(&mut self, mut fields: Fields, slot: *mut TupleTableSlot) -> bool {
        // SAFETY: as the caller promises. An error jumps over the closure, which holds nothing to drop.
        unsafe {
            pg_guard_ffi_boundary(|| {
                (*(*slot).tts_ops).clear.unwrap_unchecked()(slot);
                let row = Values::of(slot);
                row.nulls.fill(true);
                for column in &mut self.sent {
                    let Some(field) = fields.next() else { return false };
                    self.is_set[column.position] = field != Field::Unchanged;
                    let value = match field {
                        Field::Null | Field::Unchanged => continue,
                        Field::Text(text) => Some(column.read_text(text, self.context)),
                        Field::Binary(bytes) => column.read_binary(bytes, self.context),
                    };
                    let Some(value) = value else { return false };
                    (row.datums[column.position], row.nulls[column.position]) = (value, false);
                }
                server::ExecStoreVirtualTuple(slot);
                true
            })
        }
    }

    /// # Safety
    /// `store` has filled the slot, and the context is one of the table's executor state.
    #[inline]
    pub unsafe fn fill_defaults(&self, slot: *mut TupleTableSlot, context: *mut pg_sys::ExprContext) {
        // SAFETY: as the caller promises.
        unsafe {
            let row = Values::of(slot);
            for &(at, default) in &self.defaults {
                row.datums[at] = pg_sys::ExecEvalExpr(default, context, &mut row.nulls[at]);
            }
        }
    }
}

/// A copy that is followed by a zero byte.
///
/// # Safety
/// Its call is not guarded.
#[inline]
unsafe fn copied(bytes: &[u8]) -> *mut u8 {
    // SAFETY: the allocation has that room, or raises.
    unsafe {
        let copy = server::palloc(bytes.len() + 1).cast::<u8>();
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        *copy.add(bytes.len()) = 0;
        copy
    }
}

// The calls of these are not guarded. `context` lasts as long as the column does.
impl Sent {
    #[inline]
    unsafe fn function(&mut self, is_binary: bool, context: pg_sys::MemoryContext) -> *mut pg_sys::FmgrInfo {
        let function = &mut self.functions[usize::from(is_binary)];
        if function.fn_addr.is_none() {
            let (mut oid, find) =
                (pg_sys::InvalidOid, if is_binary { server::getTypeBinaryInputInfo } else { server::getTypeInputInfo });
            // SAFETY: each raises for a type without such a function.
            unsafe {
                find(self.type_id, &mut oid, &mut self.parameter);
                server::fmgr_info_cxt(oid, function, context);
            }
        }
        function
    }

    #[inline]
    unsafe fn read_text(&mut self, text: &[u8], context: pg_sys::MemoryContext) -> Datum {
        if let Some(bits) = self.own_input.and_then(|input| input.read(text)) {
            return Datum::from(bits as usize);
        }
        // SAFETY: the copy is terminated. `textin` too only puts a header before the bytes.
        unsafe {
            if self.type_id == pg_sys::TEXTOID {
                return server::cstring_to_text_with_len(text.as_ptr().cast(), text.len() as _).into();
            }
            let function = self.function(false, context);
            server::InputFunctionCall(function, copied(text).cast(), self.parameter, self.modifier)
        }
    }

    /// `None` if the type reads less than all of it.
    unsafe fn read_binary(&mut self, bytes: &[u8], context: pg_sys::MemoryContext) -> Option<Datum> {
        // SAFETY: a receive function may write to its input, and so gets a copy.
        unsafe {
            let (function, len) = (self.function(true, context), bytes.len() as i32);
            let mut input = pg_sys::StringInfoData { data: copied(bytes).cast(), len, maxlen: len, cursor: 0 };
            let value = server::ReceiveFunctionCall(function, &mut input, self.parameter, self.modifier);
            (input.cursor == len).then_some(value)
        }
    }
}
