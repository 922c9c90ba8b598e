//! A publisher's trees: the stored form, and an index over it.

use std::collections::HashMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Definition, Extras, Oid, Publication, Route, SequenceDefinition, Table, UserType, resolve};
use crate::error::{Error, Result};

/// The version of descriptions. A change that older readers would misread raises it.
pub const FORMAT: u32 = 1;
/// The most levels that one tree may have.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub server_version: u32,
    pub publications: Vec<Publication>,
    /// Every ancestor of a table is listed too.
    pub tables: Vec<Table>,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    pub extras: Extras,
    /// Those that the tables use, where they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<UserType>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sequences: Vec<SequenceDefinition>,
}

impl Description {
    pub fn new(server_version: u32, publications: Vec<Publication>, tables: Vec<Table>) -> Self {
        Self { format: FORMAT, server_version, publications, tables, ..Self::default() }
    }

    pub fn add_definitions(&mut self, definitions: Vec<Definition>) {
        let mut by_table: FxHashMap<_, _> = definitions.into_iter().map(|it| (it.table, Box::new(it))).collect();
        self.tables.iter_mut().for_each(|table| table.definition = by_table.remove(&table.oid));
    }
}

/// Reads JSON with a top-level `format`, and tells a newer format from a damaged document.
pub fn parse_versioned<T: DeserializeOwned>(what: &str, known: u32, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let malformed = |error: serde_json::Error| Error::invalid(format!("malformed {what}")).detail(format!("{error}."));
    let Header { format } = serde_json::from_slice(json).map_err(malformed)?;
    if format != known {
        return Err(error!(FEATURE_NOT_SUPPORTED, "{what} has unknown format {format}")
            .detail(format!("This release of pg_partrep reads format {known}."))
            .hint("Upgrade pg_partrep on this server to the publisher's release."));
    }
    serde_json::from_slice(json).map_err(malformed)
}

/// A tree's tables, level by level.
pub fn parents_first<T, I: IntoIterator<Item = T>>(top: T, children: impl Fn(&T) -> I) -> Vec<T> {
    let (mut found, mut next) = (vec![top], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// A description with an index by OID and by parent.
#[derive(derive_more::Deref)]
pub struct Forest {
    #[deref]
    description: Description,
    position: FxHashMap<Oid, usize>,
    children: HashMap<Oid, Vec<usize>>,
    defaults: HashMap<Oid, Oid>,
}

impl Forest {
    /// Checks that the tables form trees, since a description may come from another server or from a user.
    pub fn new(description: Description) -> Result<Self> {
        let forest = Self::unchecked(description);
        forest.tables.iter().try_for_each(|table| forest.check(table))?;
        Ok(forest)
    }

    /// For tables that are known to form trees. They need no bounds and no keys.
    pub fn unchecked(mut description: Description) -> Self {
        description.types.sort_by_key(|it| it.oid);
        description.sequences.sort_by_key(|it| it.oid);
        let position = description.tables.iter().enumerate().map(|(at, table)| (table.oid, at)).collect();
        let children = description.tables.iter().zip(0..).filter_map(|(table, at)| Some((table.parent?, at)));
        let defaults =
            description.tables.iter().filter(|it| it.is_default()).filter_map(|it| Some((it.parent?, it.oid)));
        Self { children: children.into_group_map(), defaults: defaults.collect(), description, position }
    }

    fn check(&self, table: &Table) -> Result<()> {
        if self.lineage(table).nth(MAX_DEPTH).is_some() {
            let message = format!("table {} is more than {MAX_DEPTH} levels deep in its tree", table.name);
            return Err(error!(PROGRAM_LIMIT_EXCEEDED, "{message}"));
        }
        let placed = |parent| table.bound.is_some() && self.table(parent).is_some_and(Table::is_partitioned);
        let unique = self.table(table.oid).is_some_and(|indexed| std::ptr::eq(indexed, table));
        let named = !table.name.schema.is_empty() && !table.name.name.is_empty();
        if unique && named && table.parent.is_none_or(placed) && table.key.is_some() == table.is_partitioned() {
            return Ok(());
        }
        Err(Error::invalid("malformed description")
            .detail(format!("The name, OID, parent, bound or key of table {} does not fit its tree.", table.name)))
    }

    pub fn table(&self, oid: Oid) -> Option<&Table> {
        self.position.get(&oid).map(|&at| &self.tables[at])
    }

    pub fn children(&self, parent: Oid) -> impl Iterator<Item = &Table> {
        self.children.get(&parent).into_iter().flatten().map(|&at| &self.tables[at])
    }

    pub fn default_of(&self, parent: Oid) -> Option<&Table> {
        self.table(*self.defaults.get(&parent)?)
    }

    pub fn user_type(&self, oid: Oid) -> Option<&UserType> {
        self.types.get(self.types.binary_search_by_key(&oid, |it| it.oid).ok()?)
    }

    pub fn sequence(&self, oid: Oid) -> Option<&SequenceDefinition> {
        self.sequences.get(self.sequences.binary_search_by_key(&oid, |it| it.oid).ok()?)
    }

    /// The table, then its ancestors up to the root.
    pub fn lineage<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Table> {
        std::iter::successors(Some(table), |table| self.table(table.parent?))
    }

    pub fn root<'a>(&'a self, table: &'a Table) -> &'a Table {
        self.lineage(table).last().unwrap_or(table)
    }

    /// The table and all below it, parents first.
    pub fn subtree<'a>(&'a self, top: &'a Table) -> Vec<&'a Table> {
        parents_first(top, |table| self.children(table.oid))
    }

    /// How the table's changes go out. For a partitioned table, how those of a new leaf of it would.
    pub fn route(&self, table: &Table) -> Option<Route<'_>> {
        resolve::route(&Vec::from_iter(self.lineage(table)), &self.publications)
    }

    /// The route that decides which of a tree's columns are sent: the root's, or else that of a published partition.
    pub fn route_within(&self, root: &Table) -> Option<Route<'_>> {
        self.route(root).or_else(|| self.children(root.oid).find_map(|child| self.route_within(child)))
    }

    /// Whether its changes go out under the name of an ancestor.
    pub fn is_routed(&self, table: &Table) -> bool {
        self.route(table).is_some_and(|route| route.target != table.oid)
    }

    /// Whether changes go out under this table's own name.
    pub fn is_target(&self, table: &Table) -> bool {
        self.route(table).is_some_and(|route| {
            let via_root = || route.winners.iter().any(|publication| publication.via_root);
            route.target == table.oid && if table.is_partitioned() { via_root() } else { table.logs_rows() }
        })
    }
}
