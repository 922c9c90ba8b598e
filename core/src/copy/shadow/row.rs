//! Rows as lines of COPY's text format, without the line end. Equal rows are equal bytes.

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::model::Datum;

pub const DELIMITER: u8 = b'\t';
pub const NULL: &[u8] = b"\\N";
/// Our own mark for a TOAST value that an update left alone. COPY never writes it.
pub const UNCHANGED: &[u8] = b"\\U";

/// Each byte that COPY escapes, and its letter.
const ESCAPES: [(u8, u8); 7] =
    [(b'\\', b'\\'), (8, b'b'), (b'\t', b't'), (b'\n', b'n'), (11, b'v'), (12, b'f'), (b'\r', b'r')];

pub type Hash = u128;

fn needs_escapes(value: &[u8]) -> bool {
    let is_special = |byte: u8| (byte == b'\\') | (byte.wrapping_sub(8) < 6);
    // A block of fixed size, with no early exit, is checked by a few vector instructions.
    let in_block = |block: &[u8; 16]| block.iter().fold(0, |found, &byte| found | u8::from(is_special(byte))) != 0;
    match value.last_chunk() {
        Some(last) => in_block(last) || value.as_chunks().0.iter().any(in_block),
        None => value.iter().any(|&byte| is_special(byte)),
    }
}

pub fn append_escaped(value: &[u8], line: &mut Vec<u8>) {
    if !needs_escapes(value) {
        return line.extend_from_slice(value);
    }
    for &byte in value {
        match ESCAPES.iter().find(|(plain, _)| *plain == byte) {
            Some(&(_, letter)) => line.extend([b'\\', letter]),
            None => line.push(byte),
        }
    }
}

pub fn unescaped(field: &[u8]) -> Vec<u8> {
    let mut bytes = field.iter().copied();
    let plain = |letter| ESCAPES.iter().find(|(_, own)| *own == letter).map_or(letter, |&(plain, _)| plain);
    let next = || bytes.next().and_then(|byte| if byte == b'\\' { bytes.next().map(plain) } else { Some(byte) });
    std::iter::from_fn(next).collect()
}

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(DELIMITER, line).chain([line.len()]);
    ends.map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
}

fn joined<T>(items: impl IntoIterator<Item = T>, mut append: impl FnMut(T, &mut Vec<u8>)) -> Vec<u8> {
    let mut line = Vec::new();
    for item in items {
        append(item, &mut line);
        line.push(DELIMITER);
    }
    line.pop();
    line
}

pub fn of_tuple(tuple: &[Datum]) -> Vec<u8> {
    joined(tuple, |datum, line| match datum {
        Datum::Null => line.extend_from_slice(NULL),
        Datum::Unchanged => line.extend_from_slice(UNCHANGED),
        Datum::Text(value) => append_escaped(value, line),
    })
}

/// A row's values, with `None` for those that are NULL or unchanged.
pub fn values(line: &[u8]) -> impl Iterator<Item = Option<Vec<u8>>> {
    fields(line).map(|field| (field != NULL && field != UNCHANGED).then(|| unescaped(field)))
}

/// Replaces each value for which `convert`, given its position and its text, returns another.
pub fn converted(line: &[u8], mut convert: impl FnMut(usize, &[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    joined(fields(line).enumerate(), |(at, field), line| {
        match (field != NULL && field != UNCHANGED).then(|| convert(at, &unescaped(field))).flatten() {
            Some(value) => append_escaped(&value, line),
            None => line.extend_from_slice(field),
        }
    })
}

/// `new`, with its unchanged values taken from `old`.
pub fn merged(old: &[u8], new: &[u8]) -> Vec<u8> {
    joined(fields(old).zip(fields(new)), |(old, new), line| {
        line.extend_from_slice(if new == UNCHANGED { old } else { new });
    })
}

pub fn hash(line: &[u8]) -> Hash {
    xxh3_128(line)
}

/// The values at these positions, which ascend.
pub fn select<'a>(line: &'a [u8], positions: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    fields(line).enumerate().filter(|(at, _)| positions.contains(at)).map(|(_, field)| field).take(positions.len())
}

pub fn hash_of<'a>(values: impl Iterator<Item = &'a [u8]>, seed: Hash) -> Hash {
    values.fold(seed, |hash, value| hash.rotate_left(29) ^ xxh3_128_with_seed(value, hash as u64))
}

/// The positions of the columns that identify a row. `None` stands for the whole row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RowKey(pub Option<Vec<usize>>);

impl RowKey {
    pub fn hash(&self, line: &[u8]) -> Hash {
        self.0.as_ref().map_or_else(|| hash(line), |positions| hash_of(select(line, positions), 0))
    }

    pub fn is_whole_row(&self) -> bool {
        self.0.is_none()
    }
}
