//! Text between Rust's UTF-8 and the database's encoding.

use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

use super::raise;

pub(super) const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// Without conversion: for ASCII, and for libpq, whose connections speak UTF-8.
pub(super) fn to_c(text: &(impl AsRef<[u8]> + ?Sized)) -> CString {
    CString::new(text.as_ref())
        .unwrap_or_else(|_| raise(error!(CHARACTER_NOT_IN_REPERTOIRE, "text contains a zero byte")))
}

pub(super) fn to_server(text: &str) -> CString {
    let source = to_c(text);
    // SAFETY: the source is terminated, and so is the result, which is the source or a palloc'd copy.
    unsafe {
        let converted = pg_sys::pg_any_to_server(source.as_ptr(), length(source.as_bytes()), UTF8);
        if converted.cast_const() == source.as_ptr() {
            return source;
        }
        let owned = CStr::from_ptr(converted).to_owned();
        pg_sys::pfree(converted.cast());
        owned
    }
}

/// In the database's encoding.
pub fn encoded(text: &str) -> Vec<u8> {
    to_server(text).into_bytes()
}

/// # Safety
/// `text` points to a terminated string in the database's encoding.
pub(super) unsafe fn from_server(text: *const c_char) -> String {
    // SAFETY: the result is terminated, and is the source or a palloc'd copy.
    unsafe {
        let converted = pg_sys::pg_server_to_any(text, length(CStr::from_ptr(text).to_bytes()), UTF8);
        let owned = CStr::from_ptr(converted).to_string_lossy().into_owned();
        if converted.cast_const() != text {
            pg_sys::pfree(converted.cast());
        }
        owned
    }
}

fn length(bytes: &[u8]) -> i32 {
    i32::try_from(bytes.len()).unwrap_or_else(|_| raise(error!(PROGRAM_LIMIT_EXCEEDED, "text is too long")))
}

/// The datum that the type's input function makes of the text.
pub(super) fn input(type_oid: pg_sys::Oid, modifier: i32, text: &str) -> pg_sys::Datum {
    input_unconverted(type_oid, modifier, &to_server(text))
}

/// The same for text in the database's encoding.
pub(super) fn input_unconverted(type_oid: pg_sys::Oid, modifier: i32, text: &CStr) -> pg_sys::Datum {
    let (mut function, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
    // SAFETY: the lookup raises for an unknown type. The copy is the function's to keep or change.
    unsafe {
        pg_sys::getTypeInputInfo(type_oid, &mut function, &mut parameter);
        pg_sys::OidInputFunctionCall(function, pg_sys::pstrdup(text.as_ptr()), parameter, modifier)
    }
}

/// Has input functions read as they do in apply. Those of Babelfish's types then take other forms.
#[inline]
pub(super) fn as_replica<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the global is this process's own, and is restored after an error too.
    let set = |role| unsafe { std::ptr::replace(&raw mut pg_sys::SessionReplicationRole, role) };
    let _restore = scopeguard::guard(set(pg_sys::SESSION_REPLICATION_ROLE_REPLICA as i32), |earlier| _ = set(earlier));
    body()
}

/// # Safety
/// `datum` is a value of this type, and not null.
pub(super) unsafe fn output(type_oid: pg_sys::Oid, datum: pg_sys::Datum) -> String {
    let (mut function, mut varlena) = (pg_sys::InvalidOid, false);
    // SAFETY: as the caller promises.
    unsafe {
        pg_sys::getTypeOutputInfo(type_oid, &mut function, &mut varlena);
        from_server(pg_sys::OidOutputFunctionCall(function, datum))
    }
}

/// A comma-separated list of identifiers, read as SQL reads them. `None` if it is malformed.
pub fn identifiers(list: &str) -> Option<Vec<String>> {
    split(list, pg_sys::SplitIdentifierString)
}

/// A comma-separated list of libraries, read as the server reads its settings. `None` if it is malformed.
pub fn file_names(list: &str) -> Option<Vec<String>> {
    split(list, pg_sys::SplitDirectoriesString)
}

fn split(list: &str, parse: unsafe fn(*mut c_char, c_char, *mut *mut pg_sys::List) -> bool) -> Option<Vec<String>> {
    let (list, mut names) = (to_server(list), std::ptr::null_mut());
    // SAFETY: both parsers change the copy in place, and give a list of terminated strings.
    unsafe {
        let valid = parse(pg_sys::pstrdup(list.as_ptr()), b',' as c_char, &mut names);
        valid.then(|| pgrx::PgList::<c_char>::from_pg(names).iter_ptr().map(|name| from_server(name)).collect())
    }
}
