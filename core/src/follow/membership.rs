//! What the catalogs show of a table's past: whether it has been published without a break, and whether anything has
//! changed its rows on either server that the stream does not carry.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::model::{Name, Oid};
use crate::plan::{Cause, Doubt};

/// A table that a publication takes in directly.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub name: Name,
    pub oid: Oid,
    /// The catalog rows that make it a member. Adding it again, or with another filter, makes a new one.
    pub through: BTreeSet<Oid>,
    /// A hash of those rows' versions, and of the publications'.
    pub terms: i64,
    /// Zero in a tree, where the planner knows each leaf's.
    pub file: Oid,
    /// A hash of each column, and of each label and list of attributes in their types.
    #[serde(default)]
    pub columns: Vec<i32>,
    /// The same for the local table, if that receives its rows.
    #[serde(default)]
    pub own_columns: Option<Vec<i32>>,
    /// A hash of the version of each enum label that it may hold. A label can have had another name for a while.
    /// Also of the columns of each table whose rows it may hold, which need not be published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<i32>,
    /// The mapping's `alterations`, if the planner follows its columns.
    #[serde(default)]
    pub alterations: Option<u32>,
}

/// A local table that receives rows, and that has had another file or is no twin of the publisher's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalFile {
    pub oid: Oid,
    /// The same as its OID until it is truncated or rewritten.
    pub file: i64,
    /// For a partition of the subscriber's own, the table that its rows are routed through.
    pub within: Option<Oid>,
}

/// As last seen.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memberships {
    /// In the order of their OIDs. One that has ended stays while the subscriber has a table of its name.
    tables: Vec<Membership>,
    files: Vec<LocalFile>,
    /// Whether they have been watched since.
    pub is_watched: bool,
}

impl Membership {
    fn cause_since(&self, earlier: &Self) -> Option<Cause> {
        // Something new changes no value that was there.
        let differ = |now: &[i32], then: &[i32]| !then.iter().all(|hash| now.contains(hash));
        let is_ours = self.alterations != earlier.alterations && self.alterations.is_some_and(|count| count > 0);
        let own_columns = self.own_columns.as_ref().zip(earlier.own_columns.as_ref());
        let signs = [
            (self.through.is_disjoint(&earlier.through), Cause::PublishedAgain),
            (self.file != earlier.file && self.file != 0 && earlier.file != 0, Cause::NewFile),
            (own_columns.is_none(), Cause::Unfollowed),
            (self.terms != earlier.terms, Cause::ChangedPublication),
            (self.alterations.is_none() && differ(&self.columns, &earlier.columns), Cause::ChangedColumn),
            (differ(&self.labels, &earlier.labels), Cause::ChangedColumn),
            (!is_ours && own_columns.is_some_and(|(now, then)| differ(now, then)), Cause::ChangedColumn),
        ];
        signs.into_iter().find_map(|(shows, cause)| shows.then_some(cause))
    }
}

impl Memberships {
    pub fn unwatched(self) -> Self {
        Self { is_watched: false, ..self }
    }

    /// For partitions that we have removed ourselves.
    pub fn without_files(mut self, tables: &[Oid]) -> Self {
        self.files.retain(|file| !tables.contains(&file.oid));
        self
    }

    /// Those whose rows are received.
    pub fn tables(&self) -> impl Iterator<Item = (Oid, &Name)> {
        self.tables.iter().filter(|it| it.own_columns.is_some()).map(|it| (it.oid, &it.name))
    }

    /// `was_followed` says that the planner has made a table, or has followed it up to its becoming a member.
    pub fn doubts(&self, now: &[Membership], was_followed: impl Fn(Oid) -> bool) -> Vec<Doubt> {
        let by_oid: HashMap<_, _> = self.tables.iter().map(|it| (it.oid, it)).collect();
        let names: HashSet<_> = self.tables.iter().map(|it| &it.name).collect();
        let doubt = |table: &Membership| {
            let cause = match by_oid.get(&table.oid) {
                Some(earlier) => table.cause_since(earlier),
                None if was_followed(table.oid) => None,
                None if names.contains(&table.name) => Some(Cause::MadeAnew),
                None => Some(Cause::Unfollowed),
            };
            let cause = cause.or((!self.is_watched).then_some(Cause::Unfollowed));
            cause.map(|cause| Doubt::new(table.oid, &table.name, cause))
        };
        now.iter().filter(|table| table.own_columns.is_some()).filter_map(doubt).collect()
    }

    /// The local tables that have a new file or have lost a partition. `is_twin` says that one has been adopted.
    pub fn changed_here(&self, now: &[LocalFile], is_twin: impl Fn(Oid) -> bool) -> BTreeSet<Oid> {
        let mut earlier: BTreeMap<_, _> = self.files.iter().map(|it| (it.oid, it)).collect();
        let is_new =
            |table: &&LocalFile| table.file != earlier.remove(&table.oid).map_or(table.oid.into(), |it| it.file);
        let mut changed = BTreeSet::from_iter(now.iter().filter(is_new).map(|table| table.oid));
        changed.extend(earlier.values().filter_map(|gone| gone.within.filter(|_| !is_twin(gone.oid))));
        changed.retain(|_| self.is_watched);
        changed
    }

    pub fn renewed(&self, mut tables: Vec<Membership>, files: Vec<LocalFile>, is_here: impl Fn(&Name) -> bool) -> Self {
        let (oids, names): (HashSet<_>, HashSet<_>) = tables.iter().map(|it| (it.oid, it.name.clone())).unzip();
        let has_ended = |it: &&Membership| !oids.contains(&it.oid) && !names.contains(&it.name) && is_here(&it.name);
        let ended = |it: &Membership| Membership { name: it.name.clone(), oid: it.oid, ..Membership::default() };
        tables.extend(self.tables.iter().filter(has_ended).map(ended));
        tables.sort_by_key(|it| it.oid);
        Self { tables, files, is_watched: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(oid: Oid, through: &[Oid]) -> Membership {
        let (name, through) = (Name::new("s", "t"), through.iter().copied().collect());
        Membership {
            name,
            oid,
            through,
            terms: 0,
            file: oid,
            columns: vec![1],
            labels: Vec::new(),
            own_columns: Some(vec![1]),
            alterations: None,
        }
    }

    /// The causes after the first read, which always has one. Each read is of one table, or of none.
    fn causes(reads: &[Option<Membership>]) -> Vec<Cause> {
        let (mut seen, mut causes) = (Memberships::default(), Vec::new());
        for read in reads {
            causes.extend(seen.doubts(read.as_slice(), |_| false).iter().map(|doubt| doubt.cause));
            seen = seen.renewed(read.as_slice().to_vec(), Vec::new(), |_| true);
        }
        assert_eq!(causes.remove(0), Cause::Unfollowed);
        causes
    }

    #[test]
    fn a_rename_and_a_move_between_overlapping_publications_are_no_break() {
        let renamed = |through| Some(Membership { name: Name::new("s", "u"), ..table(1, through) });
        assert_eq!(causes(&[None, Some(table(1, &[7])), renamed(&[7, 8]), renamed(&[8])]), []);
    }

    #[test]
    fn a_break_is_doubted_once_whether_or_not_it_was_seen() {
        let [first, again, anew] =
            [table(1, &[7]), table(1, &[8]), table(2, &[7])].map(|table| move || Some(table.clone()));
        assert_eq!(causes(&[first(), again(), again()]), [Cause::PublishedAgain]);
        assert_eq!(causes(&[first(), None, first()]), [Cause::PublishedAgain]);
        assert_eq!(causes(&[first(), None, anew(), anew()]), [Cause::MadeAnew]);
    }

    #[test]
    fn a_changed_column_is_doubted_only_where_the_planner_has_not_changed_it() {
        let with = |alterations, theirs: &[i32], ours: &[i32]| {
            Some(Membership {
                alterations,
                columns: theirs.to_vec(),
                own_columns: Some(ours.to_vec()),
                ..table(1, &[7])
            })
        };
        assert_eq!(causes(&[with(None, &[1], &[1]), with(None, &[1, 2], &[1, 2])]), []);
        assert_eq!(causes(&[with(None, &[1], &[1]), with(None, &[2], &[1])]), [Cause::ChangedColumn]);
        assert_eq!(causes(&[with(Some(0), &[1], &[1]), with(Some(0), &[2], &[1]), with(Some(1), &[2], &[2])]), []);
        assert_eq!(causes(&[with(Some(1), &[1], &[1]), with(Some(1), &[1], &[2])]), [Cause::ChangedColumn]);
    }

    #[test]
    fn a_local_table_has_changed_if_it_has_a_new_file_or_one_of_its_own_partitions_has_gone() {
        let file = |oid, file, within| LocalFile { oid, file, within };
        let earlier = vec![file(1, 50, None), file(2, 60, None), file(3, 3, Some(8)), file(4, 4, Some(9))];
        let seen = Memberships::default().renewed(Vec::new(), earlier, |_| true);
        let now = [file(1, 50, None), file(5, 70, None), file(6, 6, Some(8))];
        assert_eq!(seen.changed_here(&now, |table| table == 4), [5, 8].into());
    }
}
