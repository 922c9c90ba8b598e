//! A preview's warnings, except those about replica identity.

use itertools::Itertools;

use super::coverage::{CoveredLeaf, commands, in_words};
use crate::checks::decoding;
use crate::model::{Action, Forest, Member, Publication, Route, Table, resolve};
use crate::plan::{Alteration, Finding, FindingKind, Severity, Side, Statement};

pub(super) fn truncate(route: &Route, target: &Table) -> Option<Finding> {
    (route.actions.truncate && route.level > 0).then(|| {
        let sentence = format!("TRUNCATE of a partition is not sent, only that of {} as a whole.", target.name);
        FindingKind::TruncateNotSent.info(&target.name, sentence)
    })
}

pub(super) fn flip_refused(forest: &Forest) -> Option<Finding> {
    forest.tables.iter().filter(|table| table.is_partitioned()).find_map(|table| {
        let narrows = |member: &Member| member.is_filtered() || member.columns.is_some();
        let publication = forest.publications.iter().find(|it| it.tables.get(&table.oid).is_some_and(narrows))?;
        let sentence = format!(
            "PostgreSQL will refuse to turn publish_via_partition_root off while publication \"{}\" has a row filter \
             or column list on the partitioned table {}.",
            publication.name, table.name
        );
        Some(FindingKind::FlipRefused.error(&table.name, sentence))
    })
}

impl CoveredLeaf<'_> {
    pub(super) fn pending_detach(&self, route: Option<&Route>) -> Option<Finding> {
        let (table, parent) = self.detaching()?;
        let fix = [Alteration::FinalizeDetach(table.name.clone()).on(&parent.name)];
        Some(decoding::pending_detach(table, self.publications, route.is_some()).fix_on(Side::Publisher, fix))
    }

    /// Each publication's entries for the table and its ancestors.
    fn members(&self) -> impl Iterator<Item = (&Publication, &Table, &Member)> {
        let pairs = self.covering.iter().cartesian_product(&self.lineage);
        pairs.filter_map(|(&(publication, _), &table)| Some((publication, table, publication.tables.get(&table.oid)?)))
    }

    pub(super) fn check_ignored(&self, route: &Route, warnings: &mut Vec<Finding>) {
        let target = self.lineage[route.level];
        for (publication, table, member) in self.members() {
            let mut warn = |kind: FindingKind, what, when: &str, why: &str| {
                let (name, on) = (&publication.name, &table.name);
                let sentence = format!("The {what} of publication \"{name}\" on {on} is ignored{when}, because {why}.");
                warnings.push(kind.warning(&table.name, sentence));
            };
            if table.oid != target.oid {
                let why = format!("the changes of {} go out as {}", self.table.name, target.name);
                if member.is_filtered() {
                    warn(FindingKind::FilterIgnored, "row filter", "", &why);
                }
                if member.columns.is_some() {
                    warn(FindingKind::ColumnListIgnored, "column list", "", &why);
                }
            } else if member.is_filtered() && publication.schemas.contains(&table.name.schema) {
                warn(FindingKind::FilterIgnored, "row filter", "", "that publication also names the table's schema");
            } else if member.is_filtered() {
                let unfiltered = |&action: &Action| action != Action::Truncate && route.filters(action).is_empty();
                let actions = commands(route.actions.iter().filter(unfiltered));
                if !actions.is_empty() {
                    let why = "another publication sends those with no filter that counts";
                    warn(FindingKind::FilterIgnored, "row filter", &format!(" for {actions}"), why);
                }
            }
        }
    }

    /// A subscription copies what each publication lists, and only 16 and later drop the overlap.
    pub(super) fn copied_twice(&self, route: &Route) -> Option<Finding> {
        let listed = |&(publication, highest): &(&Publication, usize)| if publication.via_root { highest } else { 0 };
        let lower = self.covering.iter().find(|covering| listed(covering) != route.level)?;
        let (severity, by) = match self.forest.server_version {
            ..160000 => (Severity::Warning, "a new subscription"),
            _ => (Severity::Info, "a new subscription on PostgreSQL 15 or older"),
        };
        let (name, one, other) = (&self.table.name, &route.winners[0].name, &lower.0.name);
        let [high, low] = [route.level, listed(lower)].map(|level| &self.lineage[level].name);
        let sentence = format!(
            "{name} is copied twice by {by}: as {high} through publication \"{one}\", and as {low} through \"{other}\"."
        );
        Some(FindingKind::CopiedTwice.finding(severity, &self.table.name, sentence))
    }

    pub(super) fn unpublished_inheritors(&self) -> impl Iterator<Item = Finding> {
        let is_unsent = |child: &&Table| resolve::route(&[child], self.publications).is_none();
        self.table.cached.inheritors.iter().filter(is_unsent).map(|child| {
            let (child, parent) = (&child.name, &self.table.name);
            let sentence =
                format!("{child} inherits from {parent} but is not sent: a publication must name each child.");
            FindingKind::ChildNotPublished.info(&self.table.name, sentence)
        })
    }

    /// `route` is the one with `publish_via_partition_root` overridden.
    pub(super) fn renamed_by_flip(&self, route: &Route) -> Option<Finding> {
        let today = &self.forest.publications;
        let before = resolve::route(&self.lineage, today).filter(|before| before.target != route.target)?;
        let changed = today.iter().zip(self.publications).filter(|(now, then)| now.via_root != then.via_root);
        let alter = |(_, then): (_, &Publication)| Statement::SetViaRoot(then.name.clone(), then.via_root);
        let sentence = format!(
            "After the flip these changes go out as {}, not {}: a live subscriber loses them silently until it is \
             refreshed, and a plain refresh makes a second copy of the rows. {}",
            self.lineage[route.level].name,
            self.lineage[before.level].name,
            safe_flip(&in_words(changed.map(alter)))
        );
        Some(FindingKind::ViaRootFlip.warning(&self.table.name, sentence))
    }
}

/// How to run statements that change the names under which rows are sent.
pub fn safe_flip(statements: &str) -> String {
    format!(
        "The safe order is: pause writes, let subscribers catch up, {statements}, ALTER SUBSCRIPTION ... REFRESH PUBLICATION \
         WITH (copy_data = false) on each, then resume writes."
    )
}
