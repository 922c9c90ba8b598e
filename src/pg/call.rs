//! The arguments and the result of a SQL function.
//!
//! Both are checked against the declared types, so a script that disagrees with the library gives
//! an error and not a crash.

use partrep_core::error::Error;
use partrep_core::model::Oid;
use pgrx::{FromDatum, IntoDatum, PgTupleDesc, pg_sys};

use super::error::{allow_cancel, guard, raise};
use super::{ddl, settings, text, xact};

pub struct Call {
    info: pg_sys::FunctionCallInfo,
    command: Option<ddl::Command>,
}

/// Calls `function` under pinned settings.
///
/// # Safety
/// `info` is the call that the function manager passed.
pub unsafe fn dispatch<R: Returned>(info: pg_sys::FunctionCallInfo, function: fn(&Call) -> R) -> pg_sys::Datum {
    let run = || {
        // SAFETY: as the caller promises. A command's names are looked up before the path is pinned.
        let call = Call { info, command: unsafe { ddl::Command::of((*info).context) } };
        settings::pinned(|| function(&call).give(&call))
    };
    // SAFETY: the function manager calls this directly.
    unsafe { guard(run) }
}

impl Call {
    /// # Safety
    /// `info` is the call that the function manager passed.
    pub(super) unsafe fn of_procedure(info: pg_sys::FunctionCallInfo) -> Self {
        Self { info, command: None }
    }

    fn argument(&self, at: usize) -> Option<(pg_sys::Oid, pg_sys::Datum)> {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: the position is checked against both the declaration and the call.
        unsafe {
            pg_sys::get_func_signature((*(*self.info).flinfo).fn_oid, &mut types, &mut count);
            assert!(at < count as usize && at < (*self.info).nargs as usize, "argument {at} is not declared");
            let argument = *(*self.info).args.as_ptr().add(at);
            (!argument.isnull).then(|| (*types.add(at), argument.value))
        }
    }

    /// An argument of any type, as that type prints it.
    pub fn text(&self, at: usize) -> Option<String> {
        // SAFETY: the datum is of the declared type.
        self.argument(at).map(|(type_oid, datum)| unsafe { text::output(type_oid, datum) })
    }

    pub fn required_text(&self, at: usize, name: &str) -> String {
        self.text(at).unwrap_or_else(|| raise(null_argument(name)))
    }

    pub fn boolean(&self, at: usize) -> Option<bool> {
        self.argument(at).map(|(_, datum)| datum.value() != 0)
    }

    pub fn required_boolean(&self, at: usize, name: &str) -> bool {
        self.boolean(at).unwrap_or_else(|| raise(null_argument(name)))
    }

    /// For `oid` and `regclass`.
    pub fn oid(&self, at: usize) -> Option<Oid> {
        self.argument(at).map(|(_, datum)| datum.value() as Oid)
    }

    pub fn required_oid(&self, at: usize, name: &str) -> Oid {
        self.oid(at).unwrap_or_else(|| raise(null_argument(name)))
    }

    /// Raises unless this is an event trigger.
    pub fn command(&self) -> &ddl::Command {
        self.command.as_ref().unwrap_or_else(|| raise(not_called_as("an event trigger")))
    }

    fn trigger(&self) -> &pg_sys::TriggerData {
        // SAFETY: the context is checked to be a trigger's, which outlives the call.
        unsafe {
            let context = (*self.info).context;
            if !pgrx::is_a(context, pg_sys::NodeTag::T_TriggerData) {
                raise(not_called_as("a trigger"));
            }
            &*context.cast()
        }
    }

    /// Raises unless this is a trigger.
    pub fn trigger_table(&self) -> Oid {
        // SAFETY: a trigger's relation is open.
        unsafe { (*self.trigger().tg_relation).rd_id }.into()
    }

    /// The first column of a row trigger's row, if it is a `bytea`.
    pub fn trigger_bytes(&self) -> Option<Vec<u8>> {
        let trigger = self.trigger();
        // SAFETY: the row, if there is one, has the relation's columns, and the type is checked.
        unsafe {
            let columns = (*trigger.tg_relation).rd_att;
            if trigger.tg_trigtuple.is_null() || pg_sys::SPI_gettypeid(columns, 1) != pg_sys::BYTEAOID {
                return None;
            }
            let mut null = false;
            let datum = pg_sys::SPI_getbinval(trigger.tg_trigtuple, columns, 1, &mut null);
            Vec::<u8>::from_datum(datum, null)
        }
    }
}

fn null_argument(name: &str) -> Error {
    error!(NULL_VALUE_NOT_ALLOWED, "argument \"{name}\" cannot be null")
}

fn not_called_as(what: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "this function can only be called as {what}")
}

/// A value for a column or a result.
#[derive(Debug, Clone)]
pub enum Value {
    Null,
    /// Read by the input function of whatever type is declared.
    Text(String),
    /// `text[]`
    Texts(Vec<String>),
    Bool(bool),
    BigInt(i64),
    /// `oid` or `regclass`
    Oid(Oid),
    Timestamp(i64),
    Bytes(Vec<u8>),
}

impl Value {
    pub(super) fn into_datum(self, declared: pg_sys::Oid) -> Option<pg_sys::Datum> {
        match (self, declared) {
            (Self::Null, _) => None,
            (Self::Text(value), pg_sys::TEXTOID) => Some(text_datum(&value)),
            (Self::Texts(values), pg_sys::TEXTARRAYOID) => Some(text_array(&values)),
            (Self::Text(value), _) => Some(text::input(declared, -1, &value)),
            (Self::Bool(value), pg_sys::BOOLOID) => Some(value.into()),
            (Self::BigInt(value), pg_sys::INT8OID) | (Self::Timestamp(value), pg_sys::TIMESTAMPTZOID) => {
                Some(value.into())
            }
            (Self::Oid(value), pg_sys::OIDOID | pg_sys::REGCLASSOID) => Some(value.into()),
            (Self::Bytes(value), pg_sys::BYTEAOID) => value.into_datum(),
            _ => raise(outdated_script()),
        }
    }

    /// Any value that can be displayed, as text.
    pub fn word(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }
}

fn text_datum(value: &str) -> pg_sys::Datum {
    // Every server encoding is a superset of ASCII.
    let converted = (!value.is_ascii() || value.contains('\0')).then(|| text::to_server(value));
    let bytes = converted.as_ref().map_or(value.as_bytes(), |converted| converted.as_bytes());
    pgrx::rust_byte_slice_to_bytea(bytes).into_pg().into()
}

fn text_array(values: &[String]) -> pg_sys::Datum {
    let mut elements: Vec<_> = values.iter().map(|value| text_datum(value)).collect();
    let (count, alignment) = (elements.len() as i32, pg_sys::TYPALIGN_INT as std::ffi::c_char);
    // SAFETY: the elements are texts, which are stored this way.
    unsafe { pg_sys::construct_array(elements.as_mut_ptr(), count, pg_sys::TEXTOID, -1, false, alignment) }.into()
}

pub(super) fn outdated_script() -> Error {
    error!(NOT_IN_PREREQUISITE_STATE, "the installed pg_partrep does not match its library")
        .hint("Run ALTER EXTENSION pg_partrep UPDATE.")
}

/// # Safety
/// `columns` is a valid descriptor.
pub(super) unsafe fn form_tuple(columns: pg_sys::TupleDesc, row: Vec<Value>) -> pg_sys::HeapTuple {
    // SAFETY: there is one datum of the right type for each column.
    unsafe {
        let declared = PgTupleDesc::from_pg_unchecked(columns);
        if declared.len() != row.len() {
            raise(outdated_script());
        }
        let datums = row.into_iter().zip(declared.iter()).map(|(value, column)| value.into_datum(column.atttypid));
        let (mut values, mut nulls): (Vec<_>, Vec<_>) =
            datums.map(|datum| (datum.unwrap_or(pg_sys::Datum::null()), datum.is_none())).unzip();
        pg_sys::heap_form_tuple(columns, values.as_mut_ptr(), nulls.as_mut_ptr())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

impl From<Vec<String>> for Value {
    fn from(values: Vec<String>) -> Self {
        Self::Texts(values)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub trait Returned {
    fn give(self, call: &Call) -> pg_sys::Datum;
}

/// `void`, or for a row trigger "skip this row".
impl Returned for () {
    fn give(self, _: &Call) -> pg_sys::Datum {
        pg_sys::Datum::null()
    }
}

impl Returned for Value {
    fn give(self, call: &Call) -> pg_sys::Datum {
        // SAFETY: the call is valid, and the datum is of its declared type.
        unsafe {
            let datum = self.into_datum(pg_sys::get_func_rettype((*(*call.info).flinfo).fn_oid));
            (*call.info).isnull = datum.is_none();
            datum.unwrap_or(pg_sys::Datum::null())
        }
    }
}

/// The rows of a set-returning function.
impl Returned for Vec<Vec<Value>> {
    fn give(self, call: &Call) -> pg_sys::Datum {
        call.stream(self);
        pg_sys::Datum::null()
    }
}

impl Call {
    /// Gives the rows of a set-returning function without holding them all. The function then returns `()`.
    pub fn stream(&self, rows: impl IntoIterator<Item = Vec<Value>>) {
        let result = self.begin_set();
        for row in rows {
            allow_cancel();
            // SAFETY: the store and the descriptor are those just made for this call.
            xact::temp_context(|| unsafe {
                pg_sys::tuplestore_puttuple(result.setResult, form_tuple(result.setDesc, row))
            });
        }
    }

    pub(super) fn begin_set(&self) -> &pg_sys::ReturnSetInfo {
        // SAFETY: the first call raises unless the caller accepts a set, and then fills `resultinfo`.
        unsafe {
            pg_sys::InitMaterializedSRF(self.info, 0);
            &*(*self.info).resultinfo.cast()
        }
    }
}
