//! What apply gets in place of a change to a row that has expired.

use super::covered::ROUNDING;
use super::input::Input;
use super::row::{Field, Fields, Row};
use crate::model::message::HEADER;
use crate::plan::Cutoff;

/// `None` if only the type's own input function can tell.
#[inline]
pub fn has_expired(cutoff: &Cutoff, key: Field) -> Option<bool> {
    if key.bytes().is_none() {
        return Some(false);
    }
    let early = cutoff.kept_from.saturating_sub(Input::of_key(cutoff.key)?.number(key)?);
    (!cutoff.has_precision || !(1..=ROUNDING).contains(&early)).then_some(early > 0)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Replacement {
    Frame(Vec<u8>),
    /// An update brings back an expired row, and does not send all its values.
    Incomplete,
}

/// `expired` is about the keys of the row's first and second tuple. `None` if apply is to get the frame as it is.
pub fn replacement(frame: &[u8], row: &Row, expired: [bool; 2]) -> Option<Replacement> {
    // A tuple begins with its tag and its number of fields.
    let start = |fields: Fields| frame.len() - fields.unread() - 3;
    let with = |tag, tuple: &[u8]| {
        Replacement::Frame([&frame[..HEADER], &[tag], &frame[HEADER + 1..start(row.first)], tuple].concat())
    };
    match (expired, row.second) {
        ([false, true], Some(new)) => Some(with(b'D', &frame[start(row.first)..start(new)])),
        ([true, false], Some(new)) if new.into_iter().any(|it| it == Field::Unchanged) => Some(Replacement::Incomplete),
        ([true, false], Some(new)) => Some(with(b'I', &frame[start(new)..])),
        // Apply passes over a frame of an unknown kind.
        ([true, _], _) => Some(Replacement::Frame(vec![0])),
        ([false, _], _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::KeyKind;

    #[test]
    fn an_update_across_the_cutoff_becomes_a_delete_or_an_insert() {
        let frame = |parts: &[&[u8]]| [&[b'w'; HEADER][..], &parts.concat()].concat();
        let (table, old, new) = (&b"\0\0\0\x07"[..], &b"K\0\x02t\0\0\0\x011n"[..], &b"N\0\x02t\0\0\0\x012n"[..]);
        let replaced = |frame: Vec<u8>, expired| replacement(&frame, &Row::of(&frame).unwrap(), expired);
        let update = || frame(&[b"U", table, old, new]);
        assert_eq!(replaced(update(), [false, false]), None);
        assert_eq!(replaced(update(), [true, true]), Some(Replacement::Frame(vec![0])));
        assert_eq!(replaced(update(), [false, true]), Some(Replacement::Frame(frame(&[b"D", table, old]))));
        assert_eq!(replaced(update(), [true, false]), Some(Replacement::Frame(frame(&[b"I", table, new]))));
        assert_eq!(replaced(frame(&[b"U", table, old, b"N\0\x02nu"]), [true, false]), Some(Replacement::Incomplete));
    }

    #[test]
    fn a_time_that_may_be_rounded_up_to_the_cutoff_is_left_to_its_type() {
        let (key, [owner, column, text]) = (KeyKind::Timestamp { has_zone: false }, Default::default());
        let cutoff = Cutoff { root: 1, owner, column, key, has_precision: true, kept_from: 0, text };
        let times = ["1999-12-31 23:59:58", "1999-12-31 23:59:59.6", "2000-01-01 00:00:00", "-infinity"];
        let found = times.map(|time| has_expired(&cutoff, Field::Text(time.as_bytes())));
        assert_eq!((found, has_expired(&cutoff, Field::Null)), ([Some(true), None, Some(false), None], Some(false)));
    }
}
