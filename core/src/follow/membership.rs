//! Whether a table has been published without a break. A row that was written during one was never sent.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::model::{Name, Oid};
use crate::plan::{Cause, Doubt};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub name: Name,
    pub oid: Oid,
    /// The catalog rows that make it a member. Adding it again, or with another filter, makes a new one.
    pub through: BTreeSet<Oid>,
}

/// As last seen, in the order of their OIDs. One that has ended stays while the subscriber has a table of its name.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memberships(Vec<Membership>);

impl Memberships {
    pub fn tables(&self) -> impl Iterator<Item = (Oid, &Name)> {
        self.0.iter().map(|it| (it.oid, &it.name))
    }

    pub fn renewed(&self, mut now: Vec<Membership>, is_here: impl Fn(&Name) -> bool) -> (Self, Vec<Doubt>) {
        let by_oid: HashMap<_, _> = self.0.iter().map(|it| (it.oid, it)).collect();
        let names: HashSet<_> = self.0.iter().map(|it| &it.name).collect();
        let doubt = |table: &Membership| {
            let cause = match by_oid.get(&table.oid) {
                Some(earlier) => earlier.through.is_disjoint(&table.through).then_some(Cause::PublishedAgain),
                None => names.contains(&table.name).then_some(Cause::MadeAnew),
            };
            cause.map(|cause| Doubt::new(table.oid, &table.name, cause))
        };
        let doubts = now.iter().filter_map(doubt).collect();
        let (oids, names): (HashSet<_>, HashSet<_>) = now.iter().map(|it| (it.oid, it.name.clone())).unzip();
        let has_ended = |it: &&Membership| !oids.contains(&it.oid) && !names.contains(&it.name) && is_here(&it.name);
        now.extend(self.0.iter().filter(has_ended).cloned());
        now.sort_by_key(|it| it.oid);
        (Self(now), doubts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each read is of one table, or of none.
    fn causes(reads: &[Option<(&str, Oid, &[Oid])>]) -> Vec<Cause> {
        let (mut seen, mut causes) = (Memberships::default(), Vec::new());
        for read in reads {
            let table = read.map(|(name, oid, through)| Membership {
                name: Name::new("s", name),
                oid,
                through: through.iter().copied().collect(),
            });
            let (renewed, doubts) = seen.renewed(table.into_iter().collect(), |_| true);
            causes.extend(doubts.iter().map(|doubt| doubt.cause));
            seen = renewed;
        }
        causes
    }

    #[test]
    fn a_rename_and_a_move_between_overlapping_publications_are_no_break() {
        assert_eq!(causes(&[None, Some(("t", 1, &[7])), Some(("u", 1, &[7, 8])), Some(("u", 1, &[8]))]), []);
    }

    #[test]
    fn a_break_is_doubted_once_whether_or_not_it_was_seen() {
        let (first, again, anew) = (Some(("t", 1, &[7][..])), Some(("t", 1, &[8][..])), Some(("t", 2, &[7][..])));
        assert_eq!(causes(&[first, again, again]), [Cause::PublishedAgain]);
        assert_eq!(causes(&[first, None, again]), [Cause::PublishedAgain]);
        assert_eq!(causes(&[first, None, anew, anew]), [Cause::MadeAnew]);
    }
}
