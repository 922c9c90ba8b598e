//! What pgoutput sends of a table's changes: under which name, which actions, rows and columns.

mod columns;

pub use columns::{Attribute, AttributeKind, Conflict};

use crate::model::{Action, Actions, Member, Oid, Publication, Table};

/// What a publication can know a table by.
#[derive(Debug, Clone, Copy)]
pub struct Link<'a> {
    pub oid: Oid,
    pub schema: &'a str,
}

impl<'a> From<&'a Table> for Link<'a> {
    fn from(table: &'a Table) -> Self {
        Self { oid: table.oid, schema: &table.name.schema }
    }
}

#[derive(Debug, Clone)]
pub struct Route<'a> {
    /// The table whose name the changes bear.
    pub target: Oid,
    /// The target's place in the lineage: 0 for the table itself.
    pub level: usize,
    /// The union over every publication that covers the leaf.
    pub actions: Actions,
    /// The publications that proposed the target. Only their filters and column lists count.
    pub winners: Vec<&'a Publication>,
    filters: Vec<Filter<'a>>,
}

/// A row filter, written for the columns of the route's target.
#[derive(Debug, Clone, Copy)]
pub struct Filter<'a> {
    pub publication: &'a Publication,
    pub member: &'a Member,
}

/// The place in `lineage` of the highest table that the publication names. `None` if it names none.
pub fn highest_named(lineage: &[Link], publication: &Publication) -> Option<usize> {
    lineage.iter().rposition(|link| {
        publication.all_tables
            || publication.tables.contains_key(&link.oid)
            || publication.schemas.contains(link.schema)
    })
}

/// `lineage` is the leaf, then its ancestors. `None` if no publication covers it.
///
/// An unlogged or foreign leaf has a route too, though none of its changes is ever decoded.
pub fn route<'a>(lineage: &[Link], publications: impl IntoIterator<Item = &'a Publication>) -> Option<Route<'a>> {
    let (mut level, mut actions, mut winners) = (0, Actions::default(), Vec::new());
    for publication in publications {
        let Some(highest) = highest_named(lineage, publication) else { continue };
        let proposed = if publication.via_root { highest } else { 0 };
        actions = actions | publication.actions;
        if proposed > level {
            level = proposed;
            winners.clear();
        }
        if proposed == level {
            winners.push(publication);
        }
    }
    let target = lineage.get(level).filter(|_| !winners.is_empty())?;
    let filter = |&publication: &&'a Publication| {
        let lifted = publication.all_tables || publication.schemas.contains(target.schema);
        let member = publication.tables.get(&target.oid).filter(|member| member.is_filtered() && !lifted)?;
        Some(Filter { publication, member })
    };
    let filters = winners.iter().filter_map(filter).collect();
    Some(Route { target: target.oid, level, actions, winners, filters })
}

/// Whether a TRUNCATE that reaches the first table of `lineage` is sent. It bears that table's own name.
pub fn sends_truncate(lineage: &[Link], partitioned: bool, publications: &[Publication]) -> bool {
    let speaking = publications.iter().filter(|publication| publication.via_root || !partitioned);
    route(lineage, speaking).is_some_and(|route| route.actions.truncate && route.level == 0)
}

impl<'a> Route<'a> {
    /// A row is sent if any of these accepts it, and always if there is none.
    pub fn filters(&self, action: Action) -> Vec<Filter<'a>> {
        let publishes = |publication: &Publication| action != Action::Truncate && publication.actions.has(action);
        let filters: Vec<_> = self.filters.iter().copied().filter(|filter| publishes(filter.publication)).collect();
        let lifted = self.winners.iter().filter(|winner| publishes(winner)).count() > filters.len();
        if lifted { Vec::new() } else { filters }
    }

    /// The same for a subscription's first copy, which takes no account of actions.
    pub fn copy_filters(&self) -> Vec<Filter<'a>> {
        if self.winners.len() > self.filters.len() { Vec::new() } else { self.filters.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAF: Oid = 3;
    const MIDDLE: Oid = 2;
    const ROOT: Oid = 1;
    const EVERYTHING: Actions = Actions { insert: true, update: true, delete: true, truncate: true };

    fn lineage() -> [Link<'static>; 3] {
        [LEAF, MIDDLE, ROOT].map(|oid| Link { oid, schema: "s" })
    }

    fn naming(oid: Oid, via_root: bool, filter: Option<&str>) -> Publication {
        let member = Member { row_filter: filter.map(str::to_owned), ..Member::default() };
        Publication { via_root, actions: EVERYTHING, tables: [(oid, member)].into(), ..Publication::default() }
    }

    fn target(publications: &[(Oid, bool)]) -> Option<Oid> {
        let publications: Vec<_> = publications.iter().map(|&(oid, via_root)| naming(oid, via_root, None)).collect();
        route(&lineage(), &publications).map(|route| route.target)
    }

    fn filters(publications: &[Publication], action: Action) -> Vec<&str> {
        let filters = route(&lineage(), publications).unwrap().filters(action);
        filters.iter().filter_map(|filter| filter.member.row_filter.as_deref()).collect()
    }

    #[test]
    fn the_highest_proposal_wins() {
        assert_eq!(target(&[(ROOT, false)]), Some(LEAF));
        assert_eq!(target(&[(ROOT, false), (MIDDLE, true)]), Some(MIDDLE));
        assert_eq!(target(&[(ROOT, true), (LEAF, false)]), Some(ROOT));
        assert_eq!(target(&[(LEAF, true), (ROOT, false)]), Some(LEAF));
        assert_eq!(target(&[(9, true)]), None);
    }

    #[test]
    fn only_a_winner_lifts_a_filter_and_only_for_its_actions() {
        let filtered = naming(ROOT, true, Some("a"));
        assert_eq!(filters(&[filtered.clone(), naming(ROOT, true, Some("b"))], Action::Insert), ["a", "b"]);
        assert_eq!(filters(&[filtered.clone(), naming(LEAF, false, None)], Action::Insert), ["a"]);
        let deletes = Actions { delete: true, ..Actions::default() };
        let both = [filtered.clone(), Publication { actions: deletes, ..naming(ROOT, true, None) }];
        assert_eq!(filters(&both, Action::Update), ["a"]);
        assert!(filters(&both, Action::Delete).is_empty());
        assert!(filters(&[Publication { schemas: ["s".into()].into(), ..filtered }], Action::Insert).is_empty());
    }

    #[test]
    fn a_truncate_bears_only_a_name_that_rows_bear() {
        let (by_leaf, by_middle) = ([naming(ROOT, false, None)], [naming(MIDDLE, true, None)]);
        assert!(sends_truncate(&lineage(), false, &by_leaf));
        assert!(!sends_truncate(&lineage()[1..], true, &by_leaf));
        assert!(!sends_truncate(&lineage(), false, &by_middle));
        assert!(sends_truncate(&lineage()[1..], true, &by_middle));
    }
}
