//! The fields of an insert, an update or a delete, in text or in binary.

use crate::model::message::HEADER;
use crate::model::{Action, Datum};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field<'a> {
    Null,
    /// A TOAST value that the update left alone.
    Unchanged,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl<'a> Field<'a> {
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Text(bytes) | Self::Binary(bytes) = self { Some(bytes) } else { None }
    }
}

/// The fields that have yet to be read.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'a> {
    count: u16,
    bytes: &'a [u8],
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (count, (&tag, mut rest)) = (self.count.checked_sub(1)?, self.bytes.split_first()?);
        let field = match tag {
            b'n' => Field::Null,
            b'u' => Field::Unchanged,
            b't' | b'b' => {
                let (length, after) = rest.split_first_chunk()?;
                let (value, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
                rest = after;
                if tag == b't' { Field::Text(value) } else { Field::Binary(value) }
            }
            _ => return None,
        };
        *self = Self { count, bytes: rest };
        Some(field)
    }
}

impl<'a> Fields<'a> {
    /// The bytes from here to the end of the frame.
    pub(super) fn unread(&self) -> usize {
        self.bytes.len()
    }

    /// `None` if one is missing or binary.
    pub fn into_text(mut self) -> Option<Vec<Datum<'a>>> {
        let count = self.count;
        let datum = |_| match self.next()? {
            Field::Null => Some(Datum::Null),
            Field::Unchanged => Some(Datum::Unchanged),
            Field::Text(text) => Some(Datum::Text(text)),
            Field::Binary(_) => None,
        };
        (0..count).map(datum).collect()
    }
    #[inline]
    fn at(bytes: &'a [u8], tags: &[u8]) -> Option<Self> {
        let ([tag, count @ ..], bytes) = bytes.split_first_chunk::<3>()?;
        tags.contains(tag).then_some(Self { count: u16::from_be_bytes(*count), bytes })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    pub action: Action,
    /// Those of an insert, or those by which the row is found.
    pub first: Fields<'a>,
    /// The new values of an update that has sent its old ones too.
    pub second: Option<Fields<'a>>,
}

impl<'a> Row<'a> {
    /// The last tuple is checked only as it is read, and then has too few fields.
    #[inline]
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        Self::of_message(frame.get(HEADER..)?)
    }

    #[inline]
    pub fn of_message(message: &'a [u8]) -> Option<Self> {
        let ([tag, _table @ ..], bytes) = message.split_first_chunk::<5>()?;
        Self::of_tuples(*tag, bytes)
    }

    /// `bytes` is what follows the table's OID.
    #[inline]
    pub fn of_tuples(tag: u8, bytes: &'a [u8]) -> Option<Self> {
        let (action, first, has_second) = match tag {
            b'I' => (Action::Insert, Fields::at(bytes, b"N")?, false),
            b'U' => (Action::Update, Fields::at(bytes, b"NKO")?, bytes[0] != b'N'),
            b'D' => (Action::Delete, Fields::at(bytes, b"KO")?, false),
            _ => return None,
        };
        let second = || {
            let mut rest = first;
            rest.by_ref().for_each(drop);
            Fields::at(rest.bytes, b"N").filter(|_| rest.count == 0)
        };
        Some(Self { action, first, second: if has_second { Some(second()?) } else { None } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_is_read_whole_or_lacks_fields() {
        let frame = [&[0; HEADER][..], b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02b\0\0\0\x012u"].concat();
        let fields =
            |frame| Row::of(frame).map(|row| Vec::from_iter(row.first.chain(row.second.into_iter().flatten())));
        assert_eq!(fields(&frame), Some(vec![Field::Text(b"1"), Field::Null, Field::Binary(b"2"), Field::Unchanged]));
        assert!((0..frame.len()).all(|length| fields(&frame[..length]).is_none_or(|fields| fields.len() < 4)));
    }
}
