//! Columns of a local table, between datums and text in the database's encoding. These run the code of the
//! columns' types, so use them as the table's owner.

use std::ffi::CStr;

use partrep_core::copy::shadow::row;
use partrep_core::model::{FIRST_USER_OID, Oid};
use partrep_core::wire::output::value::integer;
use pgrx::{PgTupleDesc, pg_sys};

use crate::pg::relation::Open;
use crate::pg::settings::DateSettings;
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
        let value = text::to_c(value);
        // SAFETY: it reads that many bytes, and raises unless they are valid.
        unsafe { pg_sys::pg_verifymbstr(value.as_ptr(), value.count_bytes() as i32, false) };
        text::as_replica(|| text::input_unconverted(self.type_oid, self.modifier, &value))
    }
}

/// Prints the values of one column. It lasts as long as the memory context that it was made in.
struct Printer {
    type_oid: pg_sys::Oid,
    function: pg_sys::FmgrInfo,
}

impl Printer {
    fn new(attribute: Attribute) -> Self {
        let (mut oid, mut varlena, mut function) = (pg_sys::InvalidOid, false, pg_sys::FmgrInfo::default());
        // SAFETY: both raise for an unknown OID.
        unsafe {
            pg_sys::getTypeOutputInfo(attribute.type_oid, &mut oid, &mut varlena);
            // Babelfish sends the bytes of an `sql_variant`, since its text does not tell its type.
            if varlena
                && oid.to_u32() >= FIRST_USER_OID
                && CStr::from_ptr(pg_sys::get_func_name(oid)) == c"sqlvariantout"
            {
                oid = pg_sys::F_BYTEAOUT.into();
            }
            pg_sys::fmgr_info(oid, &mut function);
        }
        Self { type_oid: attribute.type_oid, function }
    }

    /// Appends the value as `COPY TO` writes it.
    ///
    /// # Safety
    /// `datum` is a value of the column, and not null.
    unsafe fn append(&mut self, datum: pg_sys::Datum, line: &mut Vec<u8>) {
        // SAFETY: as the caller promises. The results are terminated, or of the stated length.
        unsafe {
            match self.type_oid {
                pg_sys::INT2OID => integer(line, (datum.value() as i16).into()),
                pg_sys::INT4OID => integer(line, (datum.value() as i32).into()),
                pg_sys::INT8OID => integer(line, datum.value() as i64),
                pg_sys::TEXTOID | pg_sys::VARCHAROID => {
                    let value = pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr());
                    row::append_escaped(pgrx::varlena_to_byte_slice(value), line);
                }
                _ => {
                    let value = pg_sys::OutputFunctionCall(&mut self.function, datum);
                    row::append_escaped(CStr::from_ptr(value).to_bytes(), line);
                }
            }
        }
    }
}

/// Prints some columns of a table's rows. It lasts as long as the memory context that it was made in.
pub(super) struct RowPrinter(Vec<(usize, Printer)>);

impl RowPrinter {
    pub fn new(table: &Open, columns: &[String]) -> Self {
        let attributes = columns.iter().map(|name| Attribute::named(table, name));
        Self(attributes.map(|column| (column.position, Printer::new(column))).collect())
    }

    /// Replaces `line` with the row as `COPY TO` writes it, without a line end.
    ///
    /// # Safety
    /// The slot holds a row of the table.
    pub unsafe fn print(&mut self, slot: *mut pg_sys::TupleTableSlot, line: &mut Vec<u8>) {
        line.clear();
        // SAFETY: as the caller promises.
        unsafe {
            pg_sys::slot_getallattrs(slot);
            for (at, (position, printer)) in self.0.iter_mut().enumerate() {
                if at > 0 {
                    line.push(row::DELIMITER);
                }
                if *(*slot).tts_isnull.add(*position) {
                    line.extend_from_slice(row::NULL);
                } else {
                    printer.append(*(*slot).tts_values.add(*position), line);
                }
            }
        }
    }
}

/// Turns the publisher's text for a column into what this server will print.
pub struct Converter {
    column: Attribute,
    reading: DateSettings,
    printing: DateSettings,
}

impl Converter {
    /// It prints under the settings that are in force now.
    pub fn new(table: Oid, column: &str, reading: DateSettings) -> Self {
        Self { column: Attribute::named(&open(table), column), reading, printing: DateSettings::current() }
    }

    /// The same for the column's base type, with no precision or scale.
    pub fn without_modifier(&self) -> Self {
        // SAFETY: raises for an unknown type.
        let type_oid = unsafe { pg_sys::getBaseType(self.column.type_oid) };
        Self { column: Attribute { type_oid, modifier: -1, ..self.column }, ..*self }
    }

    pub fn convert(&self, value: &[u8]) -> Vec<u8> {
        let mut field = Vec::new();
        xact::temp_context(|| {
            let datum = self.reading.during(|| self.column.parse(value));
            // SAFETY: the input function has just made the datum.
            self.printing.during(|| unsafe { Printer::new(self.column).append(datum, &mut field) });
        });
        row::unescaped(&field)
    }
}

/// The encoding that rows are fetched, loaded and printed in. As for apply, it is the database's.
pub fn row_encoding() -> String {
    // SAFETY: the name is a static string.
    unsafe { CStr::from_ptr(pg_sys::GetDatabaseEncodingName()) }.to_string_lossy().into_owned()
}
