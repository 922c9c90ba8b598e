//! Which name a leaf's changes go out under: the rules of pgoutput's `get_rel_sync_entry`.

use crate::model::{Actions, Column, Oid, Publication, Table};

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
    /// The union over every publication that covers the leaf.
    pub actions: Actions,
    /// The publications that proposed the target. Only their filters and column lists count.
    pub winners: Vec<&'a Publication>,
}

/// `lineage` is the leaf, then its ancestors. `None` if no publication covers it.
pub fn route<'a>(lineage: &[Link], publications: &'a [Publication]) -> Option<Route<'a>> {
    let mut best: Option<(usize, Route)> = None;
    for publication in publications {
        let names = |link: &Link| {
            publication.all_tables
                || publication.tables.contains_key(&link.oid)
                || publication.schemas.contains(link.schema)
        };
        let Some(highest) = lineage.iter().rposition(names) else { continue };
        let level = if publication.via_root { highest } else { 0 };
        let target = lineage[level].oid;
        let (best_level, route) =
            best.get_or_insert((level, Route { target, actions: Actions::default(), winners: Vec::new() }));
        route.actions = route.actions | publication.actions;
        if level > *best_level {
            (*best_level, route.target) = (level, target);
            route.winners.clear();
        }
        if level == *best_level {
            route.winners.push(publication);
        }
    }
    best.map(|(_, route)| route)
}

impl Route<'_> {
    /// Whether the column's values are sent. Winners that disagree make decoding fail.
    pub fn sends(&self, column: &Column) -> bool {
        self.winners.iter().any(|publication| {
            match publication.tables.get(&self.target).and_then(|member| member.columns.as_ref()) {
                Some(listed) => listed.contains(&column.name),
                None => !column.generated || publication.generated_columns,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Member;

    const LEAF: Oid = 3;
    const MIDDLE: Oid = 2;
    const ROOT: Oid = 1;

    fn target(publications: &[(Oid, bool)]) -> Option<Oid> {
        let naming = |&(oid, via_root)| Publication {
            via_root,
            tables: [(oid, Member::default())].into(),
            ..Publication::default()
        };
        let publications: Vec<_> = publications.iter().map(naming).collect();
        route(&[LEAF, MIDDLE, ROOT].map(|oid| Link { oid, schema: "s" }), &publications).map(|route| route.target)
    }

    #[test]
    fn the_highest_proposal_wins() {
        assert_eq!(target(&[(ROOT, false)]), Some(LEAF));
        assert_eq!(target(&[(ROOT, false), (MIDDLE, true)]), Some(MIDDLE));
        assert_eq!(target(&[(ROOT, true), (LEAF, false)]), Some(ROOT));
        assert_eq!(target(&[(LEAF, true), (ROOT, false)]), Some(LEAF));
        assert_eq!(target(&[(9, true)]), None);
    }
}
