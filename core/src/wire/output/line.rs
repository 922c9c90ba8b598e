//! Writes lines, and gathers them into messages.

use super::layout::{table_members, table_object};
use super::message::{LogicalMessage, Outcome, Sink, Start, Transaction};

use super::{
    ChangeLine, Include, OutputColumn, PartitionAction, PluginOptions, RowValues, Style, TableEvent, json, row, value,
};
use crate::model::{Action, Lsn, Name, Table};

/// A batch is sent once it is this long.
const BATCH_BYTES: usize = 64 << 10;
/// The buffer shrinks to this size after a huge row.
const KEPT_BYTES: usize = 1 << 20;

pub struct Writer<S> {
    sink: S,
    include: Include,
    skip_empty: bool,
    batch: bool,
    out: Vec<u8>,
    /// The length of the whole lines in `out`. The server can go on after an error in the middle of one.
    whole: usize,
    last_lsn: Lsn,
    transaction: Transaction,
    /// As it is printed, if it is asked for and known.
    time: Option<String>,
    /// The transaction's `xid`, `timestamp` and `origin`.
    stamp: Vec<u8>,
    /// Until its line has been written.
    start: Option<Start>,
    /// In a block, that of the last line.
    subtransaction: Option<u32>,
    has_changes: bool,
}

impl<S: Sink> Writer<S> {
    pub fn new(sink: S, options: &PluginOptions) -> Self {
        let PluginOptions { include, skip_empty_xacts: skip_empty, batch, .. } = *options;
        let (out, whole, last_lsn, transaction, time, stamp, start, subtransaction, has_changes) = Default::default();
        Self {
            sink,
            include,
            skip_empty,
            batch,
            out,
            whole,
            last_lsn,
            transaction,
            time,
            stamp,
            start,
            subtransaction,
            has_changes,
        }
    }

    /// `time` is that of its commit or its prepare.
    pub fn begin(&mut self, start: Start, transaction: Transaction, time: impl FnOnce() -> String) {
        let is_block = matches!(start, Start::Block { .. });
        self.enter(transaction, (!is_block).then_some(time), start != Start::Committed);
        // Its outcome may be read in another session, which cannot know that it was empty.
        let is_due = !self.skip_empty || matches!(start, Start::Prepared { .. });
        (self.start, self.has_changes) = (Some(start), false);
        if is_due {
            self.ensure_begun();
        }
        self.subtransaction = is_block.then_some(0);
    }

    fn enter(&mut self, transaction: Transaction, time: Option<impl FnOnce() -> String>, needs_xid: bool) {
        self.time = time.filter(|_| self.include.timestamp).map(|time| time());
        (self.transaction, self.subtransaction) = (transaction, None);
        self.write_stamp(needs_xid);
    }

    fn write_stamp(&mut self, needs_xid: bool) {
        self.stamp.clear();
        if self.include.xids || needs_xid {
            json::key(&mut self.stamp, "xid");
            value::integer(&mut self.stamp, self.transaction.xid.into());
        }
        if let Some(xid) = self.subtransaction {
            json::key(&mut self.stamp, "subxid");
            value::integer(&mut self.stamp, xid.into());
        }
        if self.include.timestamp {
            json::key(&mut self.stamp, "timestamp");
            json::optional(&mut self.stamp, self.time.as_deref());
        }
        if self.include.origin {
            json::key(&mut self.stamp, "origin");
            value::integer(&mut self.stamp, self.transaction.origin.into());
        }
    }

    /// For the next line, which is then sure to be written.
    #[inline]
    pub fn prepare_line(&mut self, subtransaction: u32) {
        self.ensure_begun();
        if self.subtransaction.is_some_and(|last| last != subtransaction) {
            self.subtransaction = Some(subtransaction);
            self.write_stamp(true);
        }
    }

    /// Returns whether the transaction was sent.
    ///
    /// The batch is always flushed, because the next keepalive lets the client confirm this commit.
    pub fn commit(&mut self) -> bool {
        let (is_sent, Transaction { first_lsn, end_lsn, .. }) = (self.start.take().is_none(), self.transaction);
        match self.include.format_1 {
            _ if !is_sent => return false,
            None => self.boundary(b"C", end_lsn),
            Some(style) => {
                self.open_part(style);
                style.end(&mut self.out);
                self.end_line(if style.in_chunks { end_lsn } else { self.sink.position_of(first_lsn, end_lsn) });
            }
        }
        self.finish();
        true
    }

    /// Returns whether the block was sent.
    pub fn end_block(&mut self, lsn: Lsn) -> bool {
        let is_sent = self.start.take().is_none();
        if is_sent {
            self.subtransaction = None;
            self.write_stamp(true);
            self.control("stream_stop", lsn, lsn, |_| {});
            self.finish();
        }
        is_sent
    }

    pub fn outcome(&mut self, outcome: &Outcome, transaction: Transaction, time: impl FnOnce() -> String) {
        let is_abort = matches!(outcome, Outcome::StreamAbort { .. });
        self.enter(transaction, (!is_abort).then_some(time), true);
        let has_lsn = self.include.lsn && !is_abort;
        self.control(outcome.into(), transaction.commit_lsn, transaction.end_lsn, |out| {
            if has_lsn {
                json::key(out, "nextlsn");
                value::lsn(out, transaction.end_lsn);
            }
            match outcome {
                Outcome::StreamCommit => {}
                Outcome::StreamAbort { subtransaction } => {
                    json::key(out, "subxid");
                    value::integer(out, (*subtransaction).into());
                }
                Outcome::Prepare(gid) | Outcome::CommitPrepared(gid) | Outcome::RollbackPrepared(gid) => {
                    json::member(out, "gid", gid)
                }
            }
        });
        self.finish();
    }

    #[inline]
    pub fn change<R: RowValues>(&mut self, line: ChangeLine<R>) {
        if let Some(style) = self.include.format_1 {
            return self.part(style, line.lsn, |out, is_first| row::in_arrays(out, is_first, &line));
        }
        let ChangeLine { action, lsn, names, layout, identity, old, new } = line;
        self.open(&[letter(action)], lsn);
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
        self.open(&[letter(Action::Truncate)], lsn);
        table_members(&mut self.out, table, &self.include);
        self.close(lsn);
    }

    /// `lineage` is the partition and its ancestors, with their bounds. `sent_as` is the name that its rows bear.
    pub fn partition(&mut self, lsn: Lsn, action: PartitionAction, sent_as: &Name, lineage: &[Table]) {
        let [leaf, parent, ..] = lineage else { return };
        self.open(b"P", lsn);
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

    pub fn table_event(&mut self, lsn: Lsn, event: &TableEvent, columns: &[OutputColumn]) {
        self.open(b"ddl", lsn);
        event.write(&mut self.out, columns, &self.include);
        self.close(lsn);
    }

    pub fn message(&mut self, lsn: Lsn, message: &LogicalMessage) {
        match self.include.format_1 {
            None => self.message_line(lsn, message),
            Some(style) if message.transactional => {
                self.part(style, lsn, |out, is_first| style.message(out, is_first, message))
            }
            Some(style) => {
                let style = Style { in_chunks: false, ..style };
                style.begin(&mut self.out, None, &self.include);
                style.message(&mut self.out, true, message);
                style.end(&mut self.out);
                self.end_line(lsn);
            }
        }
        if !message.transactional {
            self.finish();
        }
    }

    fn message_line(&mut self, lsn: Lsn, message: &LogicalMessage) {
        if !message.transactional {
            // It is decoded between transactions, so no transaction needs `stamp` now.
            let Include { xids, timestamp, origin, .. } = self.include;
            let keys = [(xids, "xid"), (timestamp, "timestamp"), (origin, "origin")];
            self.stamp.clear();
            for (_, key) in keys.into_iter().filter(|(included, _)| *included) {
                json::key(&mut self.stamp, key);
                self.stamp.extend_from_slice(b"null");
            }
        }
        self.open(b"M", lsn);
        json::key(&mut self.out, "transactional");
        value::boolean(&mut self.out, message.transactional);
        json::member(&mut self.out, "prefix", message.prefix);
        json::member(&mut self.out, "content", message.content);
        if let Some(bytes) = message.binary {
            json::key(&mut self.out, "content_hex");
            value::hex(&mut self.out, bytes);
        }
        self.close(lsn);
    }

    #[inline]
    fn ensure_begun(&mut self) {
        if self.start.is_some() {
            self.write_start();
        }
    }

    fn write_start(&mut self) {
        let Transaction { first_lsn, commit_lsn, .. } = self.transaction;
        match (self.start.take(), self.include.format_1) {
            (Some(Start::Prepared { gid }), _) => {
                self.control("begin_prepare", commit_lsn, first_lsn, |out| json::member(out, "gid", &gid))
            }
            (Some(Start::Block { is_first }), _) => self.control("stream_start", first_lsn, first_lsn, |out| {
                json::key(out, "first");
                value::boolean(out, is_first);
            }),
            (_, None) => self.boundary(b"B", first_lsn),
            (_, Some(style)) => {
                let time = self.time.as_deref().unwrap_or_default();
                style.begin(&mut self.out, Some((&self.transaction, time)), &self.include);
                if style.in_chunks {
                    self.end_line(first_lsn);
                }
            }
        }
    }

    fn boundary(&mut self, action: &[u8], position: Lsn) {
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

    /// A line about a streamed or a prepared transaction.
    fn control(&mut self, action: &str, lsn: Lsn, position: Lsn, members: impl FnOnce(&mut Vec<u8>)) {
        self.out.truncate(self.whole);
        self.open(action.as_bytes(), lsn);
        members(&mut self.out);
        self.close(position);
    }

    /// A change in format 1. `write` is told whether it is its transaction's first.
    #[inline]
    fn part(&mut self, style: Style, lsn: Lsn, write: impl FnOnce(&mut Vec<u8>, bool)) {
        self.open_part(style);
        write(&mut self.out, !std::mem::replace(&mut self.has_changes, true));
        if style.in_chunks {
            self.end_line(lsn);
        } else {
            self.sink.reserve(&mut self.out);
        }
    }

    #[inline]
    fn open_part(&mut self, style: Style) {
        if style.in_chunks && !self.out.is_empty() {
            self.out.push(b'\n');
        }
    }

    #[inline(always)]
    fn open(&mut self, action: &[u8], lsn: Lsn) {
        if !self.out.is_empty() {
            self.out.push(b'\n');
        }
        self.out.extend_from_slice(b"{\"action\":\"");
        self.out.extend_from_slice(action);
        self.out.push(b'"');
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
        self.end_line(position);
    }

    #[inline]
    fn end_line(&mut self, position: Lsn) {
        (self.last_lsn, self.whole) = (position, self.out.len());
        if !self.batch || self.out.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.out.is_empty() {
            self.sink.send(&self.out, self.last_lsn);
            self.out.clear();
            self.out.shrink_to(KEPT_BYTES);
            self.whole = 0;
        }
    }

    fn finish(&mut self) {
        self.flush();
        self.sink.finish();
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
