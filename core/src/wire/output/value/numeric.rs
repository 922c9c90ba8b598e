//! `numeric` from its stored form, which `pg_upgrade` keeps from ever changing.

use super::integer;
use super::scalar::four_digits;

const FORM: u16 = 0xC000;
const SPECIAL: u16 = 0xC000;
const SHORT: u16 = 0x8000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT_NEGATIVE: u16 = 0x2000;

/// Whether printed digits are a JSON number, as `NaN` and the infinities are not.
pub fn is_finite(printed: &[u8]) -> bool {
    printed.last().is_some_and(u8::is_ascii_digit)
}

/// `stored` follows the varlena header. `None` for NaN and the infinities.
#[inline]
pub fn numeric(out: &mut Vec<u8>, stored: &[u8]) -> Option<()> {
    let (header, rest) = stored.as_chunks::<2>().0.split_first()?;
    let header = u16::from_ne_bytes(*header);
    // The groups are digits in base 10,000, and the weight is the exponent of the first.
    let (negative, scale, weight, groups) = match header & FORM {
        SPECIAL => return None,
        SHORT => (header & SHORT_NEGATIVE != 0, header >> 7 & 0x3f, (header << 9).cast_signed() >> 9, rest),
        form => {
            let (weight, groups) = rest.split_first()?;
            (form == LONG_NEGATIVE, header & !FORM, i16::from_ne_bytes(*weight), groups)
        }
    };
    let group = |index: i32| groups.get(index as usize).map_or(0, |group| u32::from(u16::from_ne_bytes(*group)));
    let weight = i32::from(weight);

    if negative {
        out.push(b'-');
    }
    integer(out, if weight < 0 { 0 } else { group(0).into() });
    for index in 1..weight + 1 {
        out.extend_from_slice(&four_digits(group(index)));
    }
    if scale > 0 {
        out.push(b'.');
        let end = out.len() + usize::from(scale);
        for index in 0..i32::from(scale.div_ceil(4)) {
            out.extend_from_slice(&four_digits(group(weight + 1 + index)));
        }
        out.truncate(end);
    }
    Some(())
}
