//! The plugin's callbacks.

use partrep_core::model::{Action, Bound, Lsn, Table};
use partrep_core::wire::output::{
    ChangeLine, CommandId, LogicalMessage, PartitionAction, PartitionEvent, PluginOptions, Transaction, Writer,
    destination, events_between, filtered, truncation,
};

use super::tables::TableCache;
use crate::pg::{
    CatalogSnapshot, Encoding, Invalidations, Listener, OpenTable, Plugin, RowChange, RowReader, ServerSink,
    allow_cancel, current_command, raise, settings, timestamp_text, xact,
};

output_plugin!(Decoder);

struct Decoder {
    options: PluginOptions,
    encoding: Encoding,
    writer: Writer<ServerSink>,
    reader: RowReader,
    tables: TableCache,
    listener: Listener,
    /// The command of this transaction up to which partition events have been emitted.
    emitted_until: CommandId,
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
            emitted_until: 0,
            options,
            encoding,
        }
    }

    fn options(&self) -> &PluginOptions {
        &self.options
    }

    fn begin(&mut self, transaction: Transaction, commit_time: i64) {
        if let Some(invalidations) = self.listener.take() {
            self.tables.invalidate(&invalidations, &self.options);
        }
        self.listener.set_in_transaction(true);
        self.emitted_until = 0;
        self.writer.begin(transaction, || timestamp_text(commit_time));
    }

    #[inline]
    fn change(&mut self, change: &RowChange) {
        self.check_invalidations(change.lsn);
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
            let (lsn, names, layout) = (change.lsn, &sent.names, &sent.columns.layout);
            self.writer.change(ChangeLine { action, lsn, names, layout, identity, old, new });
        }
    }

    fn truncate(&mut self, lsn: Lsn, tables: &[OpenTable]) {
        self.check_invalidations(lsn);
        let read = |table| self.tables.shared.lineage(table, &self.options, &self.encoding);
        let (names, leaves) = truncation(&self.options, tables.iter().inspect(|_| allow_cancel()).filter_map(read));
        names.iter().for_each(|name| self.writer.truncate(lsn, name));
        for table in leaves {
            self.emit(lsn, PartitionEvent { action: PartitionAction::Truncate, table, visible_at: current_command() });
        }
    }

    fn message(&mut self, lsn: Lsn, message: &LogicalMessage) {
        if message.transactional {
            self.check_invalidations(lsn);
        }
        self.writer.message(lsn, message);
    }

    fn commit(&mut self, lsn: Lsn) -> bool {
        self.check_invalidations(lsn);
        self.listener.set_in_transaction(false);
        self.writer.commit()
    }
}

impl Decoder {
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
        if self.options.include.partitions {
            let (catalog, now) = (CatalogSnapshot::decoding(&self.encoding), current_command());
            let before = std::mem::replace(&mut self.emitted_until, now);
            let attachment = |command, table| xact::temp_context(|| catalog.as_of(command).attachment(table));
            let exists = |table| catalog.as_of(now).table(table).is_some();
            for event in events_between(before, now, invalidations.tables, attachment, exists) {
                self.emit(lsn, event);
            }
        }
    }

    /// Sends nothing for an index, for plain inheritance, or for a table whose rows are not sent.
    fn emit(&mut self, lsn: Lsn, event: PartitionEvent) {
        xact::temp_context(|| {
            let catalog = CatalogSnapshot::decoding(&self.encoding).as_of(event.visible_at);
            let mut lineage = catalog.lineage(event.table);
            let names = self.options.publications.iter().flatten();
            let publications: Vec<_> = names.filter_map(|name| catalog.publication_for(name, &lineage)).collect();
            if let Some(found) = destination(&self.options, &lineage, &publications).filter(|_| !lineage[0].unlogged) {
                lineage.iter_mut().for_each(|table| table.bound = bound(catalog, table));
                self.writer.partition(lsn, event.action, &lineage[found.level].name, &lineage);
            }
        });
    }
}

/// `None` for a root. Printing values uses their type as it is now, so this is also `None` if the
/// type has since been dropped, which takes the parent with it.
fn bound(catalog: CatalogSnapshot, table: &Table) -> Option<Bound> {
    let has_types = catalog.as_of(current_command()).table(table.tree_parent()?).is_some();
    let print = || catalog.bounds(&[table.oid]).remove(&table.oid);
    settings::pinned(|| if has_types { print() } else { xact::subtransaction(print).ok()? })?.parse().ok()
}
