//! What needs a table's lock, done only if the lock is free.

use partrep_core::model::Oid;
use pgrx::{direct_function_call, direct_function_call_as_datum, pg_sys};

use super::CatalogSnapshot;
use super::index::{CLASS, INDEXES};
use crate::pg::{text, xact};

/// Runs `body` with the relations locked against DDL, unless that would mean waiting.
pub(super) fn if_free<T>(relations: &[Oid], body: impl FnOnce() -> T) -> Option<T> {
    let mode = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: takes any OID. After an error, the abort releases the locks.
    let lock = |&&relation: &&Oid| unsafe { pg_sys::ConditionalLockRelationOid(relation.into(), mode) };
    let locked = relations.iter().take_while(lock).count();
    let value = (locked == relations.len()).then(body);
    for &relation in &relations[..locked] {
        // SAFETY: it was locked above.
        unsafe { pg_sys::UnlockRelationOid(relation.into(), mode) }
    }
    value
}

/// Bytes, with indexes and TOAST. `None` if any of them is locked, or the table is gone.
pub fn size_if_free(table: Oid) -> Option<i64> {
    let measure = || {
        let (catalog, mut heaps, mut indexes) = (CatalogSnapshot::LATEST, vec![table], Vec::new());
        catalog
            .scan(&CLASS, &[table], None, |row| heaps.extend(Some(row.reltoastrelid.to_u32()).filter(|&oid| oid != 0)));
        catalog.scan(&INDEXES, &heaps, None, |row| indexes.push(row.indexrelid.into()));
        // SAFETY: the function takes an OID, and gives a bigint or NULL.
        if_free(&[heaps, indexes].concat(), || unsafe {
            direct_function_call::<i64>(pg_sys::pg_total_relation_size, &[Some(table.into())])
        })?
    };
    xact::temp_context(|| if_free(&[table], measure))?
}

pub fn pretty_size(bytes: i64) -> Option<String> {
    // SAFETY: the function takes a bigint and gives a text.
    xact::temp_context(|| unsafe {
        let size = direct_function_call_as_datum(pg_sys::pg_size_pretty, &[Some(bytes.into())])?;
        Some(text::from_server(pg_sys::text_to_cstring(size.cast_mut_ptr())))
    })
}
