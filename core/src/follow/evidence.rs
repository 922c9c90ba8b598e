//! Whether a partition that the catalogs show for the first time can be followed without a copy.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::model::{Forest, Oid, Table};
use crate::plan::{Mapping, Place};

/// The publisher's partitions that have no mapping yet.
pub struct NewPartitions {
    pub leaves: Vec<Oid>,
    pub parents: Vec<Oid>,
    /// Whether a table has left its place or name. It may have taken the first rows of a new leaf.
    pub any_left: bool,
    /// Whether their trees were published when they were last followed.
    pub were_published: bool,
}

impl NewPartitions {
    pub fn of(publisher: &Forest, mappings: &[Mapping]) -> Self {
        let oids = |test: fn(&Mapping) -> bool| mappings.iter().filter(move |it| test(it)).map(|it| it.remote_oid);
        let [mapped, published] = [oids(|it| !it.dropped), oids(|it| it.published)].map(BTreeSet::from_iter);
        let is_new = |table: &&Table| table.parent.is_some() && !mapped.contains(&table.oid);
        let new = || publisher.tables.iter().filter(is_new);
        let has_left = |mapping: &Mapping| {
            let stays = |table: &Table| mapping.is_current(table) && mapping.name == table.name;
            matches!(mapping.place, Place::Mirrored | Place::Staged)
                && !publisher.table(mapping.remote_oid).is_some_and(stays)
        };
        Self {
            leaves: new().filter(|table| table.logs_rows()).map(|table| table.oid).collect(),
            parents: new().filter_map(|table| table.parent).unique().collect(),
            any_left: mappings.iter().any(has_left),
            were_published: new()
                .all(|table| publisher.route(table).is_none() || published.contains(&publisher.root(table).oid)),
        }
    }

    /// Whether every row of a leaf that was created inside its tree is still to come in the stream.
    /// `watched` says that no earlier leaf can have come and gone unseen.
    pub fn rows_are_to_come(&self, watched: bool, is_followed: bool) -> bool {
        watched && !self.any_left && (self.were_published || !is_followed)
    }
}
