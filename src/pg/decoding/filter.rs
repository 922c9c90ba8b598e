//! A publication's row filters, compiled.

use std::ptr;

use partrep_core::model::Action;
use partrep_core::wire::output::{Include, OutputColumn};
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::OpenTable;
use super::row::DecodedRow;
use crate::pg::{CatalogSnapshot, compat, memory, text};

pub struct RowFilter {
    /// For inserts, updates and deletes. Null lets every row pass.
    tests: [*mut pg_sys::ExprState; 3],
    context: *mut pg_sys::ExprContext,
    columns: Vec<OutputColumn>,
    _memory: memory::OwnedContext,
}

impl RowFilter {
    /// `trees` gives an action's filters, from `pg_publication_rel` for `target`. `None` if there is none.
    pub fn new<'a>(
        leaf: &OpenTable,
        target: &OpenTable,
        catalog: CatalogSnapshot,
        trees: impl Fn(Action) -> Vec<&'a str>,
    ) -> Option<Self> {
        let trees = [Action::Insert, Action::Update, Action::Delete].map(trees);
        if trees.iter().all(Vec::is_empty) {
            return None;
        }
        let columns = target.columns(leaf, &Include::default(), catalog);
        let memory = memory::OwnedContext::new();
        // SAFETY: all is built in memory that the filter owns. The slot stays full, of NULLs at first.
        unsafe {
            let (tests, context) = memory::within(memory.0, || {
                let descriptor = pg_sys::CreateTupleDescCopy(target.descriptor().0);
                let slot = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
                let context = pg_sys::CreateStandaloneExprContext();
                (*context).ecxt_scantuple = pg_sys::ExecStoreAllNullTuple(slot);
                (trees.map(|trees| compile(&trees, target)), context)
            });
            Some(Self { tests, context, columns, _memory: memory })
        }
    }

    /// An unchanged value that `row` lacks is taken from `old`.
    pub fn passes(&self, action: Action, row: &DecodedRow, old: Option<&DecodedRow>) -> bool {
        let (Some(&test), context, mut null) = (self.tests.get(action as usize), self.context, false) else {
            return true;
        };
        // SAFETY: the slot has the target's columns, and each value is checked to be of its column's
        // type. The guarded closure holds only the call.
        unsafe {
            let Some(evaluate) = test.as_ref().and_then(|test| test.evalfunc) else { return true };
            let slot = (*context).ecxt_scantuple;
            for column in &self.columns {
                let (target, source) = (column.number as usize - 1, usize::from(column.source));
                let holder = if row.is_on_disk(source) { old } else { Some(row) };
                let value = holder.and_then(|row| row.value(source, column.type_oid.into()));
                *(*slot).tts_values.add(target) = value.unwrap_or(pg_sys::Datum::null());
                *(*slot).tts_isnull.add(target) = value.is_none();
            }
            let result = pg_guard_ffi_boundary(|| evaluate(test, context, &mut null));
            !null && result.value() as u8 != 0
        }
    }
}

/// # Safety
/// The trees are Boolean expressions over the table.
unsafe fn compile(trees: &[&str], table: &OpenTable) -> *mut pg_sys::ExprState {
    if trees.is_empty() {
        return ptr::null_mut();
    }
    // SAFETY: as the caller promises.
    unsafe {
        let alternatives = trees.iter().fold(ptr::null_mut(), |list, tree| {
            let expression = pg_sys::stringToNode(text::to_server(tree).as_ptr());
            pg_sys::lappend(list, compat::expand_virtual_columns(expression.cast(), table.0).cast())
        });
        pg_sys::ExecInitExpr(pg_sys::expression_planner(pg_sys::make_orclause(alternatives)), ptr::null_mut())
    }
}
