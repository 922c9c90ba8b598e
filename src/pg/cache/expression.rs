//! Stored expressions as SQL. `pg_get_expr` alone would wait for the table's lock.

use partrep_core::model::Oid;
use partrep_core::model::resolve::AttributeKind;
use pgrx::pg_sys::{self, Datum, NodeTag};
use pgrx::{PgBox, direct_function_call_as_datum};

use super::class::{attribute, attributes};
use super::size::if_free;
use crate::pg::{text, xact};

/// `None` if the table has been dropped. With 0 for the table, the tree must name no column.
///
/// # Safety
/// `tree` is a catalog's `pg_node_tree` for that table.
pub(super) unsafe fn sql(tree: &str, table: Oid) -> Option<String> {
    let tree = text::to_server(tree);
    // SAFETY: as the caller promises. The results are copied before their memory is freed.
    xact::temp_context(|| unsafe {
        let stock = || {
            let arguments = [Some(pg_sys::cstring_to_text(tree.as_ptr()).into()), Some(Datum::from(table))];
            let sql = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?;
            Some(text::from_server(pg_sys::text_to_cstring(sql.cast_mut_ptr())))
        };
        if table == 0 {
            return stock();
        }
        if_free(&[table], stock).unwrap_or_else(|| {
            let (node, context) = (pg_sys::stringToNode(tree.as_ptr()).cast(), column_names(table)?);
            Some(text::from_server(pg_sys::deparse_expression(node, context, false, false)))
        })
    })
}

/// A context for deparsing in which the table's columns are those of a list of values, which has no lock.
fn column_names(table: Oid) -> Option<*mut pg_sys::List> {
    let attributes = attributes(table);
    if attributes.is_empty() {
        return None;
    }
    // SAFETY: the nodes are zeroed, and given what the deparser reads. It checks each column's number.
    unsafe {
        let mut names = std::ptr::null_mut();
        for attribute in attributes {
            let name = text::to_server(if attribute.kind == AttributeKind::Dropped { "" } else { &attribute.name });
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

/// The columns that the expression reads.
///
/// # Safety
/// As for [`sql`].
pub(super) unsafe fn columns(tree: &str, table: Oid) -> Vec<String> {
    let tree = text::to_server(tree);
    // SAFETY: as the caller promises. The table is the expression's first and only relation.
    xact::temp_context(|| unsafe {
        let mut set = std::ptr::null_mut();
        pg_sys::pull_varattnos(pg_sys::stringToNode(tree.as_ptr()).cast(), 1, &mut set);
        let next = |&member: &i32| Some(pg_sys::bms_next_member(set, member)).filter(|&next| next >= 0);
        let members = std::iter::successors(next(&-1), next);
        let numbers = members.map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16);
        numbers.filter_map(|number| Some(attribute(table, number)?.name)).collect()
    })
}
