//! Trees that are running out of leaves or have two masters, and tables that are published by accident.

use itertools::Itertools;
use serde::Deserialize;

use crate::checks::preview::safe_flip;
use crate::model::{Bound, Forest, Name, Publication, Table, babelfish, resolve};
use crate::plan::{Finding, FindingKind, Severity, Statement};
use crate::sql::identifier;

const WEEK: f64 = 7.0 * 86_400.0;

/// A table of an extension, under a publication FOR ALL TABLES.
#[derive(Debug, Clone, Deserialize)]
pub struct ExtensionTable {
    pub name: Name,
    pub extension: String,
    pub publication: String,
}

impl From<ExtensionTable> for Finding {
    fn from(ExtensionTable { name, extension, publication }: ExtensionTable) -> Self {
        let consequence = format!(
            "Publication \"{publication}\" is FOR ALL TABLES and so sends {name} of extension {extension}, which stops a \
             subscriber without that extension and overwrites the state of one with it."
        );
        FindingKind::ExtensionTablePublished.warning(&name, consequence)
    }
}

/// `config` is pg_partman's table of them, as SQL.
pub fn maintained_twice(root: &Name, config: &str) -> Finding {
    let consequence = format!("pg_partman also maintains the followed tree {root}, and may drop or outrun its leaves.");
    let fix = [Statement::StopPartman { config: config.to_owned(), root: root.clone() }];
    FindingKind::PartmanOnSubscriber.warning(root, consequence).fix(fix)
}

/// For the tables that were partitioned in T-SQL.
pub fn published_by_leaf(forest: &Forest) -> Vec<Finding> {
    let finding = |leaf: &Table| {
        let (root, route) = (forest.root(leaf), forest.route(leaf).filter(|route| route.target == leaf.oid)?);
        let flip = |it: &&Publication| {
            let has_root = resolve::route(&[root], [*it]).is_some();
            let list =
                (!has_root).then(|| format!("ALTER PUBLICATION {} ADD TABLE {}", identifier(&it.name), root.name));
            list.into_iter().chain([Statement::SetViaRoot(it.name.clone(), true).to_string()])
        };
        let consequence = format!(
            "T-SQL table {} is published by leaf, and so under hashed names such as {}, which change when it is renamed. {}",
            root.name,
            leaf.name,
            safe_flip(&route.winners.iter().flat_map(flip).join(", "))
        );
        Some(FindingKind::BabelfishByLeaf.warning(&root.name, consequence))
    };
    forest
        .tables
        .iter()
        .filter(|it| it.is_default() && babelfish::is_first_leaf(&it.name))
        .filter_map(finding)
        .collect()
}

fn range(table: &Table) -> Option<[Option<&str>; 2]> {
    let Some(Bound::Range { from, to }) = &table.bound else { return None };
    Some([from.first()?.value(), to.first()?.value()])
}

/// Reads dates and times, and gives `None` for an infinity.
type SecondsFromNow = fn(&[Option<&str>]) -> Vec<Option<f64>>;

/// For a table that is ranged by time.
pub fn check_leaves_left(table: &Table, partitions: &[&Table], seconds_from_now: SecondsFromNow) -> Option<Finding> {
    let ranges: Vec<_> = partitions.iter().copied().filter_map(range).collect();
    let seconds = seconds_from_now(ranges.as_flattened());
    let ends = ranges.iter().zip(seconds.as_chunks().0).map(|(text, &[start, end])| Some((end?, start, text[1]?)));
    let (left, start, end) = ends.collect::<Option<Vec<_>>>()?.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    // Two leaves' time to react, though a week is enough for anyone.
    let margin = start.map_or(WEEK, |start| (2.0 * (left - start)).min(WEEK));
    if left >= margin || range(table).is_some_and(|own| own[1] == Some(end)) {
        return None;
    }
    let effect = if partitions.iter().any(|it| it.is_default()) { "go to the DEFAULT" } else { "are refused" };
    // A tree that ended long ago is an archive.
    let severity = if left > -margin { Severity::Warning } else { Severity::Info };
    let verb = if left > 0.0 { "end" } else { "ended" };
    let consequence = format!("The partitions of {} {verb} at {end}, and later rows {effect}.", table.name);
    Some(FindingKind::LeavesRunningOut.finding(severity, &table.name, consequence))
}
