//! Dates and timestamps in the ISO style, as JSON strings, for the years 1 to 9999.

use super::scalar::{append, four_digits, two_digits};

const MICROSECONDS: i64 = 1_000_000;
const SECONDS_A_DAY: u64 = 86_400;
/// From 0001-01-01 to PostgreSQL's epoch, 2000-01-01.
const EPOCH_DAY: i64 = 730_119;
/// From 0001-01-01 to 10000-01-01.
const DAYS: u64 = 3_652_059;

/// `days` counts from PostgreSQL's epoch.
#[inline]
pub fn date(out: &mut Vec<u8>, days: i32) -> Option<()> {
    calendar_day(out, u64::try_from(i64::from(days) + EPOCH_DAY).ok()?)?;
    out.push(b'"');
    Some(())
}

#[inline]
pub fn timestamp(out: &mut Vec<u8>, microseconds: i64) -> Option<()> {
    day_and_time(out, microseconds)?;
    out.push(b'"');
    Some(())
}

/// `offset` is in seconds east of Greenwich.
#[inline]
pub fn timestamptz(out: &mut Vec<u8>, microseconds: i64, offset: i32) -> Option<()> {
    let size = Some(offset.unsigned_abs()).filter(|&size| size < 100 * 3600)?;
    day_and_time(out, microseconds.checked_add(i64::from(offset) * MICROSECONDS)?)?;
    let mut part = |before: u8, number: u32| {
        let [tens, ones] = two_digits(number);
        out.extend_from_slice(&[before, tens, ones]);
    };
    part(if offset < 0 { b'-' } else { b'+' }, size / 3600);
    if size % 3600 != 0 {
        part(b':', size / 60 % 60);
    }
    if size % 60 != 0 {
        part(b':', size % 60);
    }
    out.push(b'"');
    Some(())
}

#[inline]
fn day_and_time(out: &mut Vec<u8>, microseconds: i64) -> Option<()> {
    let since_year_one = microseconds.checked_add(EPOCH_DAY * SECONDS_A_DAY as i64 * MICROSECONDS)?;
    let since_year_one = u64::try_from(since_year_one).ok()?;
    let (seconds, fraction) = (since_year_one / MICROSECONDS as u64, (since_year_one % MICROSECONDS as u64) as u32);
    calendar_day(out, seconds / SECONDS_A_DAY)?;

    let second = (seconds % SECONDS_A_DAY) as u32;
    let text = append(out, b" 00:00:00.000000");
    text[1..3].copy_from_slice(&two_digits(second / 3600));
    text[4..6].copy_from_slice(&two_digits(second / 60 % 60));
    text[7..9].copy_from_slice(&two_digits(second % 60));
    text[10..12].copy_from_slice(&two_digits(fraction / 10_000));
    text[12..].copy_from_slice(&four_digits(fraction % 10_000));
    let unused =
        if fraction == 0 { ".000000".len() } else { text.iter().rev().take_while(|&&digit| digit == b'0').count() };
    out.truncate(out.len() - unused);
    Some(())
}

/// `day` counts from 0001-01-01.
#[inline]
fn calendar_day(out: &mut Vec<u8>, day: u64) -> Option<()> {
    // Years are taken to begin in March, which puts the leap day last.
    let day = (day < DAYS).then_some(day)? as u32 + 306;
    let (century, in_century) = ((4 * day + 3) / 146_097, (4 * day + 3) % 146_097 / 4);
    let (year, in_year) = (100 * century + (4 * in_century + 3) / 1461, (4 * in_century + 3) % 1461 / 4);
    let (month, in_month) = ((5 * in_year + 2) / 153, (5 * in_year + 2) % 153 / 5);
    let (year, month) = if month < 10 { (year, month + 3) } else { (year + 1, month - 9) };

    let text = append(out, b"\"0000-00-00");
    text[1..5].copy_from_slice(&four_digits(year));
    text[6..8].copy_from_slice(&two_digits(month));
    text[9..].copy_from_slice(&two_digits(in_month + 1));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_follows_the_one_before() {
        let (mut days, mut out) = (-EPOCH_DAY as i32, Vec::new());
        assert_eq!(date(&mut out, days - 1), None);
        for year in 1..=9999 {
            let february = 28 + i32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
            for (month, length) in (1..).zip([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) {
                for day in [1, length] {
                    out.clear();
                    date(&mut out, days + day - 1).unwrap();
                    assert_eq!(out, format!("\"{year:04}-{month:02}-{day:02}\"").as_bytes());
                }
                days += length;
            }
        }
        assert_eq!(date(&mut out, days), None);
    }

    #[test]
    fn the_infinities_are_left_to_the_server() {
        for infinity in [i64::MIN, i64::MAX] {
            assert_eq!(timestamp(&mut Vec::new(), infinity), None);
            assert_eq!(timestamptz(&mut Vec::new(), infinity, -3600), None);
        }
    }
}
