//! The local leaf that a row belongs in, found as an insert finds it but with no lock on any leaf.

use std::ptr::null_mut;

use partrep_core::model::{Datum, Oid};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{PgList, pg_sys};

use super::value::{Attribute, open};
use crate::pg::relation::Open;
use crate::pg::sys::server::{self, PartitionKeyData};
use crate::pg::xact;

/// It runs key expressions and the code of types, so use it as the table's owner.
pub struct Router<'a> {
    pub table: Oid,
    /// The names of a row's values. Any other column counts as NULL.
    pub columns: &'a [String],
}

/// A datum for each part of a key, and whether it is NULL.
type KeyValues = (Vec<pg_sys::Datum>, Vec<bool>);

impl Router<'_> {
    /// `None` if no partition takes the row.
    pub fn leaf_of(&self, row: &[Datum]) -> Option<Oid> {
        let mut oid = self.table;
        // SAFETY: takes any OID.
        while unsafe { pg_sys::get_rel_relkind(oid.into()) } as u8 == pg_sys::RELKIND_PARTITIONED_TABLE {
            oid = xact::temp_context(|| self.partition_of(&open(oid), row))?;
        }
        Some(oid)
    }

    fn partition_of(&self, table: &Open, row: &[Datum]) -> Option<Oid> {
        let relation = table.relation;
        // SAFETY: an open partitioned table has a key and a descriptor. The values are of the key's
        // types, and each search returns a position within the bounds, or -1.
        unsafe {
            let key = pg_guard_ffi_boundary(|| server::RelationGetPartitionKey(relation));
            let key = &*key.cast::<PartitionKeyData>();
            let (mut values, mut nulls) = self.key_values(table, key, row);
            let descriptor = &*pg_sys::RelationGetPartitionDesc(relation, true);
            let (bounds, parts) = (descriptor.boundinfo, i32::from(key.partnatts));
            let info = bounds.as_ref()?;
            let (functions, collations, mut equal) = (key.partsupfunc, key.partcollation, false);
            let index = match key.strategy as u8 {
                b'h' => {
                    let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                    let hash = pg_sys::compute_partition_hash_value(parts, functions, collations, values, nulls);
                    *info.indexes.add((hash % info.nindexes as u64) as usize)
                }
                b'l' if nulls[0] => info.null_index,
                b'l' => match pg_sys::partition_list_bsearch(functions, collations, bounds, values[0], &mut equal) {
                    at if at >= 0 && equal => *info.indexes.add(at as usize),
                    _ => -1,
                },
                _ if nulls.contains(&true) => -1,
                _ => {
                    let values = values.as_mut_ptr();
                    let at =
                        pg_sys::partition_range_datum_bsearch(functions, collations, bounds, parts, values, &mut equal);
                    *info.indexes.add((at + 1) as usize)
                }
            };
            let index = if index < 0 { info.default_index } else { index };
            (0..descriptor.nparts).contains(&index).then(|| (*descriptor.oids.add(index as usize)).into())
        }
    }

    /// # Safety
    /// `key` is the table's.
    unsafe fn key_values(&self, table: &Open, key: &PartitionKeyData, row: &[Datum]) -> KeyValues {
        // SAFETY: the slot has the table's columns, and the key an expression for each part that is no column.
        unsafe {
            let numbers = std::slice::from_raw_parts(key.partattrs, key.partnatts as usize);
            let columns = (*table.relation).rd_att;
            let slot = pg_sys::MakeSingleTupleTableSlot(columns, &raw const pg_sys::TTSOpsVirtual);
            pg_sys::ExecStoreAllNullTuple(slot);
            for (name, datum) in self.columns.iter().zip(row) {
                let (Datum::Text(value), column) = (datum, Attribute::named(table, name)) else { continue };
                if numbers.iter().any(|&number| number == 0 || number as usize == column.position + 1) {
                    *(*slot).tts_values.add(column.position) = column.parse(value);
                    *(*slot).tts_isnull.add(column.position) = false;
                }
            }
            let expressions = PgList::<pg_sys::Expr>::from_pg(key.partexprs);
            let mut expressions = expressions.iter_ptr();
            let values = numbers.iter().map(|&number| match usize::try_from(number - 1) {
                Ok(position) => (*(*slot).tts_values.add(position), *(*slot).tts_isnull.add(position)),
                Err(_) => {
                    let (context, mut null) = (pg_sys::CreateStandaloneExprContext(), true);
                    (*context).ecxt_scantuple = slot;
                    let state =
                        pg_sys::ExecInitExpr(expressions.next().expect("an expression for this part"), null_mut());
                    (pg_sys::ExecEvalExpr(state, context, &mut null), null)
                }
            });
            let values = values.unzip();
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            values
        }
    }
}
