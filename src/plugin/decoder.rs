//! The plugin's callbacks.

use itertools::Itertools;
use partrep_core::model::{Action, Lsn};
use partrep_core::wire::output::{
    ChangeLine, CommandId, LogicalMessage, Outcome, PartitionAction, PartitionEvent, PluginOptions, Start, Transaction,
    Writer, filtered, truncation,
};
use rustc_hash::FxHashMap;

use super::events::Reporter;
use super::tables::TableCache;
use crate::pg::{
    CatalogSnapshot, Commands, Encoding, Invalidations, Listener, OpenTable, Place, Plugin, RowChange, RowReader,
    ServerSink, allow_cancel, current_command, has_catalogs, raise, timestamp_text, unless_aborted, xact,
};

output_plugin!(Decoder);

struct Decoder {
    options: PluginOptions,
    encoding: Encoding,
    writer: Writer<ServerSink>,
    reader: RowReader,
    tables: TableCache,
    listener: Listener,
    /// Of the transaction whose changes are being decoded.
    progress: Progress,
    /// The same for each streamed one, between its blocks.
    streamed: FxHashMap<u32, Progress>,
}

#[derive(Default)]
struct Progress {
    xid: u32,
    /// The command up to which its DDL has been reported.
    reported_until: CommandId,
    unreported: Vec<Commands>,
    has_sent_block: bool,
    is_streamed: bool,
}

impl Plugin for Decoder {
    fn start(options: PluginOptions, output: ServerSink, encoding: Encoding) -> Self {
        let is_missing = |name: &&String| CatalogSnapshot::LATEST.publication_for(name, &[]).is_none();
        if let Some(name) = options.publications.iter().flatten().find(is_missing) {
            raise(error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist"));
        }
        Self {
            writer: Writer::new(output, &options),
            reader: RowReader::new(encoding.clone()),
            tables: TableCache::default(),
            listener: Listener::start(),
            progress: Progress::default(),
            streamed: FxHashMap::default(),
            options,
            encoding,
        }
    }

    fn options(&self) -> &PluginOptions {
        &self.options
    }

    fn begin(&mut self, gid: Option<String>, transaction: Transaction, time: i64) {
        self.enter(Progress { xid: transaction.xid, ..Progress::default() });
        let start = gid.map_or(Start::Committed, |gid| Start::Prepared { gid });
        self.writer.begin(start, transaction, || timestamp_text(time));
    }

    fn begin_block(&mut self, transaction: Transaction) {
        let progress = self.streamed.remove(&transaction.xid).unwrap_or_default();
        self.enter(Progress { xid: transaction.xid, is_streamed: true, ..progress });
        self.writer.begin(Start::Block { is_first: !self.progress.has_sent_block }, transaction, String::new);
        self.report(transaction.first_lsn);
    }

    #[inline]
    fn change(&mut self, change: &RowChange) {
        let Place { lsn, subtransaction } = change.place;
        self.check_invalidations(lsn);
        let Some(sent) = self.tables.get(&change.table, &self.options, &self.encoding) else { return };
        if !sent.actions.has(change.action) {
            return;
        }
        let identity = if change.action == Action::Insert { &[] } else { sent.identity(&change.table, &self.encoding) };
        let [old, new] = self.reader.read(change, &sent.columns.encoders);
        let (old, new) = (old.as_ref(), new.as_ref());
        let action = match &sent.filter {
            Some(filter) => filtered(change.action, old, new, |row, old| filter.passes(change.action, row, old)),
            None => Some(change.action),
        };
        if let Some(action) = action {
            let (names, layout) = (&sent.names, &sent.columns.layout);
            self.writer.prepare_line(subtransaction);
            self.writer.change(ChangeLine { action, lsn, names, layout, identity, old, new });
        }
    }

    fn truncate(&mut self, place: Place, tables: &[OpenTable]) {
        self.check_invalidations(place.lsn);
        let read = |table| self.tables.shared.lineage(table, &self.options, &self.encoding);
        let (names, leaves) = truncation(&self.options, tables.iter().inspect(|_| allow_cancel()).filter_map(read));
        for name in names {
            self.writer.prepare_line(place.subtransaction);
            self.writer.truncate(place.lsn, &name);
        }
        for table in leaves {
            let event = PartitionEvent { action: PartitionAction::Truncate, table, visible_at: current_command() };
            self.reporter(place).partition(event);
        }
    }

    fn message(&mut self, place: Place, message: &LogicalMessage) {
        if message.transactional {
            self.check_invalidations(place.lsn);
            self.writer.prepare_line(place.subtransaction);
        }
        self.writer.message(place.lsn, message);
    }

    fn commit(&mut self, lsn: Lsn) -> bool {
        self.leave(lsn);
        self.writer.commit()
    }

    fn end_block(&mut self, lsn: Lsn) {
        self.leave(lsn);
        self.progress.has_sent_block |= self.writer.end_block(lsn);
        self.streamed.insert(self.progress.xid, std::mem::take(&mut self.progress));
    }

    fn outcome(&mut self, outcome: &Outcome, transaction: Transaction, time: i64) -> bool {
        let xid = transaction.xid;
        let has_sent_block = self.streamed.get(&xid).is_some_and(|it| it.has_sent_block);
        match outcome {
            Outcome::StreamAbort { subtransaction } if *subtransaction != xid => {}
            Outcome::Prepare(_) if self.progress.xid == xid => self.leave(transaction.commit_lsn),
            _ => _ = self.streamed.remove(&xid),
        }
        let is_sent = has_sent_block || !matches!(outcome, Outcome::StreamAbort { .. } | Outcome::StreamCommit);
        if is_sent {
            self.writer.outcome(outcome, transaction, || timestamp_text(time));
        }
        is_sent
    }

    fn needs_block(&self, xid: u32) -> bool {
        self.streamed.get(&xid).is_some_and(|it| !it.unreported.is_empty())
    }
}

impl Decoder {
    fn enter(&mut self, progress: Progress) {
        if let Some(invalidations) = self.listener.take() {
            self.tables.invalidate(&invalidations, &self.options);
        }
        self.listener.enter_transaction(progress.is_streamed);
        self.progress = progress;
    }

    fn leave(&mut self, lsn: Lsn) {
        self.check_invalidations(lsn);
        self.listener.leave_transaction();
    }

    /// Accounts for the DDL that came before this place in the transaction.
    #[inline]
    fn check_invalidations(&mut self, lsn: Lsn) {
        if let Some(invalidations) = self.listener.take() {
            self.process_invalidations(lsn, invalidations);
        }
    }

    #[cold]
    fn process_invalidations(&mut self, lsn: Lsn, invalidations: Invalidations) {
        self.tables.invalidate(&invalidations, &self.options);
        if self.options.include.partitions || self.options.include.ddl {
            self.progress.unreported.extend(invalidations.commands);
            self.report(lsn);
        }
    }

    /// A block that meets an aborted subtransaction ends with no catalog to read. Its DDL then waits for the next one,
    /// as does DDL whose result cannot be read yet.
    fn report(&mut self, lsn: Lsn) {
        if !has_catalogs() {
            return;
        }
        let mut rest = std::mem::take(&mut self.progress.unreported).into_iter();
        while let Some(commands) = rest.next() {
            let mut is_readable = true;
            unless_aborted(commands.subtransaction, || {
                let catalog = CatalogSnapshot::decoding(&self.encoding).as_of(commands.until);
                let is_whole = |&table| xact::temp_context(|| catalog.is_whole(table));
                is_readable = !self.progress.is_streamed || commands.tables.iter().unique().all(is_whole);
                if !is_readable {
                    return;
                }
                let before = std::mem::replace(&mut self.progress.reported_until, commands.until);
                let subtransaction = commands.subtransaction.unwrap_or(self.progress.xid);
                self.reporter(Place { lsn, subtransaction }).changes_since(before, &commands);
            });
            if !is_readable {
                return self.progress.unreported.extend([commands].into_iter().chain(rest));
            }
        }
    }

    fn reporter(&mut self, place: Place) -> Reporter<'_> {
        let catalog = CatalogSnapshot::decoding(&self.encoding);
        Reporter { options: &self.options, catalog, writer: &mut self.writer, place }
    }
}
