//! Writes lines, and gathers them into messages.

use super::layout::{table_members, table_object};
use super::row::RowValues;
use super::{Field, Include, PartitionAction, PluginOptions, RowLayout, TableNames, json, row, value};
use crate::model::{Action, Lsn, Name, Table};

/// A batch is sent once it is this long.
const BATCH_BYTES: usize = 64 << 10;
/// The buffer shrinks to this size after a huge row.
const KEPT_BYTES: usize = 1 << 20;

/// Takes a message, with the position of its last line.
pub trait Sink {
    fn send(&mut self, message: &[u8], lsn: Lsn);
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Transaction {
    pub xid: u32,
    pub origin: u16,
    pub first_lsn: Lsn,
    pub commit_lsn: Lsn,
    pub end_lsn: Lsn,
}

pub struct ChangeLine<'a, R> {
    pub action: Action,
    pub lsn: Lsn,
    pub names: &'a TableNames,
    pub layout: &'a RowLayout,
    /// The columns whose old values the leaf logs.
    pub identity: &'a [Field],
    pub old: Option<&'a R>,
    pub new: Option<&'a R>,
}

pub struct LogicalMessage<'a> {
    pub transactional: bool,
    pub prefix: &'a str,
    pub content: &'a str,
    /// The bytes of a content that is not valid text.
    pub binary: Option<&'a [u8]>,
}

pub struct Writer<S> {
    sink: S,
    include: Include,
    skip_empty: bool,
    batch: bool,
    out: Vec<u8>,
    last_lsn: Lsn,
    transaction: Transaction,
    /// The transaction's `xid`, `timestamp` and `origin`.
    stamp: Vec<u8>,
    begun: bool,
}

impl<S: Sink> Writer<S> {
    pub fn new(sink: S, options: &PluginOptions) -> Self {
        let PluginOptions { include, skip_empty_xacts: skip_empty, batch, .. } = *options;
        let (out, last_lsn, transaction, stamp, begun) = Default::default();
        Self { sink, include, skip_empty, batch, out, last_lsn, transaction, stamp, begun }
    }

    pub fn begin(&mut self, transaction: Transaction, commit_time: impl FnOnce() -> String) {
        (self.transaction, self.begun) = (transaction, false);
        self.stamp.clear();
        if self.include.xids {
            json::key(&mut self.stamp, "xid");
            value::integer(&mut self.stamp, transaction.xid.into());
        }
        if self.include.timestamp {
            json::member(&mut self.stamp, "timestamp", &commit_time());
        }
        if self.include.origin {
            json::key(&mut self.stamp, "origin");
            value::integer(&mut self.stamp, transaction.origin.into());
        }
        if !self.skip_empty {
            self.ensure_begun();
        }
    }

    /// Returns whether the transaction was sent.
    ///
    /// The batch is always flushed, because the next keepalive lets the client confirm this commit.
    pub fn commit(&mut self) -> bool {
        if self.begun {
            self.boundary(b'C', self.transaction.end_lsn);
            self.flush();
        }
        self.begun
    }

    #[inline]
    pub fn change<R: RowValues>(&mut self, line: ChangeLine<R>) {
        let ChangeLine { action, lsn, names, layout, identity, old, new } = line;
        self.ensure_begun();
        self.open(letter(action), lsn);
        names.0.write(&mut self.out);
        if let Some(new) = new.filter(|_| action != Action::Delete) {
            // If a row filter turned an update into an insert, the client has no earlier value of an unchanged column.
            let fills = self.include.unchanged || action == Action::Insert;
            row::columns(&mut self.out, layout, new, old.filter(|_| fills), self.include.unchanged);
        }
        if action != Action::Insert {
            // No old row is logged for a key that stays as it is.
            row::identity(&mut self.out, layout, identity, old.or(new));
        }
        if let Some(key) = &layout.key {
            self.out.extend_from_slice(key);
        }
        self.close(lsn);
    }

    pub fn truncate(&mut self, lsn: Lsn, table: &Name) {
        self.ensure_begun();
        self.open(letter(Action::Truncate), lsn);
        table_members(&mut self.out, table, &self.include);
        self.close(lsn);
    }

    /// `lineage` is the partition and its ancestors, with their bounds. `sent_as` is the name that its rows bear.
    pub fn partition(&mut self, lsn: Lsn, action: PartitionAction, sent_as: &Name, lineage: &[Table]) {
        let [leaf, parent, ..] = lineage else { return };
        self.ensure_begun();
        self.open(b'P', lsn);
        let out = &mut self.out;
        json::member(out, "event", action.into());
        table_members(out, sent_as, &self.include);
        table_object(out, "parent", &parent.name, &self.include);
        table_object(out, "leaf", &leaf.name, &self.include);
        if leaf.is_partitioned() {
            out.extend_from_slice(b",\"partitioned\":true");
        }
        json::key(out, "bound");
        serde_json::to_writer(&mut *out, &leaf.bound).expect("a bound is plain data");
        let ancestor_bounds: Vec<_> = lineage[1..lineage.len() - 1].iter().map(|table| &table.bound).collect();
        if !ancestor_bounds.is_empty() {
            json::key(out, "ancestor_bounds");
            serde_json::to_writer(out, &ancestor_bounds).expect("a bound is plain data");
        }
        self.close(lsn);
    }

    pub fn message(&mut self, lsn: Lsn, message: &LogicalMessage) {
        if message.transactional {
            self.ensure_begun();
        } else {
            // It is decoded between transactions, so no transaction needs `stamp` now.
            let Include { xids, timestamp, origin, .. } = self.include;
            let keys = [(xids, "xid"), (timestamp, "timestamp"), (origin, "origin")];
            self.stamp.clear();
            for (_, key) in keys.into_iter().filter(|(included, _)| *included) {
                json::key(&mut self.stamp, key);
                self.stamp.extend_from_slice(b"null");
            }
        }
        self.open(b'M', lsn);
        json::key(&mut self.out, "transactional");
        value::boolean(&mut self.out, message.transactional);
        json::member(&mut self.out, "prefix", message.prefix);
        json::member(&mut self.out, "content", message.content);
        if let Some(bytes) = message.binary {
            json::key(&mut self.out, "content_hex");
            value::hex(&mut self.out, bytes);
        }
        self.close(lsn);
        if !message.transactional {
            self.flush();
        }
    }

    #[inline]
    fn ensure_begun(&mut self) {
        if !self.begun {
            self.begun = true;
            self.boundary(b'B', self.transaction.first_lsn);
        }
    }

    fn boundary(&mut self, action: u8, position: Lsn) {
        if !self.include.transaction {
            return;
        }
        self.open(action, self.transaction.commit_lsn);
        if self.include.lsn {
            json::key(&mut self.out, "nextlsn");
            value::lsn(&mut self.out, self.transaction.end_lsn);
        }
        self.close(position);
    }

    #[inline]
    fn open(&mut self, action: u8, lsn: Lsn) {
        if !self.out.is_empty() {
            self.out.push(b'\n');
        }
        self.out.extend_from_slice(b"{\"action\":\"");
        self.out.extend_from_slice(&[action, b'"']);
        if !self.stamp.is_empty() {
            self.out.extend_from_slice(&self.stamp);
        }
        if self.include.lsn {
            json::key(&mut self.out, "lsn");
            value::lsn(&mut self.out, lsn);
        }
    }

    #[inline]
    fn close(&mut self, position: Lsn) {
        self.out.push(b'}');
        self.last_lsn = position;
        if !self.batch || self.out.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.out.is_empty() {
            self.sink.send(&self.out, self.last_lsn);
            self.out.clear();
            self.out.shrink_to(KEPT_BYTES);
        }
    }
}

fn letter(action: Action) -> u8 {
    match action {
        Action::Insert => b'I',
        Action::Update => b'U',
        Action::Delete => b'D',
        Action::Truncate => b'T',
    }
}
