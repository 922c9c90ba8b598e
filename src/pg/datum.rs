//! Values for the columns of our relations and of the results of SQL functions.
//!
//! Each is checked against its column's declared type, so a schema that disagrees with the library gives an error and
//! not a crash.

use std::borrow::Cow;

use partrep_core::error::Error;
use partrep_core::model::Oid;
use pgrx::{PgTupleDesc, pg_sys};

use super::error::printable;
use super::{raise, text};

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    /// Read by the input function of whatever type is declared.
    Text(Cow<'a, str>),
    /// `text[]`
    Texts(Vec<Cow<'a, str>>),
    Bool(bool),
    BigInt(i64),
    /// `oid` or `regclass`
    Oid(Oid),
    Timestamp(i64),
}

impl<'a> Value<'a> {
    pub(super) fn to_datum(&self, declared: pg_sys::Oid) -> Option<pg_sys::Datum> {
        match (self, declared) {
            (Self::Null, _) => None,
            (Self::Text(value), pg_sys::TEXTOID) => Some(text_datum(value)),
            (Self::Texts(values), pg_sys::TEXTARRAYOID) => Some(text_array(values)),
            (Self::Text(value), _) => Some(text::input(declared, -1, value)),
            (&Self::Bool(value), pg_sys::BOOLOID) => Some(value.into()),
            (&Self::BigInt(value), pg_sys::INT8OID) => Some(value.into()),
            (&Self::Timestamp(value), pg_sys::TIMESTAMPTZOID) => Some(value.into()),
            (&Self::Oid(value), pg_sys::OIDOID | pg_sys::REGCLASSOID) => Some(value.into()),

            _ => raise(outdated_schema()),
        }
    }

    /// Any value that can be displayed, as text.
    pub fn word(value: impl ToString) -> Self {
        value.to_string().into()
    }

    /// Text that may come from the publisher. Outside UTF-8, all but ASCII is escaped.
    pub fn printable(value: Option<impl ToString>) -> Self {
        value.map(|value| printable(&value.to_string())).into()
    }

    pub fn texts(values: impl IntoIterator<Item = impl Into<Cow<'a, str>>>) -> Self {
        Self::Texts(values.into_iter().map(Into::into).collect())
    }

    pub fn count(value: u64) -> Self {
        Self::BigInt(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<String> for Value<'_> {
    fn from(value: String) -> Self {
        Self::Text(value.into())
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

fn text_datum(value: &str) -> pg_sys::Datum {
    // Every server encoding is a superset of ASCII.
    let converted = (!value.is_ascii() || value.contains('\0')).then(|| text::to_server(value));
    let bytes = converted.as_ref().map_or(value.as_bytes(), |converted| converted.as_bytes());
    pgrx::rust_byte_slice_to_bytea(bytes).into_pg().into()
}

fn text_array(values: &[Cow<str>]) -> pg_sys::Datum {
    let mut elements: Vec<_> = values.iter().map(|value| text_datum(value)).collect();
    let (count, alignment) = (elements.len() as i32, pg_sys::TYPALIGN_INT as std::ffi::c_char);
    // SAFETY: the elements are texts, which are stored this way.
    unsafe { pg_sys::construct_array(elements.as_mut_ptr(), count, pg_sys::TEXTOID, -1, false, alignment) }.into()
}

fn outdated_schema() -> Error {
    error!(NOT_IN_PREREQUISITE_STATE, "the installed pg_partrep does not match its library")
        .hint("Run ALTER EXTENSION pg_partrep UPDATE.")
}

/// Raises unless there are `count` columns.
///
/// # Safety
/// `columns` is a valid descriptor.
pub(super) unsafe fn column_types(columns: pg_sys::TupleDesc, count: usize) -> Vec<pg_sys::Oid> {
    // SAFETY: as the caller promises.
    let columns = unsafe { PgTupleDesc::from_pg_unchecked(columns) };
    if columns.len() != count {
        raise(outdated_schema());
    }
    columns.iter().map(|column| column.atttypid).collect()
}

/// # Safety
/// `columns` is a valid descriptor.
pub(super) unsafe fn form_tuple(columns: pg_sys::TupleDesc, row: Vec<Value>) -> pg_sys::HeapTuple {
    // SAFETY: there is one datum of the right type for each column.
    unsafe {
        let datums = row.iter().zip(column_types(columns, row.len())).map(|(value, declared)| value.to_datum(declared));
        let (mut values, mut nulls): (Vec<_>, Vec<_>) =
            datums.map(|datum| (datum.unwrap_or(pg_sys::Datum::null()), datum.is_none())).unzip();
        pg_sys::heap_form_tuple(columns, values.as_mut_ptr(), nulls.as_mut_ptr())
    }
}
