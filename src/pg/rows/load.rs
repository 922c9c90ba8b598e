//! `COPY FROM`, fed by a function.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::row_encoding;
use crate::pg::error::guard;
use crate::pg::relation::Open;
use crate::pg::{text, xact};

pub struct Load<'a> {
    pub table: Oid,
    pub columns: &'a [String],
    /// Otherwise the data is text in [`row_encoding`].
    pub binary: bool,
}

struct CopySource<'a> {
    refill: &'a mut dyn FnMut(&mut Vec<u8>),
    buffer: Vec<u8>,
    used: usize,
    ended: bool,
}

thread_local! {
    /// The server's callback takes no argument of ours.
    static SOURCE: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

impl CopySource<'_> {
    fn next(&mut self, at_most: usize) -> &[u8] {
        if self.used == self.buffer.len() && !self.ended {
            self.buffer.clear();
            self.used = 0;
            (self.refill)(&mut self.buffer);
            self.ended = self.buffer.is_empty();
        }
        let start = self.used;
        self.used = self.buffer.len().min(start + at_most);
        &self.buffer[start..self.used]
    }
}

/// The server asks for at least one byte, and takes none as the end.
unsafe extern "C-unwind" fn read(into: *mut c_void, _at_least: c_int, at_most: c_int) -> c_int {
    // SAFETY: only the copy that `run` has begun calls this, while its source is set. `into` has that room.
    unsafe {
        guard(|| {
            let bytes = (*SOURCE.get().cast::<CopySource>()).next(at_most as usize);
            into.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            bytes.len() as c_int
        })
    }
}

impl Load<'_> {
    /// `refill` appends data to an empty buffer, or nothing at the end. Returns the number of rows.
    ///
    /// It checks no privilege and no policy, and runs the table's triggers and defaults: call it as
    /// the table's owner.
    pub fn run(&self, mut refill: impl FnMut(&mut Vec<u8>)) -> u64 {
        let mut source = CopySource { refill: &mut refill, buffer: Vec::new(), used: 0, ended: false };
        let _restore = scopeguard::guard(SOURCE.replace((&raw mut source).cast()), |outer| SOURCE.set(outer));
        // SAFETY: as table sync does it. The copy raises for a relation or a column that it cannot fill.
        xact::temp_context(|| unsafe {
            let table = Open::to_write(self.table);
            let state = pg_sys::make_parsestate(null_mut());
            let lock = pg_sys::RowExclusiveLock as c_int;
            pg_sys::addRangeTableEntryForRelation(state, table.relation, lock, null_mut(), false, false);
            let columns = self.columns.iter().map(|column| string(&text::to_server(column)));
            let columns = columns.fold(null_mut(), |list, name| pg_sys::lappend(list, name.cast()));
            let encoding = text::to_c(&row_encoding());
            let (option, value) = if self.binary { (c"format", c"binary") } else { (c"encoding", &*encoding) };
            let option = pg_sys::makeDefElem(option.as_ptr().cast_mut(), string(value), -1);
            let options = pg_sys::lappend(null_mut(), option.cast());
            pg_sys::CommandCounterIncrement();
            let copy =
                pg_sys::BeginCopyFrom(state, table.relation, null_mut(), null(), false, Some(read), columns, options);
            let rows = pg_sys::CopyFrom(copy);
            pg_sys::EndCopyFrom(copy);
            pg_sys::CommandCounterIncrement();
            rows
        })
    }
}

fn string(text: &CStr) -> *mut pg_sys::Node {
    // SAFETY: the node gets a copy.
    unsafe { pg_sys::makeString(pg_sys::pstrdup(text.as_ptr())).cast() }
}
