//! Datums as JSON: the common types directly, and the rest through their output functions.

use std::ffi::{CStr, c_char};

use partrep_core::wire::output::{OutputColumn, json, value};
use pgrx::pg_sys::Datum;
use pgrx::{pg_sys, varlena};

use super::output::make_room;
use super::zone::ZoneOffsets;
use crate::pg::Encoding;
use crate::pg::memory::OwnedContext;
use crate::pg::sys::server;

/// A line that may grow past this has its room checked first.
const LONG_LINE: usize = 32 << 20;
/// No byte takes more than `\u0000`.
const MOST_GROWTH: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum ValueFormat {
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Bool,
    Bytea,
    Text,
    Uuid,
    Date,
    Timestamp,
    Timestamptz,
    Jsonb,
    Other,
}

impl ValueFormat {
    fn of(type_oid: pg_sys::Oid) -> Self {
        match type_oid {
            pg_sys::INT2OID => Self::Int2,
            pg_sys::INT4OID => Self::Int4,
            pg_sys::INT8OID => Self::Int8,
            pg_sys::OIDOID => Self::Oid,
            pg_sys::FLOAT4OID => Self::Float4,
            pg_sys::FLOAT8OID => Self::Float8,
            pg_sys::NUMERICOID => Self::Numeric,
            pg_sys::BOOLOID => Self::Bool,
            pg_sys::BYTEAOID => Self::Bytea,
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID | pg_sys::JSONOID => Self::Text,
            pg_sys::UUIDOID => Self::Uuid,
            pg_sys::DATEOID => Self::Date,
            pg_sys::TIMESTAMPOID => Self::Timestamp,
            pg_sys::TIMESTAMPTZOID => Self::Timestamptz,
            pg_sys::JSONBOID => Self::Jsonb,
            _ => Self::Other,
        }
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8 | Self::Oid | Self::Float4 | Self::Float8 | Self::Numeric)
    }
}

const _: () = assert!(size_of::<Datum>() == 8, "64-bit values are read as passed by value");

pub(super) struct Encoder {
    pub type_oid: pg_sys::Oid,
    format: ValueFormat,
    /// A number that goes in quotes.
    quoted: bool,
    is_varlena: bool,
    output: *mut pg_sys::FmgrInfo,
}

/// One for each column that is sent.
pub struct Encoders {
    columns: Vec<Encoder>,
    _memory: OwnedContext,
}

impl Encoders {
    /// `shown` are the same columns, each with the type that decides how its values look.
    pub fn new(columns: &[OutputColumn], shown: &[OutputColumn], numbers_as_strings: bool) -> Self {
        let memory = OwnedContext::new();
        let encoder = |(column, shown): (&OutputColumn, &OutputColumn)| {
            let (type_oid, mut function, mut is_varlena) = (column.type_oid.into(), pg_sys::InvalidOid, false);
            // SAFETY: both raise for an unknown type.
            let base = unsafe {
                pg_sys::getTypeOutputInfo(type_oid, &mut function, &mut is_varlena);
                pg_sys::getBaseType(type_oid)
            };
            // A domain's value is always its text, in a string.
            let is_domain = base != shown.type_oid.into();
            let format = match ValueFormat::of(base) {
                ValueFormat::Bool | ValueFormat::Bytea if is_domain => ValueFormat::Other,
                format => format,
            };
            let quoted = format.is_number() && (numbers_as_strings || is_domain);
            Encoder { type_oid, format, quoted, is_varlena, output: memory.function(function) }
        };
        Self { columns: columns.iter().zip(shown).map(encoder).collect(), _memory: memory }
    }

    #[inline(always)]
    pub(super) fn get(&self, column: u16) -> &Encoder {
        &self.columns[usize::from(column)]
    }
}

/// Settings are read for each value, since a walsender reloads them at any time.
pub(super) struct Formatter {
    encoding: Encoding,
    zone: ZoneOffsets,
}

impl Formatter {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, zone: ZoneOffsets::default() }
    }

    /// # Safety
    /// The datum is a value of the encoder's type, and no pointer to disk.
    #[inline(always)]
    pub unsafe fn write(&self, encoder: &Encoder, datum: Datum, out: &mut Vec<u8>) {
        let start = out.len();
        if encoder.quoted {
            out.push(b'"');
        }
        // SAFETY: as the caller promises.
        unsafe {
            if self.write_directly(encoder.format, datum, out).is_none() {
                out.truncate(start);
                self.write_through_server(encoder, datum, out);
            } else if encoder.quoted {
                out.push(b'"');
            }
        }
    }

    /// # Safety
    /// As for `write`.
    #[inline(always)]
    unsafe fn write_directly(&self, format: ValueFormat, datum: Datum, out: &mut Vec<u8>) -> Option<()> {
        let bits = datum.value();
        // SAFETY: each arm reads the datum as its format's type. The rest reads globals.
        unsafe {
            let iso = || (pg_sys::DateStyle == pg_sys::USE_ISO_DATES as i32).then_some(());
            match format {
                ValueFormat::Int2 => value::integer(out, (bits as i16).into()),
                ValueFormat::Int4 => value::integer(out, (bits as i32).into()),
                ValueFormat::Int8 => value::integer(out, bits as i64),
                ValueFormat::Oid => value::integer(out, (bits as u32).into()),
                ValueFormat::Float4 => {
                    let number = f32::from_bits(bits as u32);
                    shortest(out, number.is_finite(), |text| server::float_to_shortest_decimal_bufn(number, text))?;
                }
                ValueFormat::Float8 => {
                    let number = f64::from_bits(bits as u64);
                    shortest(out, number.is_finite(), |text| server::double_to_shortest_decimal_bufn(number, text))?;
                }
                ValueFormat::Numeric => value::numeric(out, payload(datum))?,
                ValueFormat::Bool => value::boolean(out, bits as u8 != 0),
                ValueFormat::Bytea => {
                    let bytes = payload(datum);
                    if out.len() + 2 * bytes.len() > LONG_LINE {
                        make_room(out, 2 * bytes.len());
                    }
                    value::hex(out, bytes);
                }
                ValueFormat::Text => self.string(out, payload(datum)),
                ValueFormat::Uuid => value::uuid(out, &*datum.cast_mut_ptr()),
                ValueFormat::Date => iso().and_then(|()| value::date(out, bits as i32))?,
                ValueFormat::Timestamp => iso().and_then(|()| value::timestamp(out, bits as i64))?,
                ValueFormat::Timestamptz => {
                    iso()?;
                    value::timestamptz(out, bits as i64, self.zone.offset_at(bits as i64)?)?;
                }
                ValueFormat::Jsonb if self.encoding.is_utf8() && out.len() < LONG_LINE => {
                    value::jsonb(out, payload(datum))?
                }
                ValueFormat::Jsonb | ValueFormat::Other => return None,
            }
        }
        Some(())
    }

    /// # Safety
    /// As for `write`.
    #[inline(never)]
    unsafe fn write_through_server(&self, encoder: &Encoder, mut datum: Datum, out: &mut Vec<u8>) {
        // SAFETY: as the caller promises. The text lasts until the callback ends.
        let text = unsafe {
            if encoder.is_varlena {
                datum = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).into();
            }
            CStr::from_ptr(pg_sys::OutputFunctionCall(encoder.output, datum)).to_bytes()
        };
        if encoder.format.is_number() && !encoder.quoted && value::is_finite(text) {
            out.extend_from_slice(text);
        } else {
            self.string(out, text);
        }
    }

    #[inline]
    fn string(&self, out: &mut Vec<u8>, text: &[u8]) {
        let converted = (!self.encoding.is_utf8()).then(|| self.encoding.decode(text).0);
        let text = converted.as_ref().map_or(text, |converted| converted.as_bytes());
        if out.len() + MOST_GROWTH * text.len() > LONG_LINE {
            make_room(out, json::escaped_length(text));
        }
        json::string(out, text);
    }
}

/// The server's own shortest form, which is what it prints unless `extra_float_digits` is lowered.
#[inline]
fn shortest(out: &mut Vec<u8>, finite: bool, print: impl FnOnce(*mut c_char) -> i32) -> Option<()> {
    // SAFETY: reads a global.
    (finite && unsafe { pg_sys::extra_float_digits } > 0).then(|| {
        let start = out.len();
        out.extend_from_slice(&[0; server::DOUBLE_SHORTEST_DECIMAL_LEN as usize]);
        let length = print(out[start..].as_mut_ptr().cast());
        out.truncate(start + length as usize);
    })
}

/// What follows the header, decompressed.
///
/// # Safety
/// The datum is a varlena in memory. The result lasts until the callback ends.
#[inline(always)]
unsafe fn payload<'a>(datum: Datum) -> &'a [u8] {
    let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
    // SAFETY: as the caller promises.
    unsafe {
        if pg_sys::VARATT_IS_EXTERNAL!(value) || pg_sys::VARATT_IS_COMPRESSED!(value) {
            value = pg_sys::pg_detoast_datum_packed(value);
        }
        varlena::varlena_to_byte_slice(value)
    }
}
