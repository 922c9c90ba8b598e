//! The result of a set-returning function with many rows, whose texts mostly repeat from row to row.

use partrep_core::model::Oid;
use pgrx::{PgTupleDesc, pg_sys};

use super::call::{Call, Value, outdated_script};
use super::error::{allow_cancel, raise};

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Oid(Option<Oid>),
    Text(Option<&'a str>),
    Texts(Option<&'a [&'a str]>),
}

impl Cell<'_> {
    fn is(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Oid(None) | Self::Text(None) | Self::Texts(None), Value::Null) => true,
            (Self::Text(Some(text)), Value::Text(other)) => text == other,
            (Self::Texts(Some(texts)), Value::Texts(others)) => texts == others,
            _ => false,
        }
    }

    fn to_value(self) -> Value {
        match self {
            Self::Oid(oid) => oid.map(Value::Oid).into(),
            Self::Text(text) => text.map(str::to_owned).into(),
            Self::Texts(texts) => {
                texts.map(|texts| Value::Texts(texts.iter().map(|&text| text.into()).collect())).into()
            }
        }
    }
}

/// The function that fills it returns `()`.
pub struct Set<'a, const WIDTH: usize> {
    result: &'a pg_sys::ReturnSetInfo,
    types: Vec<pg_sys::Oid>,
    /// The last row, whose datums are in `memory`.
    last: [Value; WIDTH],
    datums: [pg_sys::Datum; WIDTH],
    nulls: [bool; WIDTH],
    memory: pgrx::PgMemoryContexts,
    rows: usize,
}

const ROWS_PER_RESET: usize = 256;

impl<'a, const WIDTH: usize> Set<'a, WIDTH> {
    pub fn new(call: &'a Call) -> Self {
        let result = call.begin_set();
        // SAFETY: the descriptor was just made, and lasts as long as the call.
        let columns = unsafe { PgTupleDesc::from_pg_unchecked(result.setDesc) };
        let types: Vec<_> = columns.iter().map(|column| column.atttypid).collect();
        if types.len() != WIDTH {
            raise(outdated_script());
        }
        let memory = pgrx::PgMemoryContexts::new("pg_partrep rows");
        let (last, datums) = ([const { Value::Null }; WIDTH], [pg_sys::Datum::null(); WIDTH]);
        Self { result, types, last, datums, nulls: [true; WIDTH], memory, rows: 0 }
    }

    pub fn push(&mut self, row: [Cell; WIDTH]) {
        allow_cancel();
        self.rows += 1;
        // SAFETY: each datum is of its column's type, and none is kept past a reset of its memory.
        // After an error the abort, or the drop of the memory, leaves this context.
        unsafe {
            if self.rows.is_multiple_of(ROWS_PER_RESET) {
                self.memory.reset();
                (self.last, self.nulls) = ([const { Value::Null }; WIDTH], [true; WIDTH]);
            }
            let outer = pg_sys::MemoryContextSwitchTo(self.memory.value());
            for (at, cell) in row.into_iter().enumerate() {
                if !cell.is(&self.last[at]) {
                    self.last[at] = cell.to_value();
                    let datum = self.last[at].clone().into_datum(self.types[at]);
                    (self.datums[at], self.nulls[at]) = (datum.unwrap_or(pg_sys::Datum::null()), datum.is_none());
                }
            }
            pg_sys::MemoryContextSwitchTo(outer);
            let (datums, nulls) = (self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
            pg_sys::tuplestore_putvalues(self.result.setResult, self.result.setDesc, datums, nulls);
        }
    }
}
