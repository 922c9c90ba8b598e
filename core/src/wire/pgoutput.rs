//! Messages of PostgreSQL's logical replication protocol, version 1, with values as text.

use crate::apply::Row;
use crate::error::{Error, Result};
use crate::model::{Action, Datum, Identity, Lsn, Name, Oid, Relation, RelationColumn};

/// What a WAL sender sends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A message of the output plugin.
    Message(Message<'a>),
    /// Every transaction that ends at or before `sent` has been sent.
    Keepalive { sent: Lsn },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message<'a> {
    /// `commit_lsn` is where the commit record starts.
    Begin { commit_lsn: Lsn },
    /// `end_lsn` is where the commit record ends.
    Commit { end_lsn: Lsn },
    /// It comes before a table's first change, and again after DDL.
    Relation(Relation),
    /// An insert has no `old` and a delete no `new`. An update that keeps its key may have no `old`.
    Change { table: Oid, action: Action, old: Option<Tuple<'a>>, new: Option<Tuple<'a>> },
    /// The tables that one statement emptied.
    Truncate(Vec<Oid>),
    /// A kind that nothing here needs.
    Other,
}

pub type Tuple<'a> = Vec<Datum<'a>>;

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "malformed logical replication message")
}

impl<'a> Frame<'a> {
    /// `decode` turns a name in the connection's encoding into text.
    pub fn parse(bytes: &'a [u8], decode: &dyn Fn(&[u8]) -> String) -> Result<Self> {
        MessageParser(bytes).frame(decode).ok_or_else(malformed)
    }
}

impl<'a> Message<'a> {
    /// Names must be UTF-8, as they are for a client with that encoding.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        MessageParser(bytes).message(&|name| String::from_utf8_lossy(name).into_owned()).ok_or_else(malformed)
    }
}

/// Reports nothing as flushed, so that we can never count as a synchronous standby.
pub fn status_update(received: Lsn, now: i64, ask_for_reply: bool) -> Vec<u8> {
    [&b"r"[..], &received.to_be_bytes(), &[0; 16], &now.to_be_bytes(), &[ask_for_reply.into()]].concat()
}

/// Reads a `pg_lsn` such as `16/B374D848`.
pub fn parse_lsn(text: &str) -> Result<Lsn> {
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(Lsn::from);
    text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?)).ok_or_else(malformed)
}

pub(super) struct MessageParser<'a>(pub &'a [u8]);

impl<'a> MessageParser<'a> {
    fn frame(&mut self, decode: &dyn Fn(&[u8]) -> String) -> Option<Frame<'a>> {
        match self.take()? {
            [b'k'] => Some(Frame::Keepalive { sent: u64::from_be_bytes(self.take()?) }),
            [b'w'] => {
                let _positions_and_time: [u8; 24] = self.take()?;
                self.message(decode).map(Frame::Message)
            }
            _ => None,
        }
    }

    fn message(&mut self, decode: &dyn Fn(&[u8]) -> String) -> Option<Message<'a>> {
        let whole = self.0;
        Some(match self.take()? {
            [b'B'] => Message::Begin { commit_lsn: u64::from_be_bytes(self.take()?) },
            [b'C'] => {
                let _flags_and_start: [u8; 9] = self.take()?;
                Message::Commit { end_lsn: u64::from_be_bytes(self.take()?) }
            }
            [b'R'] => Message::Relation(self.relation(decode)?),
            [b'I' | b'U' | b'D'] => self.change(Row::of_message(whole)?)?,
            [b'T'] => Message::Truncate(self.truncated()?),
            _ => Message::Other,
        })
    }

    pub fn truncated(&mut self) -> Option<Vec<Oid>> {
        let count = u32::from_be_bytes(self.take()?);
        let [_options] = self.take()?;
        (0..count).map(|_| self.take().map(u32::from_be_bytes)).collect()
    }

    pub fn relation(&mut self, decode: &dyn Fn(&[u8]) -> String) -> Option<Relation> {
        let oid = u32::from_be_bytes(self.take()?);
        let name = Name { schema: decode(self.string()?), name: decode(self.string()?) };
        self.columns_of(oid, name, decode)
    }

    /// What follows the name in a Relation message.
    pub fn columns_of(&mut self, oid: Oid, name: Name, decode: &dyn Fn(&[u8]) -> String) -> Option<Relation> {
        let identity = Identity::from_repr(u8::from_be_bytes(self.take()?)).unwrap_or_default();
        let count = u16::from_be_bytes(self.take()?);
        let columns = (0..count).map(|_| {
            let [flags] = self.take()?;
            let name = decode(self.string()?);
            let (type_id, modifier) = (u32::from_be_bytes(self.take()?), i32::from_be_bytes(self.take()?));
            Some(RelationColumn { name, in_identity: flags & 1 != 0, type_id, modifier })
        });
        Some(Relation { oid, name, identity, columns: columns.collect::<Option<_>>()? })
    }

    fn change(&mut self, Row { action, first, second }: Row<'a>) -> Option<Message<'a>> {
        let (table, first) = (u32::from_be_bytes(self.take()?), Some(first.into_text()?));
        let (old, new) = match second {
            Some(second) => (first, Some(second.into_text()?)),
            None if action == Action::Delete => (first, None),
            None => (None, first),
        };
        Some(Message::Change { table, action, old, new })
    }

    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    /// A transaction's ID, after so many other bytes.
    pub fn xid_after<const N: usize>(&mut self) -> Option<u32> {
        self.take::<N>().and_then(|_| self.take()).map(u32::from_be_bytes)
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?;
        self.0 = &self.0[text.to_bytes_with_nul().len()..];
        Some(text.to_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses_whole_or_not_at_all(bytes: &[u8], expected: Message) {
        assert_eq!(Message::parse(bytes), Ok(expected));
        for length in 0..bytes.len() {
            assert!(Message::parse(&bytes[..length]).is_err());
        }
    }

    #[test]
    fn a_relation() {
        let columns = vec![RelationColumn { name: "id".into(), in_identity: true, type_id: 23, modifier: -1 }];
        assert_parses_whole_or_not_at_all(
            b"R\0\0\x40\x01s\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
            Message::Relation(Relation {
                oid: 0x4001,
                name: Name::new("s", "t"),
                identity: Identity::Default,
                columns,
            }),
        );
    }

    #[test]
    fn an_update_of_the_key() {
        let (old, new) = (vec![Datum::Text(b"1"), Datum::Null], vec![Datum::Text(b"2"), Datum::Unchanged]);
        assert_parses_whole_or_not_at_all(
            b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u",
            Message::Change { table: 7, action: Action::Update, old: Some(old), new: Some(new) },
        );
    }
}
