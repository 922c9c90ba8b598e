//! Columns of a local table, between datums and UTF-8 text. These run the code of the columns'
//! types, so use them as the table's owner.

use std::ffi::{CStr, c_char};

use partrep_core::copy::shadow::row;
use partrep_core::model::Oid;
use partrep_core::wire::output::value::integer;
use pgrx::{PgTupleDesc, pg_sys};

use crate::pg::relation::Open;
use crate::pg::text::UTF8;
use crate::pg::{raise, text, xact};

#[derive(Clone, Copy)]
pub(super) struct Attribute {
    /// From zero.
    pub position: usize,
    type_oid: pg_sys::Oid,
    modifier: i32,
}

pub(super) fn open(table: Oid) -> Open {
    Open::to_read(table).unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "table with OID {table} was dropped")))
}

impl Attribute {
    pub fn named(table: &Open, name: &str) -> Self {
        let server_name = text::to_server(name);
        // SAFETY: the table is open, and so is its descriptor valid.
        let (number, columns) = unsafe {
            let table = &*table.relation;
            (pg_sys::get_attnum(table.rd_id, server_name.as_ptr()), PgTupleDesc::from_pg_unchecked(table.rd_att))
        };
        let found = usize::try_from(number - 1).ok().and_then(|position| Some((position, columns.get(position)?)));
        let Some((position, column)) = found else {
            raise(error!(UNDEFINED_OBJECT, "column \"{name}\" does not exist"))
        };
        Self { position, type_oid: column.atttypid, modifier: column.atttypmod }
    }

    pub fn parse(&self, value: &[u8]) -> pg_sys::Datum {
        text::input(self.type_oid, self.modifier, &String::from_utf8_lossy(value))
    }
}

/// Prints the values of one column. It lasts as long as the memory context that it was made in.
pub(super) struct Printer {
    type_oid: pg_sys::Oid,
    function: pg_sys::FmgrInfo,
    needs_no_conversion: bool,
}

impl Printer {
    pub fn new(attribute: Attribute) -> Self {
        let (mut oid, mut varlena, mut function) = (pg_sys::InvalidOid, false, pg_sys::FmgrInfo::default());
        // SAFETY: both raise for an unknown OID.
        let encoding = unsafe {
            pg_sys::getTypeOutputInfo(attribute.type_oid, &mut oid, &mut varlena);
            pg_sys::fmgr_info(oid, &mut function);
            pg_sys::GetDatabaseEncoding()
        };
        let needs_no_conversion = encoding == UTF8 || row_encoding() != "UTF8";
        Self { type_oid: attribute.type_oid, function, needs_no_conversion }
    }

    /// Appends the value as `COPY TO` writes it.
    ///
    /// # Safety
    /// `datum` is a value of the column, and not null.
    pub unsafe fn append(&mut self, datum: pg_sys::Datum, line: &mut Vec<u8>) {
        // SAFETY: as the caller promises. The results are terminated, or of the stated length.
        unsafe {
            match self.type_oid {
                pg_sys::INT2OID => integer(line, (datum.value() as i16).into()),
                pg_sys::INT4OID => integer(line, (datum.value() as i32).into()),
                pg_sys::INT8OID => integer(line, datum.value() as i64),
                pg_sys::TEXTOID | pg_sys::VARCHAROID if self.needs_no_conversion => {
                    let value = pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr());
                    row::append_escaped(pgrx::varlena_to_byte_slice(value), line);
                }
                _ => {
                    let mut value: *const c_char = pg_sys::OutputFunctionCall(&mut self.function, datum);
                    if !self.needs_no_conversion {
                        value = pg_sys::pg_server_to_any(value, CStr::from_ptr(value).count_bytes() as i32, UTF8);
                    }
                    row::append_escaped(CStr::from_ptr(value).to_bytes(), line);
                }
            }
        }
    }
}

/// Turns the publisher's text for a column of another type into what this server will print.
pub struct Converter(Attribute);

impl Converter {
    pub fn new(table: Oid, column: &str) -> Self {
        Self(Attribute::named(&open(table), column))
    }

    pub fn convert(&self, value: &[u8]) -> Vec<u8> {
        // SAFETY: the input function has just made the datum.
        xact::temp_context(|| unsafe { text::output(self.0.type_oid, self.0.parse(value)) }).into_bytes()
    }
}

/// The encoding that rows are fetched, loaded and printed in. An SQL_ASCII database takes the publisher's bytes
/// unconverted, as it does from apply.
pub fn row_encoding() -> &'static str {
    // SAFETY: reads a global.
    if unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_SQL_ASCII as i32 { "SQL_ASCII" } else { "UTF8" }
}
