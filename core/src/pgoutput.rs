//! Messages of PostgreSQL's logical replication protocol, version 1.

use crate::error::{Error, Result, sqlstate};
use crate::model::{Lsn, Name, Oid};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Begin {
        commit_lsn: Lsn,
    },
    Relation(Relation),
    /// A kind that nothing here needs.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub oid: Oid,
    pub name: Name,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
}

impl Message {
    /// Names must be UTF-8, as they are for a client with that encoding.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Reader(bytes)
            .message()
            .ok_or_else(|| Error::new(sqlstate::PROTOCOL_VIOLATION, "malformed logical replication message"))
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn message(&mut self) -> Option<Message> {
        Some(match self.take()? {
            [b'B'] => Message::Begin { commit_lsn: u64::from_be_bytes(self.take()?) },
            [b'R'] => Message::Relation(self.relation()?),
            _ => Message::Other,
        })
    }

    fn relation(&mut self) -> Option<Relation> {
        let oid = u32::from_be_bytes(self.take()?);
        let name = Name { schema: self.string()?, name: self.string()? };
        let [_identity] = self.take()?;
        let count = u16::from_be_bytes(self.take()?);
        let columns = (0..count).map(|_| {
            let [flags] = self.take()?;
            let name = self.string()?;
            let _type_and_modifier: [u8; 8] = self.take()?;
            Some(RelationColumn { name, in_identity: flags & 1 != 0 })
        });
        Some(Relation { oid, name, columns: columns.collect::<Option<_>>()? })
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    fn string(&mut self) -> Option<String> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?;
        self.0 = &self.0[text.to_bytes_with_nul().len()..];
        Some(text.to_str().ok()?.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relation_parses_whole_or_not_at_all() {
        let bytes = b"R\0\0\x40\x01s\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";
        let columns = vec![RelationColumn { name: "id".into(), in_identity: true }];
        assert_eq!(
            Message::parse(bytes),
            Ok(Message::Relation(Relation { oid: 0x4001, name: Name::new("s", "t"), columns }))
        );
        for length in 0..bytes.len() {
            assert!(Message::parse(&bytes[..length]).is_err());
        }
    }
}
