//! Integers, Booleans, UUIDs, bytes and log positions, and the digits that the other formatters share.

use crate::wire::output::json::hex_pair;

/// Appends a fixed number of bytes, which needs no call of `memcpy`, to be overwritten in place.
#[inline(always)]
pub(super) fn append<'a, const N: usize>(out: &'a mut Vec<u8>, template: &[u8; N]) -> &'a mut [u8; N] {
    out.extend_from_slice(template);
    out.last_chunk_mut().expect("just appended")
}

/// Appends the first `length` bytes of the block.
#[inline(always)]
pub fn append_start<const N: usize>(out: &mut Vec<u8>, block: &[u8; N], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(block);
    out.truncate(end);
}

/// `number` is below 100.
#[inline(always)]
pub(super) fn two_digits(number: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let (mut pairs, mut number) = ([[b'0'; 2]; 128], 0);
        while number < 100 {
            pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
            number += 1;
        }
        pairs
    };
    PAIRS[number as usize % PAIRS.len()]
}

/// `number` is below 10,000.
#[inline(always)]
pub(super) fn four_digits(number: u32) -> [u8; 4] {
    let ([a, b], [c, d]) = (two_digits(number / 100), two_digits(number % 100));
    [a, b, c, d]
}

/// `number` is below 100,000,000. Each step halves every part of the word at once.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

#[inline(always)]
pub fn integer(out: &mut Vec<u8>, number: i64) {
    if !(0..100_000_000).contains(&number) {
        return out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    let digits = eight_digits(number as u64);
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    append_start(out, &(digits >> (8 * zeros) | u64::from_le_bytes([b'0'; 8])).to_le_bytes(), 8 - zeros);
}

#[inline]
pub fn boolean(out: &mut Vec<u8>, value: bool) {
    append_start(out, if value { b"true " } else { b"false" }, 5 - usize::from(value));
}

#[inline]
pub fn uuid(out: &mut Vec<u8>, bytes: &[u8; 16]) {
    const PAIRS: [[u8; 2]; 256] = {
        let (mut pairs, mut byte) = ([[0; 2]; 256], 0);
        while byte < pairs.len() {
            pairs[byte] = hex_pair(byte as u8);
            byte += 1;
        }
        pairs
    };
    const PLACES: [usize; 16] = [1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35];
    let text = append(out, b"\"00000000-0000-0000-0000-000000000000\"");
    for (at, &byte) in PLACES.into_iter().zip(bytes) {
        text[at..at + 2].copy_from_slice(&PAIRS[usize::from(byte)]);
    }
}

/// A string of hex digits, with no `\x`.
pub fn hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len() + 1;
    out.resize(start + 2 * bytes.len() + 1, b'"');
    for (pair, &byte) in out[start..].as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = hex_pair(byte);
    }
}

pub fn lsn(out: &mut Vec<u8>, lsn: u64) {
    for (before, half) in [(b'"', (lsn >> 32) as u32), (b'/', lsn as u32)] {
        let digits = half.to_be_bytes().map(|byte| hex_pair(byte).map(|digit| digit.to_ascii_uppercase()));
        out.push(before);
        out.extend_from_slice(&digits.as_flattened()[(half | 1).leading_zeros() as usize / 4..]);
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn integers_agree_with_format() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = (0..19).flat_map(|power| [10_i64.pow(power) - 1, 10_i64.pow(power)]);
        let every_half = (0..10_000).map(|half| half * 10_001);
        for number in edges.chain(every_half).chain((0..20_000).map(|_| rng.i64(..) >> rng.u32(..64))) {
            assert_eq!(text(|out| integer(out, number)), number.to_string());
        }
    }

    #[test]
    fn hex_forms_agree_with_format() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (wide, position) = (rng.u128(..), rng.u64(..) >> rng.u32(..64) << rng.u32(..64));
            assert_eq!(text(|out| hex(out, &wide.to_be_bytes())), format!("\"{wide:032x}\""));
            assert_eq!(text(|out| uuid(out, &wide.to_be_bytes())).replace('-', ""), format!("\"{wide:032x}\""));
            assert_eq!(text(|out| lsn(out, position)), format!("\"{:X}/{:X}\"", position >> 32, position as u32));
        }
    }
}
