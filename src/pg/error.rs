//! Raising, catching and logging errors.

use std::panic::AssertUnwindSafe;

use partrep_core::error::{Error, Result};
use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder, pg_sys};

use super::text;

#[track_caller]
pub fn raise(error: Error) -> ! {
    std::panic::panic_any(report(&error))
}

#[track_caller]
pub fn warn(error: &Error) {
    report(error).report(PgLogLevel::WARNING);
}

#[track_caller]
pub fn notice(error: &Error) {
    report(error).report(PgLogLevel::NOTICE);
}

#[track_caller]
pub fn log(error: &Error) {
    report(error).report(PgLogLevel::LOG);
}

pub trait OrRaise<T> {
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    #[track_caller]
    fn or_raise(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => raise(error),
        }
    }
}

#[track_caller]
fn report(error: &Error) -> ErrorReport {
    let code =
        error.sqlstate.bytes().rev().fold(0, |code, digit| code << 6 | i32::from(digit.wrapping_sub(b'0') & 0x3f));
    let mut report = ErrorReport::new(PgSqlErrorCode::from(code), text::printable(&error.message), "pg_partrep");
    if let Some(detail) = &error.detail {
        report = report.set_detail(text::printable(detail));
    }
    if let Some(hint) = &error.hint {
        report = report.set_hint(text::printable(hint));
    }
    report
}

/// Turns a panic in `body` into an error of the server. Whatever the server calls starts with this.
pub fn guard<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: callers are C entry points whose own frames hold nothing with a destructor.
    unsafe { pg_sys::panic::pgrx_extern_c_guard(body) }
}

/// Runs the server calls of a `Drop`. An error that left a destructor during unwinding would abort the process, and so
/// restart the cluster. A cancel therefore stays pending, and a second error gives way to the first.
pub(super) fn in_drop(body: impl FnOnce()) {
    // SAFETY: this is HOLD_INTERRUPTS and RESUME_INTERRUPTS, except that an error in between resets the count.
    unsafe {
        let held = pg_sys::InterruptHoldoffCount;
        pg_sys::InterruptHoldoffCount = held + 1;
        if std::thread::panicking() {
            let _ = catch(body);
        } else {
            body();
        }
        pg_sys::InterruptHoldoffCount = held;
    }
}

/// After an error the caller must roll back a transaction or subtransaction.
pub(super) fn catch<T>(body: impl FnOnce() -> T) -> Result<T> {
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(body())))
        .catch_others(|caught| {
            let (CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. }) = caught;
            let code = report.sql_error_code() as i32;
            Err(Error {
                sqlstate: (0..5).map(|at| char::from((code >> (6 * at) & 0x3f) as u8 + b'0')).collect(),
                message: report.message().to_owned(),
                detail: report.detail().map(str::to_owned),
                hint: report.hint().map(str::to_owned),
            })
        })
        .execute()
}

/// Lets a cancel or a shutdown end a long loop.
pub fn allow_cancel() {
    pgrx::check_for_interrupts!();
}
