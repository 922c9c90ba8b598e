//! The output plugin: one line of JSON for each change.

mod partitions;
mod tables;

use std::collections::HashSet;

use partrep_core::model::{Action, Lsn};
use partrep_core::wire::output::line::{self, Message, Transaction, Writer};
use partrep_core::wire::output::options::Options;
use partrep_core::wire::output::partition::Event;
use partrep_core::wire::output::routing::filtered_update;

use self::partitions::Happening;
use self::tables::Tables;
use crate::pg::cache;
use crate::pg::decoding::{
    Change, Encoding, Listener, Moment, Output, Plugin, Row, RowFilter, RowReader, ServerSyntax, Setup, Stale, Table,
    output_plugin, timestamp_text,
};
use crate::pg::error::{OrRaise, allow_cancel, raise};

output_plugin!(Decoder);

struct Decoder {
    options: Options,
    encoding: Encoding,
    writer: Writer<Output>,
    reader: RowReader,
    tables: Tables,
    listener: Listener,
    /// How far into this transaction its partitions' changes have been told.
    told: Moment,
}

impl Plugin for Decoder {
    fn start(Setup { options, output, encoding }: Setup) -> Self {
        let options = Options::parse(&options, &ServerSyntax).or_raise();
        if let Some(name) =
            options.publications.iter().flatten().find(|name| cache::publication_for(name, &[]).is_none())
        {
            raise(error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist"));
        }
        Self {
            writer: Writer::new(output, &options),
            reader: RowReader::new(encoding.clone()),
            tables: Tables::default(),
            listener: Listener::start(),
            told: Moment::START,
            options,
            encoding,
        }
    }

    fn filtered_origins(&self) -> &[u16] {
        &self.options.filter_origins
    }

    fn begin(&mut self, transaction: Transaction, commit_time: i64) {
        if let Some(stale) = self.listener.take() {
            self.tables.forget(&stale, &self.options);
        }
        self.listener.set_in_transaction(true);
        self.told = Moment::START;
        self.writer.begin(transaction, || timestamp_text(commit_time));
    }

    #[inline]
    fn change(&mut self, change: &Change) {
        self.catch_up(change.lsn);
        let Some(sent) = self.tables.get(&change.table, &self.options, &self.encoding) else { return };
        if !sent.actions.has(change.action) {
            return;
        }
        let identity = if change.action == Action::Insert { &[] } else { sent.identity(&change.table) };
        let [old, new] = self.reader.read(change, &sent.columns.encoders);
        let (old, new) = (old.as_ref(), new.as_ref());
        let action = match &sent.filter {
            Some(filter) => filtered(filter, change.action, old, new),
            None => Some(change.action),
        };
        if let Some(action) = action {
            let (lsn, names, layout) = (change.lsn, &sent.names, &sent.columns.layout);
            self.writer.change(line::Change { action, lsn, names, layout, identity, old, new });
        }
    }

    fn truncate(&mut self, lsn: Lsn, tables: &[Table]) {
        self.catch_up(lsn);
        let (mut told, mut unseen) = (HashSet::new(), Vec::new());
        for table in tables {
            allow_cancel();
            match self.tables.truncation(table, &self.options, &self.encoding) {
                Some((target, true)) => {
                    self.writer.truncate(lsn, &target.name);
                    told.insert(target.oid);
                }
                Some((target, false)) if !table.is_partitioned() => unseen.push((table.oid(), target.oid)),
                _ => {}
            }
        }
        for (table, _) in unseen.into_iter().filter(|(_, target)| !told.contains(target)) {
            self.tell(lsn, Happening { event: Event::Truncate, table, seen_at: Moment::now() });
        }
    }

    fn wants_message(&self, prefix: &str) -> bool {
        self.options.wants_message(prefix)
    }

    fn message(&mut self, lsn: Lsn, message: &Message) {
        if message.transactional {
            self.catch_up(lsn);
        }
        self.writer.message(lsn, message);
    }

    fn commit(&mut self, lsn: Lsn) -> bool {
        self.catch_up(lsn);
        self.listener.set_in_transaction(false);
        self.writer.commit()
    }
}

impl Decoder {
    /// Takes in the DDL that came before this place in the transaction.
    #[inline]
    fn catch_up(&mut self, lsn: Lsn) {
        if let Some(stale) = self.listener.take() {
            self.take_in(lsn, stale);
        }
    }

    #[cold]
    fn take_in(&mut self, lsn: Lsn, stale: Stale) {
        self.tables.forget(&stale, &self.options);
        if self.options.include.partitions {
            let now = Moment::now();
            let before = std::mem::replace(&mut self.told, now);
            for happening in partitions::between(before, now, stale.tables) {
                self.tell(lsn, happening);
            }
        }
    }

    fn tell(&mut self, lsn: Lsn, happening: Happening) {
        if self.options.include.partitions {
            happening.describe(&self.options, &self.encoding, |notice| self.writer.partition(lsn, notice));
        }
    }
}

/// What a change becomes under row filters. `None` if it is not sent.
fn filtered(filter: &RowFilter, action: Action, old: Option<&Row>, new: Option<&Row>) -> Option<Action> {
    match (old, new) {
        (Some(old), Some(new)) => {
            filtered_update(filter.passes(action, old, None), filter.passes(action, new, Some(old)))
        }
        _ => filter.passes(action, new.or(old)?, None).then_some(action),
    }
}
