//! A change's tuples, taken apart once.

use partrep_core::wire::output::{Field, RowValues};
use pgrx::pg_sys;
use pgrx::pg_sys::Datum;

use super::value::Formatter;
use super::{Encoders, RowChange};
use crate::pg::Encoding;

const MOST_COLUMNS: usize = pg_sys::MaxTupleAttributeNumber as usize;

struct DeformedTuple {
    values: [Datum; MOST_COLUMNS],
    nulls: [bool; MOST_COLUMNS],
}

/// Room for the old and the new row, used again for each change.
pub struct RowReader {
    columns: Box<[DeformedTuple; 2]>,
    formatter: Formatter,
}

pub struct DecodedRow<'a> {
    columns: &'a DeformedTuple,
    attributes: &'a [pg_sys::FormData_pg_attribute],
    has_external: bool,
    encoders: &'a Encoders,
    formatter: &'a Formatter,
}

impl RowReader {
    pub fn new(encoding: Encoding) -> Self {
        let empty = |_| DeformedTuple { values: [Datum::null(); MOST_COLUMNS], nulls: [true; MOST_COLUMNS] };
        Self { columns: Box::new(std::array::from_fn(empty)), formatter: Formatter::new(encoding) }
    }

    /// The old and the new row, where they were logged.
    #[inline]
    pub fn read<'a>(&'a mut self, change: &'a RowChange, encoders: &'a Encoders) -> [Option<DecodedRow<'a>>; 2] {
        let deform = |tuple: pg_sys::HeapTuple, columns: &'a mut DeformedTuple| {
            // SAFETY: the tuple is of this table, and no table has more columns than there is room for.
            (!tuple.is_null()).then(|| unsafe {
                let (values, nulls) = (columns.values.as_mut_ptr(), columns.nulls.as_mut_ptr());
                pg_sys::heap_deform_tuple(tuple, change.descriptor.0, values, nulls);
                (&*columns, u32::from((*(*tuple).t_data).t_infomask) & pg_sys::HEAP_HASEXTERNAL != 0)
            })
        };
        let [old, new] = &mut *self.columns;
        let (old, new) = (deform(change.tuples[0], old), deform(change.tuples[1], new));
        // Deforming caches offsets in the attributes, so they are borrowed only after it.
        let (attributes, formatter) = (change.descriptor.attributes(), &self.formatter);
        let row = |(columns, has_external)| DecodedRow { columns, attributes, has_external, encoders, formatter };
        [old.map(row), new.map(row)]
    }
}

impl DecodedRow<'_> {
    /// The value, unless it is NULL or was not logged. It is checked to be of this type.
    #[inline(always)]
    pub(super) fn value(&self, source: usize, type_oid: pg_sys::Oid) -> Option<Datum> {
        assert!(self.attributes[source].atttypid == type_oid, "a column's type changed without notice");
        (!self.columns.nulls[source] && !self.is_on_disk(source)).then(|| self.columns.values[source])
    }

    #[inline(always)]
    pub(super) fn is_on_disk(&self, source: usize) -> bool {
        self.has_external && self.attributes[source].attlen == -1 && !self.columns.nulls[source] && {
            let value = self.columns.values[source].cast_mut_ptr::<pg_sys::varlena>();
            // SAFETY: it is a varlena.
            unsafe { pg_sys::VARATT_IS_EXTERNAL_ONDISK!(value) }
        }
    }
}

impl RowValues for DecodedRow<'_> {
    #[inline(always)]
    fn is_null(&self, field: Field) -> bool {
        self.columns.nulls[usize::from(field.source)]
    }

    #[inline(always)]
    fn is_unchanged(&self, field: Field) -> bool {
        self.is_on_disk(field.source.into())
    }

    #[inline(always)]
    fn write(&self, field: Field, out: &mut Vec<u8>) {
        let encoder = self.encoders.get(field.column);
        match self.value(field.source.into(), encoder.type_oid) {
            // SAFETY: the value is of the encoder's type, and in memory.
            Some(value) => unsafe { self.formatter.write(encoder, value, out) },
            None => out.extend_from_slice(b"null"),
        }
    }
}
