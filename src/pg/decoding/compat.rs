//! Where decoding differs between major versions.

use pgrx::pg_sys;

/// Later versions keep the client alive themselves, through a long run of changes that are not sent.
pub(super) const PLUGIN_REPORTS_PROGRESS: bool = cfg!(feature = "pg15");

/// The old and the new tuple. Either may be null.
///
/// # Safety
/// The change is an insert, an update or a delete.
#[inline]
pub(super) unsafe fn tuples(change: &pg_sys::ReorderBufferChange) -> [pg_sys::HeapTuple; 2] {
    // SAFETY: those changes use this member of the union.
    let tuples = unsafe { [change.data.tp.oldtuple, change.data.tp.newtuple] };
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    let tuples = tuples.map(|buffer| {
        // SAFETY: a buffer that is there holds a tuple.
        unsafe { buffer.as_mut() }.map_or(std::ptr::null_mut(), |buffer| &raw mut buffer.tuple)
    });
    tuples
}

/// # Safety
/// The descriptor outlasts the result.
#[inline]
pub(super) unsafe fn attributes<'a>(columns: pg_sys::TupleDesc) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor ends with `natts` attributes, which 18 puts after as many compact ones.
    unsafe {
        let count = (*columns).natts as usize;
        #[cfg(not(feature = "pg18"))]
        let first = (&raw const (*columns).attrs).cast();
        #[cfg(feature = "pg18")]
        let first = (&raw const (*columns).compact_attrs).cast::<pg_sys::CompactAttribute>().add(count).cast();
        std::slice::from_raw_parts(first, count)
    }
}

/// # Safety
/// The expression is over the open table, as its first relation.
#[cfg_attr(not(feature = "pg18"), allow(unused_variables))]
pub(super) unsafe fn expand_virtual_columns(
    expression: *mut pg_sys::Node,
    table: pg_sys::Relation,
) -> *mut pg_sys::Node {
    #[cfg(feature = "pg18")]
    // SAFETY: as the caller promises.
    let expression = unsafe { pg_sys::expand_generated_columns_in_expr(expression, table, 1) };
    expression
}
