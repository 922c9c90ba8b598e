//! What is known of each table that has been decoded, kept until DDL touches it.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use partrep_core::model::resolve::Route;
use partrep_core::model::{Actions, Kind, Oid, Publication};
use partrep_core::wire::output::layout::{Field, Layout, Names};
use partrep_core::wire::output::options::Options;
use partrep_core::wire::output::routing::{Relative, destination};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::pg::cache::{self, Class};
use crate::pg::compat::SERVER_VERSION;
use crate::pg::decoding::{Column, Encoders, Encoding, Moment, RowFilter, Stale, Table};
use crate::pg::error::{raise, warn};

/// How a table's rows are sent.
pub struct Sent {
    pub actions: Actions,
    pub names: Names,
    pub columns: Rc<Columns>,
    pub filter: Option<Box<RowFilter>>,
    identity: OnceCell<Vec<Field>>,
}

pub struct Columns {
    pub layout: Layout,
    pub encoders: Encoders,
}

impl Sent {
    /// Looked up on first use: it opens an index, and many leaves are only inserted into.
    pub fn identity(&self, table: &Table) -> &[Field] {
        self.identity.get_or_init(|| self.columns.layout.fields_from(&table.identity()))
    }
}

#[derive(Default)]
pub struct Tables {
    /// `None` for a table that is not sent.
    known: FxHashMap<Oid, Option<Sent>>,
    shared: Shared,
}

#[derive(Default)]
struct Shared {
    /// Leaves that are alike share one, which so stays in the processor's cache.
    columns: FxHashMap<Vec<Column>, Rc<Columns>>,
    /// Of the known tables. DDL on one of these need not touch its leaves.
    ancestors: FxHashSet<Oid>,
    /// Of their parents.
    lineages: FxHashMap<Oid, Vec<Relative>>,
    /// The publications that the reader has been warned of.
    missing: HashSet<String>,
}

impl Tables {
    #[inline]
    pub fn get(&mut self, table: &Table, options: &Options, encoding: &Encoding) -> Option<&Sent> {
        match self.known.entry(table.oid()) {
            Entry::Occupied(known) => known.into_mut().as_ref(),
            Entry::Vacant(place) => place.insert(self.shared.work_out(table, options, encoding)).as_ref(),
        }
    }

    pub fn forget(&mut self, stale: &Stale, options: &Options) {
        let Shared { columns, ancestors, lineages, .. } = &mut self.shared;
        // A default can name any relation, as `nextval` does.
        if stale.everything || options.include.default || stale.tables.iter().any(|table| ancestors.contains(table)) {
            self.known.clear();
            ancestors.clear();
            lineages.clear();
        }
        for table in &stale.tables {
            self.known.remove(table);
        }
        columns.retain(|_, shared| Rc::strong_count(shared) > 1);
    }

    /// If the table's TRUNCATE is wanted: the table whose name its rows bear, and whether it is a `T` line.
    pub fn truncation(&mut self, table: &Table, options: &Options, encoding: &Encoding) -> Option<(Relative, bool)> {
        let (mut lineage, publications) = self.shared.surroundings(table, options, encoding)?;
        let destination = destination(options, &lineage, &publications).filter(|found| found.actions.truncate)?;
        Some((lineage.swap_remove(destination.level), destination.truncates_as_itself))
    }
}

impl Shared {
    /// The table with its ancestors, and the publications. `None` if no publication could send it.
    fn surroundings(
        &mut self,
        table: &Table,
        options: &Options,
        encoding: &Encoding,
    ) -> Option<(Vec<Relative>, Vec<Publication>)> {
        let relative =
            |class: Class| Relative { oid: class.oid, name: class.name, partitioned: class.kind == Kind::Partitioned };
        let Some(names) = &options.publications else {
            let own = Relative { oid: table.oid(), name: table.name(encoding), partitioned: table.is_partitioned() };
            let ancestors = (table.is_partition() && !options.ignores_trees()).then(|| self.above(own.oid, encoding));
            return Some(([&[own], ancestors.flatten().unwrap_or_default()].concat(), Vec::new()));
        };
        let lineage = cache::lineage(table.oid());
        lineage.first().filter(|class| class.is_publishable())?;
        self.ancestors.extend(lineage[1..].iter().map(|ancestor| ancestor.oid));
        let publications = names.iter().filter_map(|name| self.publication(name, &lineage)).collect();
        Some((lineage.into_iter().map(relative).collect(), publications))
    }

    /// Unlike a publication, this counts a partition as attached until its concurrent detach has ended,
    /// which is where the `P` line comes.
    fn above(&mut self, partition: Oid, encoding: &Encoding) -> Option<&[Relative]> {
        let parent = Moment::now().attachment(partition)?.parent;
        Some(self.lineages.entry(parent).or_insert_with(|| {
            let lineage = Moment::now().lineage(parent, encoding).into_iter().map(|table| table.relative);
            lineage.inspect(|ancestor| _ = self.ancestors.insert(ancestor.oid)).collect()
        }))
    }

    /// One that is younger than the change sends nothing. An error would block the slot for good.
    fn publication(&mut self, name: &str, lineage: &[Class]) -> Option<Publication> {
        let publication = cache::publication_for(name, lineage);
        if publication.is_none() && self.missing.insert(name.to_owned()) {
            warn(
                &error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist at this point in the log")
                    .detail("It sends no change that was made while it did not exist."),
            );
        }
        publication
    }

    #[cold]
    fn work_out(&mut self, table: &Table, options: &Options, encoding: &Encoding) -> Option<Sent> {
        let (lineage, publications) = self.surroundings(table, options, encoding)?;
        let destination = destination(options, &lineage, &publications)?;
        let (named, include) = (&lineage[destination.level], &options.include);
        let route = destination.route.as_ref();
        let published = route.map(|route| published_columns(route, &lineage[route.level]));

        let mut columns = Table::with(named.oid, |target| target.columns(table, include));
        if let Some(published) = published {
            columns.retain(|column| published.contains(&column.name(encoding)));
        }
        let columns = self.columns.entry(columns).or_insert_with_key(|columns| {
            let attributes: Vec<_> = columns.iter().map(|column| column.describe(include, encoding)).collect();
            let encoders = Encoders::new(columns, options.numbers_as_strings);
            Rc::new(Columns { layout: Layout::new(&attributes, include), encoders })
        });
        Some(Sent {
            actions: destination.actions,
            names: Names::new(&named.name, (destination.level > 0).then(|| &lineage[0].name), include),
            columns: Rc::clone(columns),
            identity: OnceCell::new(),
            filter: route.and_then(|route| row_filter(route, table)).map(Box::new),
        })
    }
}

fn published_columns(route: &Route, target: &Relative) -> HashSet<String> {
    let attributes = cache::attributes(target.oid);
    match route.columns(&attributes, SERVER_VERSION) {
        Ok(columns) => columns.into_iter().map(|column| column.name.clone()).collect(),
        Err(conflict) => raise(conflict.to_error(&target.name)),
    }
}

fn row_filter(route: &Route, leaf: &Table) -> Option<RowFilter> {
    let trees =
        |action| route.filters(action).iter().filter_map(|filter| filter.member.filter_tree.as_deref()).collect();
    Table::with(route.target, |target| RowFilter::new(leaf, target, trees))
}
