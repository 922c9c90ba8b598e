//! The stream as an apply worker receives it.
//!
//! What we must act on is turned into an Insert on a local table, the *inbox*, and handed to apply beside the
//! message that it came from. Apply then does spooling, savepoints, parallel apply, two-phase and `SKIP` for it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::announced::Announced;
use super::pgoutput::MessageParser;
use crate::apply::Row;
use crate::error::Result;
use crate::model::message::HEADER;
use crate::model::{Event, Lsn, MESSAGE_PREFIX, Name, OWN_SCHEMA, Oid, Relation};

/// The inbox's OID in the stream. No table that can be published has it.
pub const INBOX_OID: Oid = 1;
/// The name of every inbox begins with this.
pub const INBOX: &str = "inbox";

/// A row of the inbox.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// The text of an event that the publisher's script has sent.
    Event(String),
    /// A message that looks like an event. The script has failed, the publisher has crashed since, or it is forged.
    Unconfirmed,
    /// A table whose rows come next. In root mode, `previous` is the table that they are sent as.
    Table { table: Relation, previous: Option<Relation> },
    /// Tables that apply is about to truncate.
    Truncate(Vec<Name>),
}

/// What reading the stream needs of the two servers.
pub trait Servers {
    /// A name in the subscriber's encoding, as text.
    fn decode(&self, name: &[u8]) -> String;

    /// `None` if that encoding lacks a character.
    fn encode(&self, name: &str) -> Option<Vec<u8>>;

    /// Whether the publisher's script has sent the message at this position.
    fn has_sent(&self, message: Lsn) -> bool;
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Within {
    #[default]
    Nothing,
    /// A transaction that has committed.
    Committed,
    Prepared(u32),
    /// A block of the transaction with this ID, which may still be running.
    Block(u32),
}

#[derive(Default)]
pub struct ApplyStream {
    within: Within,
    /// What `ALTER SUBSCRIPTION ... SKIP` takes for the transaction that apply works on.
    pub finish_lsn: Option<Lsn>,
    /// The tables that this transaction has announced.
    pub met: Vec<Relation>,
    met_in_blocks: FxHashMap<u32, Vec<Relation>>,
    follows_relation: bool,
    announced: Announced,
    /// Apply may know a table by a name that has been rolled back. Only a new sender will announce it again.
    pub needs_new_sender: bool,
    /// Frames that apply is to get in place of the last one, if there are any.
    pub added: VecDeque<Vec<u8>>,
}

impl ApplyStream {
    /// Takes note of a frame that apply is about to get. One that is malformed is left for apply to refuse.
    #[inline]
    pub fn read(&mut self, frame: &[u8], servers: &dyn Servers) -> Result<()> {
        match (frame.first(), frame.get(HEADER)) {
            (Some(b'w'), Some(b'I' | b'U' | b'D')) => self.follows_relation = false,
            (Some(b'w'), Some(&tag)) => return self.read_message(tag, frame, servers).unwrap_or(Ok(())),
            _ => {}
        }
        Ok(())
    }

    fn read_message(&mut self, tag: u8, frame: &[u8], servers: &dyn Servers) -> Option<Result<()>> {
        let (header, mut message) = (&frame[..HEADER], MessageParser(&frame[HEADER + 1..]));
        match tag {
            b'R' => return self.read_relation(frame, message, servers),
            b'T' => {
                let xid = self.take_xid(&mut message)?;
                let oids = message.truncated()?;
                let names = oids.iter().filter_map(|oid| Some(self.announced.tables.get(oid)?.0.clone())).collect();
                self.deliver(header, xid, &Delivery::Truncate(names));
                self.added.push_back(frame.to_vec());
            }
            b'M' => self.read_logical_message(header, message, servers)?,
            b'B' | b'b' => {
                self.finish_lsn = Some(u64::from_be_bytes(message.take()?));
                self.within =
                    if tag == b'B' { Within::Committed } else { Within::Prepared(message.xid_after::<16>()?) };
                self.met.clear();
            }
            b'C' | b'P' => {
                if let Within::Prepared(xid) = std::mem::take(&mut self.within) {
                    let tables = self.announced.suspend(xid);
                    self.announce_after(frame, &tables, servers);
                }
            }
            b'K' => {
                let tables = self.announced.commit(message.xid_after::<25>()?);
                self.announce_after(frame, &tables, servers);
            }
            b'r' => {
                let xid = message.xid_after::<33>()?;
                self.needs_new_sender |= self.announced.roll_back(xid, xid);
            }
            b'S' => {
                let xid = u32::from_be_bytes(message.take()?);
                (self.within, self.finish_lsn) = (Within::Block(xid), None);
                self.announced.resume(xid);
                self.met = self.met_in_blocks.remove(&xid).unwrap_or_default();
            }
            b'E' => {
                if let Within::Block(xid) = std::mem::take(&mut self.within) {
                    self.met_in_blocks.insert(xid, std::mem::take(&mut self.met));
                    let tables = self.announced.suspend(xid);
                    self.announce_after(frame, &tables, servers);
                }
            }
            b'c' | b'p' => {
                // The commit of a streamed transaction has its ID first, and the prepare has it after three more fields.
                let first = if tag == b'c' { Some(message.xid_after::<0>()?) } else { None };
                let [_flags] = message.take()?;
                self.finish_lsn = Some(u64::from_be_bytes(message.take()?));
                let xid = first.or_else(|| message.xid_after::<16>())?;
                self.met = self.met_in_blocks.remove(&xid).unwrap_or_default();
                let tables = if tag == b'c' { self.announced.commit(xid) } else { self.announced.suspend(xid) };
                self.announce_after(frame, &tables, servers);
            }
            b'A' => {
                let [top, aborted] = [message.take()?, message.take()?].map(u32::from_be_bytes);
                self.met_in_blocks.retain(|&xid, _| xid != top || top != aborted);
                // The sender then announces again whatever it has announced only in blocks.
                self.announced.roll_back(top, aborted);
            }
            _ => {}
        }
        // Only the types of its columns come between the Relation messages of a root and its leaf.
        self.follows_relation &= tag == b'Y';
        None
    }

    /// In a block, each message begins with the ID of its transaction or subtransaction.
    fn take_xid(&self, message: &mut MessageParser) -> Option<Option<u32>> {
        Some(if let Within::Block(_) = self.within { Some(u32::from_be_bytes(message.take()?)) } else { None })
    }

    fn read_relation(&mut self, frame: &[u8], mut message: MessageParser, servers: &dyn Servers) -> Option<Result<()>> {
        let xid = self.take_xid(&mut message)?;
        let mut after_name = MessageParser(message.0.get(size_of::<Oid>()..)?);
        after_name.string().and_then(|_| after_name.string())?;
        let table = message.relation(&|name| servers.decode(name))?;
        if table.oid == INBOX_OID || table.name.schema == OWN_SCHEMA && table.name.name.starts_with(INBOX) {
            let error =
                error!(WRONG_OBJECT_TYPE, "cannot apply changes to {}, which belongs to pg_partrep", table.name);
            return Some(Err(error.hint("Skip this transaction, and rename the table on the publisher.")));
        }
        self.announced.tables.insert(table.oid, (table.name.clone(), after_name.0.to_vec()));
        let previous = self.met.last().filter(|_| self.follows_relation).cloned();
        self.met.push(table.clone());
        self.follows_relation = true;
        self.added.push_back(frame.to_vec());
        self.deliver(&frame[..HEADER], xid, &Delivery::Table { table, previous });
        None
    }

    fn read_logical_message(&mut self, header: &[u8], mut message: MessageParser, servers: &dyn Servers) -> Option<()> {
        #[derive(Deserialize)]
        struct Summary {
            subtransaction: u32,
            #[serde(default)]
            changed: Vec<Oid>,
        }
        let xid = self.take_xid(&mut message)?;
        let ([is_transactional], lsn) = (message.take()?, u64::from_be_bytes(message.take()?));
        if is_transactional != 1 || message.string()? != MESSAGE_PREFIX.as_bytes() {
            return Some(());
        }
        let _length: [u8; 4] = message.take()?;
        let Some(text) = servers.has_sent(lsn).then(|| String::from_utf8_lossy(message.0)) else {
            self.deliver(header, xid, &Delivery::Unconfirmed);
            return Some(());
        };
        let summary = serde_json::from_str::<Summary>(&text).ok();
        // A streamed message bears the ID of the top transaction, and so would outlive its savepoint.
        let xid = xid.map(|top| summary.as_ref().map_or(top, |it| it.subtransaction));
        self.deliver(header, xid, &Delivery::Event(text.into_owned()));
        let within = match self.within {
            Within::Block(top) => Some((top, xid?)),
            Within::Prepared(top) => Some((top, top)),
            _ => None,
        };
        if within.is_some() || summary?.changed.iter().any(|oid| self.announced.tables.contains_key(oid)) {
            let event = Event::from_message(message.0).ok()?;
            for table in event.description.tables.iter().filter(|table| event.changed.contains(&table.oid)) {
                if self.announced.rename(table.oid, &table.name, within) {
                    self.added.extend(self.announcement(header, xid, table.oid, servers));
                }
            }
        }
        Some(())
    }

    /// A Relation message for a table that has been announced.
    fn announcement(&self, header: &[u8], xid: Option<u32>, table: Oid, servers: &dyn Servers) -> Option<Vec<u8>> {
        let ((Name { schema, name }, rest), xid) = (self.announced.tables.get(&table)?, xid.map(u32::to_be_bytes));

        let names = [servers.encode(schema)?, servers.encode(name)?, rest.clone()].join(&0);
        Some([header, b"R", xid.as_slice().as_flattened(), &table.to_be_bytes(), &names].concat())
    }

    /// For the end of a transaction or of a block.
    fn announce_after(&mut self, frame: &[u8], tables: &[Oid], servers: &dyn Servers) {
        let announce = |&table| self.announcement(&frame[..HEADER], None, table, servers);
        let announcements = Vec::from_iter(tables.iter().filter_map(announce));
        if !announcements.is_empty() {
            self.added.extend([frame.to_vec()].into_iter().chain(announcements));
        }
    }

    fn deliver(&mut self, header: &[u8], xid: Option<u32>, delivery: &Delivery) {
        let row = serde_json::to_vec(delivery).unwrap_or_default();
        let (xid, length) = (xid.map(u32::to_be_bytes), (row.len() as u32).to_be_bytes());
        // A new tuple of one column, in binary.
        let parts = [header, b"I", xid.as_slice().as_flattened(), &INBOX_OID.to_be_bytes(), b"N\0\x01b", &length, &row];
        if self.within != Within::Nothing {
            self.added.push_back(parts.concat());
        }
    }

    /// Whether a transaction or a block of one begins with this frame, or a streamed one commits.
    #[inline]
    pub fn is_start(frame: &[u8]) -> bool {
        matches!(frame.get(HEADER), Some(b'B' | b'b' | b'S' | b'c'))
    }

    pub fn is_relation(frame: &[u8]) -> bool {
        frame.get(HEADER) == Some(&b'R')
    }

    /// For the frame that was read last, if it is an insert, an update or a delete.
    #[inline]
    pub fn row<'a>(&self, frame: &'a [u8]) -> Option<(Oid, Row<'a>)> {
        let (&tag, rest) = frame.get(HEADER..)?.split_first()?;
        let mut message = MessageParser(rest);
        self.take_xid(&mut message)?;
        Some((u32::from_be_bytes(message.take()?), Row::of_tuples(tag, message.0)?))
    }

    /// For an update or a delete that has the whole old row, as under `REPLICA IDENTITY FULL`.
    #[inline]
    pub fn table_of_whole_row(&self, frame: &[u8]) -> Option<Oid> {
        let mut message = MessageParser(frame.get(HEADER + 1..)?);
        self.take_xid(&mut message)?;
        let table = u32::from_be_bytes(message.take()?);
        message.0.starts_with(b"O").then_some(table)
    }

    /// As it was last announced.
    pub fn relation(&self, table: Oid, servers: &dyn Servers) -> Option<Relation> {
        let (name, rest) = self.announced.tables.get(&table)?;
        MessageParser(rest).columns_of(table, name.clone(), &|name| servers.decode(name))
    }

    pub fn is_prepared(&self) -> bool {
        matches!(self.within, Within::Prepared(_))
    }

    pub fn has_committed(&self) -> bool {
        self.within == Within::Committed
    }

    pub fn is_between_transactions(&self) -> bool {
        self.within == Within::Nothing
    }

    /// For a parallel apply worker, which sees no frame and learns of tables from its inbox.
    pub fn note_table(&mut self, table: &Relation) {
        self.announced
            .tables
            .entry(table.oid)
            .or_insert_with(|| (table.name.clone(), Vec::new()))
            .0
            .clone_from(&table.name);
    }

    pub fn announced_tables(&self) -> Vec<(Oid, Name)> {
        self.announced.tables.iter().map(|(&oid, (name, _))| (oid, name.clone())).collect()
    }

    /// The announced table that the context of an error names, in whatever language.
    pub fn table_in(&self, context: &str) -> Option<Name> {
        let names =
            self.announced.tables.values().map(|(name, _)| name).filter(|name| context.contains(&name.unquoted()));
        names.max_by_key(|name| name.unquoted().len()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENUINE: Lsn = 77;

    struct Fixed;

    impl Servers for Fixed {
        fn decode(&self, name: &[u8]) -> String {
            String::from_utf8_lossy(name).into_owned()
        }

        fn encode(&self, name: &str) -> Option<Vec<u8>> {
            Some(name.into())
        }

        fn has_sent(&self, message: Lsn) -> bool {
            message == GENUINE
        }
    }

    fn frame(parts: &[&[u8]]) -> Vec<u8> {
        [&b"w"[..], &[0; 24], &parts.concat()].concat()
    }

    fn begin() -> Vec<u8> {
        frame(&[b"B", &900_u64.to_be_bytes(), &[0; 12]])
    }

    fn relation(xid: &[u8], oid: u32, name: &str) -> Vec<u8> {
        frame(&[b"R", xid, &oid.to_be_bytes(), name.replace('.', "\0").as_bytes(), b"\0d\0\0"])
    }

    fn message(xid: &[u8], flags: u8, lsn: Lsn, prefix: &str, text: &str) -> Vec<u8> {
        let length = (text.len() as u32).to_be_bytes();
        frame(&[b"M", xid, &[flags], &lsn.to_be_bytes(), prefix.as_bytes(), b"\0", &length, text.as_bytes()])
    }

    /// The ID and the row of each Insert that the frames cause.
    fn delivered(frames: &[Vec<u8>]) -> Vec<(Vec<u8>, Delivery)> {
        let mut stream = ApplyStream::default();
        frames.iter().for_each(|frame| stream.read(frame, &Fixed).unwrap());
        let split = |frame: &Vec<u8>| {
            let at = frame.windows(8).position(|it| it == b"\0\0\0\x01N\0\x01b").unwrap();
            (frame[HEADER + 1..at].to_vec(), serde_json::from_slice(&frame[at + 12..]).unwrap())
        };
        stream.added.iter().filter(|frame| frame[HEADER] == b'I').map(split).collect()
    }

    #[test]
    fn only_a_message_that_the_script_has_sent_is_an_event() {
        let frames = [
            begin(),
            message(b"", 1, GENUINE, "pg_partrep", "real"),
            message(b"", 1, 78, "pg_partrep", "forged"),
            message(b"", 1, GENUINE, "other", "foreign"),
            message(b"", 0, GENUINE, "pg_partrep", "not transactional"),
        ];
        assert_eq!(delivered(&frames), [(vec![], Delivery::Event("real".into())), (vec![], Delivery::Unconfirmed)]);
    }

    #[test]
    fn only_a_confirmed_event_chooses_its_subtransaction() {
        let (top, text) = (5_u32.to_be_bytes(), r#"{"subtransaction":6}"#);
        let sent = |lsn| delivered(&[frame(&[b"S", &top, b"\x01"]), message(&top, 1, lsn, "pg_partrep", text)]);
        assert_eq!(sent(GENUINE), [(6_u32.to_be_bytes().to_vec(), Delivery::Event(text.into()))]);
        assert_eq!(sent(78), [(top.to_vec(), Delivery::Unconfirmed)]);
    }

    #[test]
    fn a_table_is_paired_only_with_one_that_comes_right_before_it() {
        let [root, leaf, other] =
            [(20, "s.root"), (21, "s.leaf"), (22, "s.other")].map(|(oid, it)| relation(b"", oid, it));
        let previous = |(_, delivery)| match delivery {
            Delivery::Table { previous, .. } => previous.map(|table| table.oid),
            _ => unreachable!(),
        };
        let frames = [begin(), root, frame(&[b"Y"]), leaf, frame(&[b"I"]), other];
        assert_eq!(Vec::from_iter(delivered(&frames).into_iter().map(previous)), [None, Some(20), None]);
    }

    #[test]
    fn a_published_table_cannot_feed_the_inbox() {
        for (oid, name) in [(20, "partrep.inbox"), (20, "partrep.inbox_16384"), (INBOX_OID, "s.t")] {
            assert!(ApplyStream::default().read(&relation(b"", oid, name), &Fixed).is_err());
        }
    }

    #[test]
    fn a_streamed_transaction_has_its_tables_and_its_position_at_commit() {
        let (mut stream, xid) = (ApplyStream::default(), 5_u32.to_be_bytes());
        let commit = frame(&[b"c", &xid, b"\0", &950_u64.to_be_bytes()]);
        let block = [frame(&[b"S", &xid, b"\x01"]), relation(&xid, 20, "s.t"), frame(&[b"E"])];
        let other = [begin(), relation(b"", 21, "s.t_2"), frame(&[b"C"]), commit];
        block.iter().chain(&other).for_each(|frame| stream.read(frame, &Fixed).unwrap());
        assert_eq!((stream.finish_lsn, stream.met.len(), stream.met[0].oid), (Some(950), 1, 20));
        assert_eq!(stream.table_in("relation \"s.t_2\" in transaction 5"), Some(Name::new("s", "t_2")));
    }

    #[test]
    fn no_damaged_frame_panics() {
        let (mut random, xid) = (fastrand::Rng::with_seed(1), 5_u32.to_be_bytes());
        let whole =
            [begin(), frame(&[b"S", &xid]), relation(&xid, 20, "s.t"), message(b"", 1, GENUINE, "pg_partrep", "{}")];
        let mut stream = ApplyStream::default();
        for _ in 0..20_000 {
            let mut frame = random.choice(&whole).unwrap().clone();
            frame[HEADER] = *random.choice(b"BbCPSEcpARMTY").unwrap();
            frame.truncate(random.usize(..=frame.len()));
            let _ = stream.read(&frame, &Fixed);
            assert!(stream.added.drain(..).all(|added| added[HEADER] == b'I' || added == frame));
        }
    }
}
