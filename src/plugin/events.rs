//! The lines for what DDL has done: `P` for partitions, and `ddl` for tables.

use partrep_core::model::{Bound, Kind, Oid, Table};
use partrep_core::wire::output::{
    CommandId, Lineage, OutputColumn, PartitionAction, PartitionEvent, PluginOptions, Shape, TableEvent, Writer,
    destination, events_between, table_events,
};

use crate::pg::{CatalogSnapshot, Commands, Place, ServerSink, current_command, settings, xact};

pub struct Reporter<'a> {
    pub options: &'a PluginOptions,
    pub catalog: CatalogSnapshot<'a>,
    pub writer: &'a mut Writer<ServerSink>,
    pub place: Place,
}

impl Reporter<'_> {
    pub fn changes_since(&mut self, before: CommandId, commands: &Commands) {
        let (catalog, include, now) = (self.catalog, self.options.include, commands.until);
        let attachment = |command, table| xact::temp_context(|| catalog.as_of(command).attachment(table));
        let exists = |table| catalog.as_of(now).table(table).is_some();
        let touched = if include.partitions { commands.tables.clone() } else { Vec::new() };
        // A partition's line names a table that `ddl` lines have made known, under its name of that time.
        let is_later = |event: &PartitionEvent| include.ddl && event.action == PartitionAction::Attach;
        let (later, earlier): (Vec<_>, _) =
            events_between(before, now, touched, attachment, exists).into_iter().partition(is_later);
        earlier.into_iter().for_each(|event| self.partition(event));
        if include.ddl {
            let moved = if commands.has_schemas { catalog.in_renamed_schemas([before, now]) } else { Vec::new() };
            let shape = |command, table| xact::temp_context(|| self.shape(catalog.as_of(command), table));
            let name = |command, table| Some(catalog.as_of(command).table(table)?.name);
            for event in table_events([before, now], &[&moved[..], &commands.tables].concat(), shape, name) {
                xact::temp_context(|| self.table(&event, now));
            }
        }
        later.into_iter().for_each(|event| self.partition(event));
    }

    fn with_publications(&self, catalog: CatalogSnapshot, lineage: Vec<Table>) -> Lineage {
        let names = self.options.publications.iter().flatten();
        let publications = names.filter_map(|name| catalog.publication_for(name, &lineage)).collect();
        (lineage, publications)
    }

    /// Sends nothing for an index, for plain inheritance, or for a table whose rows are not sent.
    pub fn partition(&mut self, event: PartitionEvent) {
        xact::temp_context(|| {
            let catalog = self.catalog.as_of(event.visible_at);
            let (mut lineage, publications) = self.with_publications(catalog, catalog.lineage(event.table));
            let found = destination(self.options, &lineage, &publications);
            if let Some(found) = found.filter(|_| lineage.len() > 1 && !lineage[0].unlogged) {
                lineage.iter_mut().for_each(|table| table.bound = bound(catalog, table));
                self.writer.prepare_line(self.place.subtransaction);
                self.writer.partition(self.place.lsn, event.action, &lineage[found.level].name, &lineage);
            }
        });
    }

    fn shape(&self, catalog: CatalogSnapshot, oid: Oid) -> Option<Shape> {
        let file = catalog.own_file(oid)?;
        let (mut lineage, publications) = self.with_publications(catalog, catalog.lineage(oid));
        let table = lineage.first()?.clone();
        // The name of a partitioned table is sent if the rows of a leaf would bear it.
        let level = usize::from(table.is_partitioned());
        lineage
            .splice(..0, (level == 1).then(|| Table { oid: 0, parent: Some(oid), kind: Kind::Plain, ..table.clone() }));
        let found = destination(self.options, &lineage, &publications);
        let found = found.filter(|it| it.level == level && !table.unlogged && table.kind != Kind::Foreign);
        let mut columns =
            found.as_ref().map(|_| catalog.output_columns(oid, &self.options.include)).unwrap_or_default();
        if let Some(route) = found.as_ref().and_then(|it| it.route.as_ref()) {
            let all = catalog.columns(oid);
            columns.retain(|column| all.iter().any(|it| it.number == column.number && route.sends(it)));
        }
        Some(Shape { name: table.name, is_sent: found.is_some(), file, columns })
    }

    fn table(&mut self, event: &TableEvent, at: CommandId) {
        let (catalog, include) = (self.catalog, &self.options.include);
        let printed = |column: &OutputColumn| {
            let print = || OutputColumn {
                type_name: catalog.type_name(column.type_oid, column.type_modifier, include),
                default: column
                    .default
                    .as_deref()
                    .and_then(|_| catalog.as_of(at).default_sql(event.table, column.number)),
                ..column.clone()
            };
            // Names are looked up as they are now, and a later subtransaction may have dropped one.
            let unnamed = |_| OutputColumn { default: None, ..column.clone() };
            if at == current_command() { print() } else { xact::subtransaction(print).unwrap_or_else(unnamed) }
        };
        let columns = Vec::from_iter(event.new.iter().flat_map(|new| &new.columns).map(printed));
        self.writer.prepare_line(self.place.subtransaction);
        self.writer.table_event(self.place.lsn, event, &columns);
    }
}

/// `None` for a root. Printing values uses their type as it is now, so this is also `None` if the
/// type has since been dropped, which takes the parent with it.
fn bound(catalog: CatalogSnapshot, table: &Table) -> Option<Bound> {
    let has_types = catalog.as_of(current_command()).table(table.tree_parent()?).is_some();
    let print = || catalog.bounds(&[table.oid]).remove(&table.oid);
    settings::pinned(|| if has_types { print() } else { xact::subtransaction(print).ok()? })?.parse().ok()
}
