//! Reads the commonest values in the form in which a publisher prints them. Any other text is left to the type's own input
//! function, so nothing here has to refuse a value.

use super::row::Field;
use crate::model::Oid;
use crate::plan::KeyKind;

const MICROSECONDS: i64 = 1_000_000;

/// Each is passed by value, on a 64-bit server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Boolean,
    /// With the greatest value.
    Integer(i64),
    Double,
    Date,
    Timestamp {
        has_zone: bool,
    },
}

impl Input {
    /// For a column of this type and modifier.
    pub fn of(type_id: Oid, modifier: i32) -> Option<Self> {
        Some(match (type_id, modifier) {
            _ if size_of::<usize>() != size_of::<i64>() => return None,
            (16, _) => Self::Boolean,
            (20, _) => Self::Integer(i64::MAX),
            (21, _) => Self::Integer(i16::MAX.into()),
            (23, _) => Self::Integer(i32::MAX.into()),
            (701, _) => Self::Double,
            (1082, _) => Self::Date,
            (1114 | 1184, -1 | 6) => Self::Timestamp { has_zone: type_id == 1184 },
            _ => return None,
        })
    }

    pub fn of_key(key: KeyKind) -> Option<Self> {
        match key {
            KeyKind::List => None,
            KeyKind::Integer(most) => Some(Self::Integer(most)),
            KeyKind::Date => Some(Self::Date),
            KeyKind::Timestamp { has_zone } => Some(Self::Timestamp { has_zone }),
        }
    }

    /// For a partition key, in text or in binary.
    #[inline]
    pub(super) fn number(self, field: Field) -> Option<i64> {
        match field {
            Field::Text(text) => self.read(text),
            Field::Binary(bytes @ [first, ..]) if bytes.len() <= 8 => {
                Some(bytes[1..].iter().fold(first.cast_signed().into(), |sum: i64, &byte| sum << 8 | i64::from(byte)))
            }
            _ => None,
        }
    }

    /// The bits of the datum.
    #[inline]
    pub fn read(self, text: &[u8]) -> Option<i64> {
        match self {
            Self::Boolean => [b"f", b"t"].iter().position(|it| *it == text).map(|at| at as i64),
            Self::Integer(most) => {
                let magnitude = digits(text.strip_prefix(b"-").unwrap_or(text)).filter(|&it| it <= most)?;
                Some(if text[0] == b'-' { -magnitude } else { magnitude })
            }
            Self::Double => {
                let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
                (value.is_normal() || text == b"0").then_some(value.to_bits() as i64)
            }
            Self::Date => date(text.try_into().ok()?),
            Self::Timestamp { has_zone } => timestamp(text, has_zone),
        }
    }
}

#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    // More could overflow.
    (1..=18).contains(&text.len()).then_some(())?;
    text.iter().try_fold(0, |sum: i64, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
}

/// `2026-01-31`, as days since 2000.
fn date(text: &[u8; 10]) -> Option<i64> {
    ([text[4], text[7]] == *b"--").then_some(())?;
    let (year, month, day) = (digits(&text[..4])?, digits(&text[5..7]).filter(|&it| it <= 12)?, digits(&text[8..])?);
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let length = if month == 2 { 28 + i64::from(is_leap) } else { 30 + (month + month / 8) % 2 };
    (year > 0 && month > 0 && (1..=length).contains(&day)).then_some(())?;
    // The year is counted from March, so that a leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 730_426)
}

/// `2026-01-31 23:59:59.5+01`, as microseconds since 2000.
fn timestamp(text: &[u8], has_zone: bool) -> Option<i64> {
    let (head, mut rest) = text.split_first_chunk::<19>()?;
    ([10, 13, 16].map(|at| head[at]) == *b" ::").then_some(())?;
    let part = |at: usize, most: i64| digits(&head[at..at + 2]).filter(|&it| it <= most);
    let mut seconds = ((date(head.first_chunk()?)? * 24 + part(11, 23)?) * 60 + part(14, 59)?) * 60 + part(17, 59)?;
    if has_zone {
        let mut minutes = 0;
        if let Some((before, [b':', own @ ..])) = rest.split_last_chunk::<3>() {
            (minutes, rest) = (digits(own).filter(|&it| it <= 59)?, before);
        }
        let (before, [sign, hours @ ..]) = rest.split_last_chunk::<3>()?;
        let hours = digits(hours).filter(|&it| it <= 15 && matches!(sign, b'+' | b'-'))?;
        let offset = (hours * 60 + minutes) * 60;
        (seconds, rest) = (seconds + if *sign == b'+' { -offset } else { offset }, before);
    }
    let fraction = match rest {
        [] => 0,
        [b'.', fraction @ ..] if fraction.len() <= 6 => digits(fraction)? * 10_i64.pow(6 - fraction.len() as u32),
        _ => return None,
    };
    Some(seconds * MICROSECONDS + fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(type_id: Oid, text: &str) -> Option<i64> {
        Input::of(type_id, -1)?.read(text.as_bytes())
    }

    #[test]
    fn what_postgresql_would_refuse_or_read_otherwise_is_left_to_it() {
        assert_eq!([read(21, "-32767"), read(1184, "2000-01-01 01:00:00.5+01")], [Some(-32767), Some(500_000)]);
        let others: [(Oid, &[&str]); 5] = [
            (21, &["32768", "", "-", "1 ", "1.0"]),
            (20, &["9223372036854775808", "99999999999999999999999"]),
            (701, &["1e400", "1e-400", "NaN", "Infinity", "0x10"]),
            (1114, &["2025-02-29 00:00:00", "2025-04-31 00:00:00", "0000-01-01 00:00:00", "2025-01-01 00:00:00+01"]),
            (1184, &["2025-01-01 00:00:00", "2025-01-01 00:00:00+05:53:28", "2025-01-01 00:00:00+01 BC", "infinity"]),
        ];
        for (type_id, texts) in others {
            texts.iter().for_each(|text| assert_eq!(read(type_id, text), None, "{text}"));
        }
    }
}
