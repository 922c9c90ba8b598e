//! What a `#[pg_extern]` function needs beyond pgrx: pinned settings, and text in any database encoding.

use std::marker::PhantomData;

use partrep_core::model::Oid;
use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::{PgTrigger, pg_sys};

use super::datum::column_types;
use super::{Value, allow_cancel, raise, settings, text, xact};

const ROWS_PER_CONTEXT: usize = 256;

/// The first argument of every `#[pg_extern]` function, which SQL does not see. Settings are pinned while it lives.
pub struct Call<'fcx> {
    info: pg_sys::FunctionCallInfo,
    /// As they were before the call.
    pub callers_dates: settings::DateSettings,
    _pinned: settings::Scope,
    _call: PhantomData<&'fcx ()>,
}

pgrx::impl_sql_translatable!(Call<'_>, arg_only = "internal");

// SAFETY: a virtual argument reads only the call itself.
unsafe impl<'fcx> ArgAbi<'fcx> for Call<'fcx> {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'fcx>) -> Self {
        // SAFETY: every argument belongs to a valid call.
        let info: pg_sys::FunctionCallInfo = unsafe { argument.unbox_unchecked() };
        Self {
            info,
            callers_dates: settings::DateSettings::current(),
            _pinned: settings::Scope::enter(settings::PINNED),
            _call: PhantomData,
        }
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

impl Call<'_> {
    /// Sets the result of a set-returning function. pgrx's `TableIterator` would make its rows after the settings are
    /// restored, check no type, and convert again each text that repeats from the row before.
    pub fn return_rows<'a, const WIDTH: usize>(self, rows: impl IntoIterator<Item = [Value<'a>; WIDTH]>) {
        self.return_wider_rows(WIDTH, rows);
    }

    /// The same for a function that had only so many columns in release 0.1.0. A database that is still at that version
    /// gets only those.
    pub fn return_wider_rows<'a, const WIDTH: usize>(
        self,
        released: usize,
        rows: impl IntoIterator<Item = [Value<'a>; WIDTH]>,
    ) {
        // SAFETY: the first call raises unless the caller accepts a set, and then fills `resultinfo`.
        let (store, columns, types) = unsafe {
            pg_sys::InitMaterializedSRF(self.info, 0);
            let result = *(*self.info).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            (
                result.setResult,
                result.setDesc,
                column_types(
                    result.setDesc,
                    if (*result.setDesc).natts as usize == released { released } else { WIDTH },
                ),
            )
        };
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            xact::temp_context(|| {
                let mut previous = [const { Value::Null }; WIDTH];
                let (mut datums, mut nulls) = ([pg_sys::Datum::null(); WIDTH], [true; WIDTH]);
                for row in rows.by_ref().take(ROWS_PER_CONTEXT) {
                    allow_cancel();
                    for at in (0..types.len()).filter(|&at| row[at] != previous[at]) {
                        let datum = row[at].to_datum(types[at]);
                        (datums[at], nulls[at]) = (datum.unwrap_or(pg_sys::Datum::null()), datum.is_none());
                    }
                    // SAFETY: each datum has its column's type, and is in this context. The store copies them.
                    unsafe { pg_sys::tuplestore_putvalues(store, columns, datums.as_mut_ptr(), nulls.as_mut_ptr()) };
                    previous = row;
                }
            });
        }
    }

    /// An argument that a database at an older version does not declare. `None` also if it is null.
    pub fn later_argument(&self, at: usize) -> Option<Text> {
        // SAFETY: the call is valid.
        unsafe { Text::of_argument(self.info, at) }
    }

    /// The same for a boolean.
    pub fn later_flag(&self, at: usize) -> Option<bool> {
        // SAFETY: the call is valid, and has this many arguments.
        unsafe { (at < (*self.info).nargs as usize).then(|| pgrx::pg_getarg(self.info, at))? }
    }

    fn trigger(&self) -> PgTrigger<'_> {
        // SAFETY: the call is valid.
        unsafe { PgTrigger::from_fcinfo(&*self.info) }.unwrap_or_else(|_| not_called_as("a trigger"))
    }

    /// Raises unless this is a trigger.
    pub fn trigger_table(&self) -> Oid {
        self.trigger().relid().unwrap_or_else(|_| not_called_as("a trigger")).into()
    }

    /// The first column of a row trigger's new row, if it is a `bytea`.
    pub fn trigger_bytes(&self) -> Option<Vec<u8>> {
        self.trigger().new()?.get_by_index::<&[u8]>(std::num::NonZero::<usize>::MIN).ok()?.map(Vec::from)
    }
}

fn not_called_as(what: &str) -> ! {
    raise(error!(FEATURE_NOT_SUPPORTED, "this function can only be called as {what}"))
}

/// Our functions are not strict, so that a null argument is an error and does not silently do nothing.
pub fn required<T>(argument: Option<T>, name: &str) -> T {
    argument.unwrap_or_else(|| raise(error!(NULL_VALUE_NOT_ALLOWED, "argument \"{name}\" cannot be null")))
}

/// An argument or a result of any declared type, in its text form. pgrx's `String` works only in a UTF-8 database.
pub struct Text(pub String);

pgrx::impl_sql_translatable!(Text, "text");

impl Text {
    /// # Safety
    /// The call is valid.
    unsafe fn of_argument(info: pg_sys::FunctionCallInfo, at: usize) -> Option<Self> {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: the position is checked against the call and against the declaration.
        unsafe {
            pg_sys::get_func_signature((*(*info).flinfo).fn_oid, &mut types, &mut count);
            let datum = *FcInfo::from_ptr(info).raw_args().get(at).filter(|it| at < count as usize && !it.isnull)?;
            Some(Self(text::output(*types.add(at), datum.value)))
        }
    }
}

// SAFETY: the datum is read by the output function of its declared type.
unsafe impl<'fcx> ArgAbi<'fcx> for Text {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'fcx>) -> Self {
        let at = argument.index();
        // SAFETY: every argument belongs to a valid call.
        unsafe { Self::of_argument(argument.unbox_unchecked(), at) }.expect("an argument that is declared and not null")
    }
}

// SAFETY: the datum is made by the input function of the declared type.
unsafe impl BoxRet for Text {
    unsafe fn box_into<'fcx>(self, call: &mut FcInfo<'fcx>) -> pgrx::datum::Datum<'fcx> {
        // SAFETY: the call is valid.
        unsafe {
            let declared = pg_sys::get_func_rettype((*(*call.as_mut_ptr()).flinfo).fn_oid);
            call.return_raw_datum(text::input(declared, -1, &self.0))
        }
    }
}
