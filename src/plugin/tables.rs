//! How each table that has been decoded is sent, cached until DDL touches it.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;

use partrep_core::model::{Actions, Oid, Publication, Route, Table};
use partrep_core::wire::output::{Field, Lineage, OutputColumn, PluginOptions, RowLayout, TableNames, destination};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::pg::{
    CatalogSnapshot, Encoders, Encoding, Invalidations, OpenTable, OrRaise, RowFilter, SERVER_VERSION, warn,
};

pub struct SentTable {
    pub actions: Actions,
    pub names: TableNames,
    pub columns: Rc<SentColumns>,
    pub filter: Option<Box<RowFilter>>,
    identity: OnceCell<Vec<Field>>,
}

pub struct SentColumns {
    pub layout: RowLayout,
    pub encoders: Encoders,
}

impl SentTable {
    /// Looked up on first use: it opens an index, and many leaves are only inserted into.
    pub fn identity(&self, table: &OpenTable, encoding: &Encoding) -> &[Field] {
        self.identity
            .get_or_init(|| self.columns.layout.fields_from(&table.identity(CatalogSnapshot::decoding(encoding))))
    }
}

#[derive(Default)]
pub struct TableCache {
    /// `None` for a table that is not sent.
    known: FxHashMap<Oid, Option<SentTable>>,
    pub shared: SharedEntries,
}

/// What the entries of several leaves have in common.
#[derive(Default)]
pub struct SharedEntries {
    /// Leaves with the same columns share one value, which so stays in the processor's cache.
    columns: FxHashMap<Vec<OutputColumn>, Rc<SentColumns>>,
    /// The ancestors of the known tables. DDL on an ancestor need not invalidate its leaves.
    ancestors: FxHashSet<Oid>,
    /// The lineage of each parent of a known table.
    lineages: FxHashMap<Oid, Vec<Table>>,
    /// The missing publications that the client has been warned of.
    missing: HashSet<String>,
}

impl TableCache {
    #[inline]
    pub fn get(&mut self, table: &OpenTable, options: &PluginOptions, encoding: &Encoding) -> Option<&SentTable> {
        self.known.entry(table.oid()).or_insert_with(|| self.shared.build(table, options, encoding)).as_ref()
    }

    pub fn invalidate(&mut self, invalidations: &Invalidations, options: &PluginOptions) {
        let (SharedEntries { columns, ancestors, lineages, .. }, tables) = (&mut self.shared, &invalidations.tables);
        // A default can name any relation, as `nextval` does.
        if invalidations.everything || options.include.default || tables.iter().any(|table| ancestors.contains(table)) {
            self.known.clear();
            ancestors.clear();
            lineages.clear();
        }
        for table in tables {
            self.known.remove(table);
        }
        columns.retain(|_, shared| Rc::strong_count(shared) > 1);
    }
}

impl SharedEntries {
    /// `None` if no publication could send the table.
    pub fn lineage(&mut self, table: &OpenTable, options: &PluginOptions, encoding: &Encoding) -> Option<Lineage> {
        let catalog = CatalogSnapshot::decoding(encoding);
        let Some(names) = &options.publications else {
            // Here a partition counts as attached until its concurrent detach ends, where its `P` line comes.
            let table = table.to_table(catalog);
            let in_tree = table.cached.is_partition && !options.ignores_trees();
            let parent = in_tree.then(|| catalog.attachment(table.oid)).flatten().map(|it| it.parent);
            let ancestors =
                parent.map(|parent| &**self.lineages.entry(parent).or_insert_with(|| catalog.lineage(parent)));
            self.ancestors.extend(ancestors.unwrap_or_default().iter().map(|ancestor| ancestor.oid));
            return Some(([&[table], ancestors.unwrap_or_default()].concat(), Vec::new()));
        };
        let mut lineage = catalog.lineage(table.oid());
        lineage.first().filter(|table| table.is_publishable())?;
        // For a publication, a partition is detached as soon as its concurrent detach starts.
        lineage.truncate(1 + lineage.iter().take_while(|table| table.parent.is_some()).count());
        self.ancestors.extend(lineage[1..].iter().map(|ancestor| ancestor.oid));
        let publications = names.iter().filter_map(|name| self.publication(catalog, name, &lineage)).collect();
        Some((lineage, publications))
    }

    /// A publication that is younger than the change sends nothing. An error would block the slot for good.
    fn publication(&mut self, catalog: CatalogSnapshot, name: &str, lineage: &[Table]) -> Option<Publication> {
        let publication = catalog.publication_for(name, lineage);
        if publication.is_none() && self.missing.insert(name.to_owned()) {
            let error = error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist at this point in the log");
            warn(&error.detail("It sends no change that was made while it did not exist."));
        }
        publication
    }

    #[cold]
    fn build(&mut self, table: &OpenTable, options: &PluginOptions, encoding: &Encoding) -> Option<SentTable> {
        let (lineage, publications) = self.lineage(table, options, encoding)?;
        let destination = destination(options, &lineage, &publications)?;
        let (named, include) = (&lineage[destination.level], &options.include);
        let (catalog, route) = (CatalogSnapshot::decoding(encoding), destination.route.as_ref());
        let mut columns = OpenTable::with(named.oid, |target| target.columns(table, include, catalog));
        if let Some(route) = route {
            let target = Table { columns: catalog.columns(route.target), ..lineage[route.level].clone() };
            let sent = route.columns(&target, SERVER_VERSION).map_err(|it| it.to_error(&target.name)).or_raise();
            let sent: HashSet<_> = sent.into_iter().map(|column| &column.name).collect();
            columns.retain(|column| sent.contains(&column.name));
        }
        let columns = self.columns.entry(columns).or_insert_with_key(|columns| {
            let mut described = columns.clone();
            for column in &mut described {
                column.type_name = catalog.type_name(column.type_oid, column.type_modifier, include);
                // Format 1 then also takes the value for one of the base type.
                if include.format_1.is_some() && include.types {
                    column.type_oid = catalog.shown_type(column.type_oid, column.type_modifier, include).0;
                }
            }
            let encoders = Encoders::new(columns, &described, options.numbers_as_strings);
            Rc::new(SentColumns { layout: RowLayout::new(&described, include), encoders })
        });
        Some(SentTable {
            actions: destination.actions,
            names: TableNames::new(&named.name, (destination.level > 0).then(|| &lineage[0].name), include),
            columns: Rc::clone(columns),
            identity: OnceCell::new(),
            filter: route.and_then(|route| row_filter(route, table, catalog)).map(Box::new),
        })
    }
}

fn row_filter(route: &Route, leaf: &OpenTable, catalog: CatalogSnapshot) -> Option<RowFilter> {
    let trees =
        |action| route.filters(action).iter().filter_map(|filter| filter.member.filter_tree.as_deref()).collect();
    OpenTable::with(route.target, |target| RowFilter::new(leaf, target, catalog, trees))
}
