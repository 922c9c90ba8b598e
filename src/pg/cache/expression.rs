//! Stored expressions as SQL. `pg_get_expr` alone would wait for the table's lock.

use std::ffi::CStr;

use partrep_core::model::{Column, Oid};
use pgrx::pg_sys::{Datum, NodeTag};
use pgrx::{PgBox, direct_function_call_as_datum, pg_sys};

use super::CatalogSnapshot;
use super::size::if_free;
use super::table::{name_of, names};
use crate::pg::{text, xact};

impl CatalogSnapshot<'_> {
    /// `None` if the table has been dropped.
    ///
    /// # Safety
    /// `tree` is a catalog's `pg_node_tree` for that table. With no table, it names no column.
    pub(in crate::pg) unsafe fn deparse(self, tree: &CStr, table: Option<Oid>) -> Option<String> {
        // SAFETY: as the caller promises. The results are copied before their memory is freed.
        xact::temp_context(|| unsafe {
            let pg_get_expr = || {
                let arguments = [pg_sys::cstring_to_text(tree.as_ptr()).into(), Datum::from(table.unwrap_or(0))];
                let sql = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments.map(Some))?;
                Some(self.string(pg_sys::text_to_cstring(sql.cast_mut_ptr())))
            };
            let Some(table) = table else { return pg_get_expr() };
            if_free(&[table], pg_get_expr).unwrap_or_else(|| {
                let (node, context) = (pg_sys::stringToNode(tree.as_ptr()).cast(), context_for(&self.columns(table))?);
                Some(self.string(pg_sys::deparse_expression(node, context, false, false)))
            })
        })
    }
}

/// A context for deparsing that presents the columns as those of a VALUES list, so that no table is opened.
pub(in crate::pg) fn context_for(columns: &[Column]) -> Option<*mut pg_sys::List> {
    let highest = columns.last()?.number;
    // SAFETY: the nodes are zeroed, and given what the deparser reads. It checks each column's number.
    unsafe {
        let mut names = std::ptr::null_mut();
        for number in 1..=highest {
            let name = text::to_server(&name_of(columns, number).unwrap_or_default());
            names = pg_sys::lappend(names, pg_sys::makeString(pg_sys::pstrdup(name.as_ptr())).cast());
        }
        let mut entry = PgBox::<pg_sys::RangeTblEntry>::alloc_node(NodeTag::T_RangeTblEntry);
        entry.rtekind = pg_sys::RTEKind::RTE_VALUES;
        entry.eref = pg_sys::makeAlias(c"t".as_ptr(), names);
        let entry_names = pg_sys::lappend(std::ptr::null_mut(), (*entry.eref).aliasname.cast());
        let mut statement = PgBox::<pg_sys::PlannedStmt>::alloc_node(NodeTag::T_PlannedStmt);
        statement.rtable = pg_sys::lappend(std::ptr::null_mut(), entry.into_pg().cast());
        Some(pg_sys::deparse_context_for_plan_tree(statement.into_pg(), entry_names))
    }
}

/// The names of those of a table's columns that the expression reads.
///
/// # Safety
/// `tree` is a catalog's `pg_node_tree` for that table.
pub(super) unsafe fn columns_read(tree: &CStr, columns: &[Column]) -> Vec<String> {
    // SAFETY: as the caller promises. The table is the expression's first and only relation.
    xact::temp_context(|| unsafe {
        let mut set = std::ptr::null_mut();
        pg_sys::pull_varattnos(pg_sys::stringToNode(tree.as_ptr()).cast(), 1, &mut set);
        let next = |&member: &i32| Some(pg_sys::bms_next_member(set, member)).filter(|&next| next >= 0);
        let members = std::iter::successors(next(&-1), next);
        names(columns, members.map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16))
    })
}
