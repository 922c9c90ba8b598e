//! Whether a table's changes are sent, and under whose name. A lineage is a table and then its ancestors.

use std::collections::HashSet;

use super::PluginOptions;
use super::options::ViaRoot;
use super::pattern::Pattern;
use crate::model::{Action, Actions, Name, OWN_SCHEMA, Oid, Publication, Route, Table, resolve};

/// A table and then its ancestors, with the publications as they bear on them.
pub type Lineage = (Vec<Table>, Vec<Publication>);

#[derive(Debug)]
pub struct Destination<'a> {
    /// The place in the lineage of the table whose name the changes bear.
    pub level: usize,
    pub actions: Actions,
    /// Whether the table's TRUNCATE is a `T` line, which always bears its own name.
    truncates_as_itself: bool,
    /// With the `publications` option, this gives row filters and column lists. `via-root` can override its target.
    pub route: Option<Route<'a>>,
}

/// `None` if nothing of the table is sent. `publications` are those that the options name.
pub fn destination<'a>(
    options: &PluginOptions,
    lineage: &[Table],
    publications: &'a [Publication],
) -> Option<Destination<'a>> {
    let table = lineage.first().filter(|table| table.name.schema != OWN_SCHEMA)?;
    let chosen = chosen_level(options, lineage);
    let stands_for_leaves = !options.as_wal2json || chosen.is_some() || options.publications.is_some();
    if !passes_lists(options, if stands_for_leaves { lineage } else { &lineage[..1] }) {
        return None;
    }
    if options.publications.is_none() {
        let by_default = if options.as_wal2json { 0 } else { lineage.len() - 1 };
        let (level, actions) = (chosen.map_or(by_default, |(_, level)| level), options.actions);
        return Some(Destination { level, actions, truncates_as_itself: actions.truncate && level == 0, route: None });
    }

    let lineage = Vec::from_iter(lineage);
    let route = resolve::route(&lineage, publications)?;
    let actions = Actions::from_fn(|action| options.actions.has(action) && route.actions.has(action));
    let own_name = match chosen {
        Some((setting, level)) => level == 0 && !(table.is_partitioned() && setting == ViaRoot::Off),
        None => resolve::sends_truncate(&lineage, publications),
    };
    let level = chosen.map_or(route.level, |(_, level)| level);
    Some(Destination { level, actions, truncates_as_itself: actions.truncate && own_name, route: Some(route) })
}

/// What `via-root-tables` or else `via-root` asks for. The highest listed table counts as the root.
fn chosen_level(options: &PluginOptions, lineage: &[Table]) -> Option<(ViaRoot, usize)> {
    let listed = lineage.iter().enumerate().rev().find_map(|(level, table)| {
        let (_, setting) = options.via_root_tables.iter().find(|(pattern, _)| pattern.matches(&table.name))?;
        Some((*setting, level))
    });
    let (setting, root) = listed.or(options.via_root.map(|setting| (setting, lineage.len() - 1)))?;
    Some(match setting {
        ViaRoot::Off => (setting, 0),
        ViaRoot::Depth(depth) => (setting, root.saturating_sub(depth)),
    })
}

fn passes_lists(options: &PluginOptions, tables: &[Table]) -> bool {
    let lists =
        |patterns: &[Pattern]| patterns.iter().any(|pattern| tables.iter().any(|table| pattern.matches(&table.name)));
    !lists(&options.filter_tables) && options.add_tables.as_deref().is_none_or(lists)
}

/// What one TRUNCATE sends, given the lineage and the publications of each table that it empties: the names
/// for `T` lines, and the leaves for `P` lines. A leaf needs one unless a `T` line names the table it is sent as.
pub fn truncation(options: &PluginOptions, tables: impl Iterator<Item = Lineage>) -> (Vec<Name>, Vec<Oid>) {
    let (mut names, mut named, mut leaves) = (Vec::new(), HashSet::new(), Vec::new());
    for (lineage, publications) in tables {
        match destination(options, &lineage, &publications) {
            Some(Destination { truncates_as_itself: true, level, .. }) => {
                names.push(lineage[level].name.clone());
                named.insert(lineage[level].oid);
            }
            Some(Destination { actions, level, .. }) if actions.truncate && !lineage[0].is_partitioned() => {
                leaves.push((lineage[0].oid, lineage[level].oid));
            }
            _ => {}
        }
    }
    leaves.retain(|(_, target)| options.include.partitions && !named.contains(target));
    (names, leaves.into_iter().map(|(leaf, _)| leaf).collect())
}

/// What a change becomes under a row filter, or `None` if it is not sent. `passes` takes a row, and
/// the old row from which to take its unchanged values.
#[inline]
pub fn filtered<R>(
    action: Action,
    old: Option<&R>,
    new: Option<&R>,
    passes: impl Fn(&R, Option<&R>) -> bool,
) -> Option<Action> {
    let (Some(old), Some(new)) = (old, new) else { return passes(new.or(old)?, None).then_some(action) };
    match (passes(old, None), passes(new, Some(old))) {
        (true, true) => Some(Action::Update),
        (true, false) => Some(Action::Delete),
        (false, true) => Some(Action::Insert),
        (false, false) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;
    use crate::wire::output::options::Syntax;

    const NAMES: [&str; 3] = ["leaf", "middle", "root"];

    fn lineage(from: usize) -> Vec<Table> {
        let kind = |oid| if oid == 0 { Kind::Plain } else { Kind::Partitioned };
        let table = |(oid, name)| Table { oid, name: Name::new("s", name), kind: kind(oid), ..Table::default() };
        (0..).zip(NAMES).map(table).skip(from).collect()
    }

    struct Plain;

    impl Syntax for Plain {
        fn boolean(&self, text: &str) -> Option<bool> {
            ["off", "on"].iter().position(|word| *word == text).map(|at| at == 1)
        }

        fn identifiers(&self, list: &str) -> Option<Vec<String>> {
            Some(vec![list.to_owned()])
        }
    }

    fn sent_as(options: &str) -> Option<&'static str> {
        let pair = |option: &str| option.split_once('=').map(|(name, value)| (name.into(), Some(value.into())));
        let options =
            PluginOptions::parse(&options.split(' ').filter_map(pair).collect::<Vec<_>>(), false, &Plain).unwrap();

        destination(&options, &lineage(0), &[]).map(|destination| NAMES[destination.level])
    }

    #[test]
    fn a_depth_counts_from_the_root_and_ends_at_the_leaf() {
        assert_eq!(sent_as(""), Some("root"));
        assert_eq!(sent_as("format-version=2"), Some("leaf"));
        assert_eq!(sent_as("via-root=0"), Some("root"));
        assert_eq!(sent_as("via-root=1"), Some("middle"));
        assert_eq!(sent_as("via-root=9"), Some("leaf"));
        assert_eq!(sent_as("via-root=off via-root-tables=s.other=on,s.root=1"), Some("middle"));
        assert_eq!(sent_as("via-root-tables=s.other=off"), Some("root"));
    }

    #[test]
    fn a_truncated_leaf_is_reported_unless_its_root_is() {
        let sent = |levels: &[usize]| {
            truncation(&PluginOptions::defaults(false), levels.iter().map(|&at| (lineage(at), vec![])))
        };
        assert_eq!(sent(&[1, 0]), (vec![], vec![0]));
        assert_eq!(sent(&[0, 1, 2]), (vec![Name::new("s", "root")], vec![]));
    }

    #[test]
    fn a_listed_root_stands_for_its_leaves_except_as_wal2json() {
        assert_eq!(sent_as("add-tables=s.root via-root=off"), Some("leaf"));
        assert_eq!(sent_as("add-tables=s.root filter-tables=s.middle"), None);
        assert_eq!(sent_as("add-tables=s.root format-version=2"), None);
        assert_eq!(sent_as("filter-tables=s.root format-version=2"), Some("leaf"));
        assert_eq!(sent_as("add-tables=s.root format-version=2 via-root=on"), Some("root"));
    }
}
