//! Whether a table's changes are sent, and under whose name.

use super::options::{Options, ViaRoot};
use super::pattern::Pattern;
use crate::model::resolve::{self, Link, Route};
use crate::model::{Action, Actions, Name, Oid, Publication};

const OWN_SCHEMA: &str = "partrep";

/// A table in a lineage, which is the changed table and then its ancestors.
#[derive(Debug, Clone)]
pub struct Relative {
    pub oid: Oid,
    pub name: Name,
    pub partitioned: bool,
}

#[derive(Debug)]
pub struct Destination<'a> {
    /// The place in the lineage of the table whose name the changes bear.
    pub level: usize,
    pub actions: Actions,
    /// Whether the table's TRUNCATE is a `T` line, which always bears its own name.
    pub truncates_as_itself: bool,
    /// With `publications`, the source of row filters and column lists. Its target may be another.
    pub route: Option<Route<'a>>,
}

/// `None` if nothing of the table is sent. `publications` are those that the options name.
pub fn destination<'a>(
    options: &Options,
    lineage: &[Relative],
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

    let links: Vec<_> = lineage.iter().map(|table| Link { oid: table.oid, schema: &table.name.schema }).collect();
    let route = resolve::route(&links, publications)?;
    let both = |action| options.actions.has(action) && route.actions.has(action);
    let [insert, update, delete, truncate] = Action::ALL.map(both);
    let own_name = match chosen {
        Some((setting, level)) => level == 0 && !(table.partitioned && setting == ViaRoot::Off),
        None => resolve::sends_truncate(&links, table.partitioned, publications),
    };
    Some(Destination {
        level: chosen.map_or(route.level, |(_, level)| level),
        actions: Actions { insert, update, delete, truncate },
        truncates_as_itself: truncate && own_name,
        route: Some(route),
    })
}

/// What `via-root-tables` or else `via-root` asks for. The highest listed table counts as the root.
fn chosen_level(options: &Options, lineage: &[Relative]) -> Option<(ViaRoot, usize)> {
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

fn passes_lists(options: &Options, tables: &[Relative]) -> bool {
    let lists =
        |patterns: &[Pattern]| patterns.iter().any(|pattern| tables.iter().any(|table| pattern.matches(&table.name)));
    !lists(&options.filter_tables) && options.add_tables.as_deref().is_none_or(lists)
}

/// What an update becomes under a row filter, by which of its rows pass.
pub fn filtered_update(old_passes: bool, new_passes: bool) -> Option<Action> {
    match (old_passes, new_passes) {
        (true, true) => Some(Action::Update),
        (true, false) => Some(Action::Delete),
        (false, true) => Some(Action::Insert),
        (false, false) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::output::options::Syntax;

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
        let options = Options::parse(&options.split(' ').filter_map(pair).collect::<Vec<_>>(), &Plain).unwrap();
        let names = ["leaf", "middle", "root"];
        let table = |(oid, name)| Relative { oid, name: Name::new("s", name), partitioned: oid > 0 };
        let lineage: Vec<_> = (0..).zip(names).map(table).collect();
        destination(&options, &lineage, &[]).map(|destination| names[destination.level])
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
    fn a_listed_root_stands_for_its_leaves_except_as_wal2json() {
        assert_eq!(sent_as("add-tables=s.root via-root=off"), Some("leaf"));
        assert_eq!(sent_as("add-tables=s.root filter-tables=s.middle"), None);
        assert_eq!(sent_as("add-tables=s.root format-version=2"), None);
        assert_eq!(sent_as("filter-tables=s.root format-version=2"), Some("leaf"));
        assert_eq!(sent_as("add-tables=s.root format-version=2 via-root=on"), Some("root"));
    }
}
