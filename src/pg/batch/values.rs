//! The values in a slot.

use pgrx::pg_sys::{self, TupleTableSlot};

pub struct Values<'a> {
    pub datums: &'a mut [pg_sys::Datum],
    pub nulls: &'a mut [bool],
}

impl Values<'_> {
    /// # Safety
    /// The slot outlasts this, and nothing else writes to it meanwhile.
    #[inline]
    pub unsafe fn of(slot: *mut TupleTableSlot) -> Self {
        // SAFETY: a slot has room for each column of its descriptor.
        unsafe {
            let count = (*(*slot).tts_tupleDescriptor).natts as usize;
            let datums = std::slice::from_raw_parts_mut((*slot).tts_values, count);
            Self { datums, nulls: std::slice::from_raw_parts_mut((*slot).tts_isnull, count) }
        }
    }
}
