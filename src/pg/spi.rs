//! SQL on this server. Parameters and results are text, as they are over libpq.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::null_mut;

use partrep_core::sql::Parameters;
use pgrx::pg_sys;

use super::{raise, settings, text};

thread_local! {
    static PLANS: RefCell<HashMap<String, pg_sys::SPIPlanPtr>> = RefCell::default();
}

/// The first column of a fixed query, without its NULLs.
///
/// The plan is kept for the life of the process, so sequential scans are off: the catalogs may be
/// small only today. The query sees all that has committed, at any isolation level, as catalog lookups do.
pub fn query(sql: &str, parameters: Parameters) -> Vec<String> {
    connected(|| {
        settings::with(&[("enable_seqscan", "off")], || {
            let plan = PLANS.with_borrow(|plans| plans.get(sql).copied()).unwrap_or_else(|| {
                let plan = prepare(sql, parameters.len());
                // SAFETY: the plan was just made by SPI.
                check(unsafe { pg_sys::SPI_keepplan(plan) });
                PLANS.with_borrow_mut(|plans| plans.insert(sql.to_owned(), plan));
                plan
            });
            read(plan, parameters, true)
        })
    })
}

/// The same without keeping the plan, for a query that names a user's tables.
pub fn query_once(sql: &str, parameters: Parameters) -> Vec<String> {
    connected(|| read(prepare(sql, parameters.len()), parameters, true))
}

/// The same for a statement that writes.
pub fn change(sql: &str, parameters: Parameters) -> Vec<String> {
    connected(|| read(prepare(sql, parameters.len()), parameters, false))
}

/// Runs a statement, and returns how many rows it processed.
pub fn execute(sql: &str) -> u64 {
    let sql = text::to_server(sql);
    // SAFETY: SPI is connected.
    connected(|| unsafe {
        check(pg_sys::SPI_execute(sql.as_ptr(), false, 0));
        pg_sys::SPI_processed
    })
}

fn connected<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the connection is finished below, or by the abort after an error.
    unsafe {
        check(pg_sys::SPI_connect());
        let value = body();
        check(pg_sys::SPI_finish());
        value
    }
}

fn prepare(sql: &str, parameters: usize) -> pg_sys::SPIPlanPtr {
    let (sql, mut types) = (text::to_server(sql), vec![pg_sys::TEXTOID; parameters]);
    // SAFETY: SPI is connected, and copies both.
    unsafe {
        let generic = pg_sys::CURSOR_OPT_GENERIC_PLAN as i32;
        let plan = pg_sys::SPI_prepare_cursor(sql.as_ptr(), parameters as i32, types.as_mut_ptr(), generic);
        if plan.is_null() {
            check(pg_sys::SPI_result);
        }
        plan
    }
}

fn read(plan: pg_sys::SPIPlanPtr, parameters: Parameters, is_read_only: bool) -> Vec<String> {
    let parameters: Vec<_> = parameters.iter().map(|value| value.text()).collect();
    let datum =
        |value: &Option<String>| value.as_ref().map_or(0.into(), |value| text::input(pg_sys::TEXTOID, -1, value));
    let mut values: Vec<_> = parameters.iter().map(datum).collect();
    let nulls: Vec<_> = parameters.iter().map(|value| if value.is_some() { b' ' } else { b'n' }).collect();
    // SAFETY: the plan is checked to take as many parameters as the arrays hold, all text. The rows
    // last until SPI is finished.
    unsafe {
        assert_eq!(pg_sys::SPI_getargcount(plan) as usize, parameters.len());
        pg_sys::CommandCounterIncrement();
        let (values, nulls, snapshot) = (values.as_mut_ptr(), nulls.as_ptr().cast(), pg_sys::GetLatestSnapshot());
        check(pg_sys::SPI_execute_snapshot(plan, values, nulls, snapshot, null_mut(), is_read_only, !is_read_only, 0));
        let (table, count) = (pg_sys::SPI_tuptable, pg_sys::SPI_processed as usize);
        let count = if table.is_null() { 0 } else { count };
        let first_columns = (0..count).map(|row| pg_sys::SPI_getvalue(*(*table).vals.add(row), (*table).tupdesc, 1));
        first_columns.filter(|value| !value.is_null()).map(|value| text::from_server(value)).collect()
    }
}

fn check(code: i32) {
    if code < 0 {
        raise(error!(INTERNAL_ERROR, "SPI failed with code {code}"));
    }
}
