//! Raising, catching and logging errors.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, Location};
use std::ptr::null_mut;

use partrep_core::error::{Error, Result, sqlstate};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgTryBuilder, pg_sys};

#[track_caller]
pub fn raise(error: Error) -> ! {
    report(pg_sys::PGERROR, &error);
    unreachable!("an error does not return")
}

#[track_caller]
pub fn warn(error: &Error) {
    report(pg_sys::WARNING, error);
}

#[track_caller]
pub fn notice(error: &Error) {
    report(pg_sys::NOTICE, error);
}

#[track_caller]
pub fn log(error: &Error) {
    report(pg_sys::LOG, error);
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

/// Even a notice can raise, for example if a cancel is pending. `ErrorReport::report` of pgrx would then jump over our frames,
/// whereas its guarded bindings unwind them.
#[track_caller]
fn report(level: u32, error: &Error) {
    let caller = Location::caller();
    let texts = [Some(error.message.as_str()), error.detail.as_deref(), error.hint.as_deref(), Some(caller.file())];
    let texts = texts.map(|text| CString::new(printable(text?)).ok());
    let [message, detail, hint, filename] =
        texts.each_ref().map(|text| text.as_ref().map_or(null_mut(), |text| text.as_ptr().cast_mut()));
    // As MAKE_SQLSTATE packs it.
    let sqlerrcode =
        error.sqlstate.bytes().rev().fold(0, |code, digit| code << 6 | i32::from(digit.wrapping_sub(b'0') & 0x3f));
    let mut data = pg_sys::ErrorData {
        elevel: level as i32,
        sqlerrcode,
        message,
        detail,
        hint,
        filename,
        lineno: caller.line() as i32,
        ..Default::default()
    };
    // SAFETY: the strings are only read, and outlive the call.
    unsafe { pg_sys::ThrowErrorData(&mut data) }
}

/// A message that any database can show. Reporting an error must not fail over a character.
pub fn printable(message: &str) -> String {
    // SAFETY: reads a global.
    let utf8 = unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_UTF8 as i32;
    let escaped =
        |c: char| if c != '\0' && (utf8 || c.is_ascii()) { c.to_string() } else { c.escape_unicode().to_string() };
    message.chars().map(escaped).collect()
}

/// Turns a panic in `body` into an error of the server. Every function that the server calls starts with this.
///
/// # Safety
/// The error jumps back into the server, so no Rust frame above this call may hold a value with a destructor.
pub unsafe fn guard<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: as the caller promises.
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

            Err(Error {
                sqlstate: unpack_sqlstate(report.sql_error_code() as i32),
                message: report.message().to_owned(),
                detail: report.detail().map(str::to_owned),
                hint: report.hint().map(str::to_owned),
            })
        })
        .execute()
}

/// After an error the caller must end the process.
#[inline]
pub fn catch_before_exit<T>(body: impl FnOnce() -> T) -> Result<T> {
    // Unlike pgrx's own catching, this allocates nothing unless there is an error.
    std::panic::catch_unwind(AssertUnwindSafe(body)).or_else(|panic| catch(|| std::panic::resume_unwind(panic)))
}

pub(super) fn unpack_sqlstate(code: i32) -> String {
    (0..5).map(|at| char::from((code >> (6 * at) & 0x3f) as u8 + b'0')).collect()
}

/// For a `body` that holds nothing of the server's when it fails, and so needs no rollback. A cancel is not caught.
pub fn catch_own<T>(body: impl FnOnce() -> T) -> Result<T> {
    catch(body).map_err(|error| if error.is(sqlstate::QUERY_CANCELED) { raise(error) } else { error })
}

/// Lets a cancel or a shutdown end a long loop.
pub fn allow_cancel() {
    pgrx::check_for_interrupts();
}
