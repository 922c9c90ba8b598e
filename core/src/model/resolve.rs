//! What pgoutput sends of a table's changes: under which name, which actions, rows and columns.

use super::{Action, Actions, Column, Member, Name, Oid, Publication, Table};
use crate::error::Error;

#[derive(Debug, Clone)]
pub struct Route<'a> {
    /// The table whose name the changes bear.
    pub target: Oid,
    /// The target's place in the lineage: 0 for the table itself.
    pub level: usize,
    /// The union over every publication that covers the leaf.
    pub actions: Actions,
    /// Each publication would send the changes under some name, and the highest in the tree wins. These are the
    /// publications that chose the target. Only their filters and column lists count.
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
pub fn highest_named(lineage: &[&Table], publication: &Publication) -> Option<usize> {
    lineage.iter().rposition(|table| {
        publication.all_tables
            || publication.tables.contains_key(&table.oid)
            || publication.schemas.contains(&table.name.schema)
    })
}

/// `lineage` is the leaf, then its ancestors. `None` if no publication covers it.
///
/// An unlogged or foreign leaf has a route too, though none of its changes is ever decoded.
pub fn route<'a>(lineage: &[&Table], publications: impl IntoIterator<Item = &'a Publication>) -> Option<Route<'a>> {
    let (mut level, mut actions, mut winners) = (0, Actions::default(), Vec::new());
    for publication in publications {
        let Some(highest) = highest_named(lineage, publication) else { continue };
        let proposed = if publication.via_root { highest } else { 0 };
        actions = Actions::from_fn(|action| actions.has(action) || publication.actions.has(action));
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
        let lifted = publication.all_tables || publication.schemas.contains(&target.name.schema);
        let member = publication.tables.get(&target.oid).filter(|member| member.is_filtered() && !lifted)?;
        Some(Filter { publication, member })
    };
    let filters = winners.iter().filter_map(filter).collect();
    Some(Route { target: target.oid, level, actions, winners, filters })
}

/// Whether a TRUNCATE that reaches the first table of `lineage` is sent. It bears that table's own name.
pub fn sends_truncate(lineage: &[&Table], publications: &[Publication]) -> bool {
    let partitioned = lineage.first().is_some_and(|table| table.is_partitioned());
    let listing = publications.iter().filter(|publication| publication.via_root || !partitioned);
    route(lineage, listing).is_some_and(|route| route.actions.truncate && route.level == 0)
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

    fn list(&self, publication: &'a Publication) -> Option<&'a [String]> {
        publication.tables.get(&self.target)?.columns.as_deref()
    }

    /// Whether the column's values are sent. If the publications disagree, decoding fails: see `columns`.
    pub fn sends(&self, column: &Column) -> bool {
        self.winners.iter().any(|winner| self.sends_through(winner, column))
    }

    fn sends_through(&self, publication: &'a Publication, column: &Column) -> bool {
        !super::types::is_row_version(&column.type_name)
            && self.list(publication).map_or(publication.sends_unlisted(column), |list| list.contains(&column.name))
    }

    /// The columns of `target` that are sent, in its order. The rules differ in 15, in 16 and 17, and in 18.
    pub fn columns<'t>(&self, target: &'t Table, server_version: u32) -> Result<Vec<&'t Column>, Conflict<'a>> {
        let chosen = |winner| Vec::from_iter(target.columns.iter().filter(|column| self.sends_through(winner, column)));
        let Some((&first, others)) = self.winners.split_first() else { return Ok(Vec::new()) };
        let columns = chosen(first);
        if !(self.actions.insert || self.actions.update || self.actions.delete) {
            return Ok(columns);
        }
        let mut unlisted = self.winners.iter().copied().filter(|winner| self.list(winner).is_none());
        if let Some(one) = unlisted.next()
            && let Some(other) = unlisted.find(|other| other.generated_columns != one.generated_columns)
            && target.columns.iter().any(|column| column.generated)
        {
            return Err(Conflict("values of publish_generated_columns", one, other));
        }
        // 15 treats a list as "every column" only if the table has no other, not even a dropped or generated one.
        let lists_stand_apart = server_version < 160000 && columns.len() < target.cached.column_count;
        let differs = |other: &&'a Publication| {
            chosen(other) != columns || lists_stand_apart && self.list(other).is_some() != self.list(first).is_some()
        };
        others.iter().copied().find(differs).map_or(Ok(columns), |other| Err(Conflict("column lists", first, other)))
    }
}

/// A setting and two publications that disagree on it, so that pgoutput fails at the table's first change.
#[derive(Debug, Clone, Copy)]
pub struct Conflict<'a>(pub &'static str, pub &'a Publication, pub &'a Publication);

impl Conflict<'_> {
    /// The error that pgoutput raises.
    pub fn to_error(self, target: &Name) -> Error {
        let Self(what, one, other) = self;
        let table = target.unquoted();
        error!(FEATURE_NOT_SUPPORTED, "cannot use different {what} for table \"{table}\" in different publications")
            .detail(format!("Publications \"{}\" and \"{}\" disagree.", one.name, other.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    const LEAF: Oid = 3;
    const MIDDLE: Oid = 2;
    const ROOT: Oid = 1;
    const EVERYTHING: Actions = Actions { insert: true, update: true, delete: true, truncate: true };

    fn tree() -> [Table; 3] {
        let kind = |oid| if oid == LEAF { Kind::Plain } else { Kind::Partitioned };
        [LEAF, MIDDLE, ROOT].map(|oid| Table { oid, name: Name::new("s", "t"), kind: kind(oid), ..Table::default() })
    }

    fn naming(oid: Oid, via_root: bool, filter: Option<&str>) -> Publication {
        let member = Member { row_filter: filter.map(str::to_owned), ..Member::default() };
        Publication { via_root, actions: EVERYTHING, tables: [(oid, member)].into(), ..Publication::default() }
    }

    fn target(publications: &[(Oid, bool)]) -> Option<Oid> {
        let publications: Vec<_> = publications.iter().map(|&(oid, via_root)| naming(oid, via_root, None)).collect();
        route(&tree().each_ref(), &publications).map(|route| route.target)
    }

    fn filters(publications: &[Publication], action: Action) -> Vec<&str> {
        let filters = route(&tree().each_ref(), publications).unwrap().filters(action);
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
        assert!(sends_truncate(&tree().each_ref(), &by_leaf));
        assert!(!sends_truncate(&tree().each_ref()[1..], &by_leaf));
        assert!(!sends_truncate(&tree().each_ref(), &by_middle));
        assert!(sends_truncate(&tree().each_ref()[1..], &by_middle));
    }

    /// Of a table with a plain, a dropped and a stored column.
    fn columns(version: u32, publications: &[(Option<&[&str]>, bool)]) -> Result<String, &'static str> {
        let column = |(name, generated): (&str, bool)| Column { name: name.into(), generated, ..Column::default() };
        let mut table = Table { oid: 1, columns: [("a", false), ("g", true)].map(column).into(), ..Table::default() };
        table.cached.column_count = 3;
        let publication = |&(list, generated_columns): &(Option<&[&str]>, bool)| {
            let columns = list.map(|list| list.iter().map(|&name| name.to_owned()).collect());
            Publication {
                actions: Actions { insert: true, ..Actions::default() },
                generated_columns,
                tables: [(1, Member { columns, ..Member::default() })].into(),
                ..Publication::default()
            }
        };
        let publications: Vec<_> = publications.iter().map(publication).collect();
        let sent = route(&[&table], &publications).unwrap().columns(&table, version);
        sent.map(|sent| sent.iter().map(|column| column.name.as_str()).collect()).map_err(|conflict| conflict.0)
    }

    #[test]
    fn a_list_of_every_column_is_no_list_from_16() {
        let mixed = [(Some(&["a"][..]), false), (None, false)];
        assert_eq!(columns(150000, &mixed), Err("column lists"));
        assert_eq!(columns(160000, &mixed), Ok("a".into()));
    }

    #[test]
    fn generated_columns_go_if_listed_or_asked_for() {
        assert_eq!(columns(180000, &[(Some(&["a", "g"]), false), (None, true)]), Ok("ag".into()));
        assert_eq!(columns(180000, &[(Some(&["a"]), true)]), Ok("a".into()));
        assert_eq!(columns(180000, &[(None, false), (None, true)]), Err("values of publish_generated_columns"));
    }
}
