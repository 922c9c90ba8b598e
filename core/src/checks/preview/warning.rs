//! What will hurt, apart from replica identity.

use std::collections::HashSet;

use super::{Case, Node, Survey, commands, in_words};
use crate::model::resolve::{self, Conflict, Link, Route};
use crate::model::{Action, Member, Name, Publication};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::identifier;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    pub severity: Severity,
    pub kind: &'static str,
    /// The table that it is about, which may be an ancestor of the leaf.
    pub relation: Name,
    pub sentence: String,
    /// SQL for the publisher, as one query string.
    pub fix: Option<String>,
}

impl Warning {
    pub(super) fn new(severity: Severity, kind: &'static str, table: &Node, sentence: String) -> Self {
        Self { severity, kind, relation: table.name.clone(), sentence, fix: None }
    }

    pub(super) fn fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }
}

impl From<Warning> for Finding {
    fn from(warning: Warning) -> Self {
        Self::new(warning.severity, warning.kind.parse().expect("a known kind"), &warning.relation, warning.sentence)
            .fix_on(Side::Publisher, warning.fix.map(crate::plan::Statement::Stored))
    }
}

/// Leaves repeat what is wrong with their ancestor.
pub fn distinct(warnings: impl Iterator<Item = Warning>) -> Vec<Warning> {
    let mut seen = HashSet::new();
    warnings.filter(|warning| seen.insert(warning.sentence.clone())).collect()
}

pub(super) fn conflict(target: &Node, conflict: Conflict) -> Warning {
    let (what, one, other) = conflict.parts();
    let sentence = format!(
        "Publications \"{}\" and \"{}\" have different {what} for {}, a conflict that stops decoding at its first change.",
        one.name, other.name, target.name
    );
    Warning::new(Severity::Error, "column_conflict", target, sentence)
}

pub(super) fn truncate(route: &Route, target: &Node) -> Option<Warning> {
    (route.actions.truncate && route.level > 0).then(|| {
        let sentence = format!("TRUNCATE of a partition is not sent, only that of {} as a whole.", target.name);
        Warning::new(Severity::Info, "truncate_not_sent", target, sentence)
    })
}

pub(super) fn flip_refused(survey: &Survey) -> Option<Warning> {
    survey.nodes.iter().filter(|node| node.is_partitioned()).find_map(|node| {
        let narrows = |member: &Member| member.is_filtered() || member.columns.is_some();
        let publication = survey.publications.iter().find(|it| it.tables.get(&node.oid).is_some_and(narrows))?;
        let sentence = format!(
            "PostgreSQL will refuse to turn publish_via_partition_root off while publication \"{}\" has a row filter \
             or column list on the partitioned table {}.",
            publication.name, node.name
        );
        Some(Warning::new(Severity::Error, "flip_refused", node, sentence))
    })
}

impl Case<'_> {
    pub(super) fn never_logged(&self) -> Warning {
        let (name, unlogged) = (&self.table.name, self.table.unlogged);
        let what = if unlogged { "unlogged" } else { "a foreign table" };
        let sentence =
            format!("{name} is {what}, so its changes are never sent, and any rows copied at first go stale.");
        Warning::new(Severity::Warning, "unsupported_leaf", self.table, sentence)
    }

    pub(super) fn pending_detach(&self, route: Option<&Route>) -> Option<Warning> {
        let (table, parent) = self.detaching()?;
        let crashes = |publication: &Publication| publication.all_tables && publication.via_root;
        let (severity, consequence) = if table.oid == self.table.oid && self.publications.iter().any(crashes) {
            (Severity::Error, "decoding a write made to it before then crashes the publisher")
        } else if route.is_none() {
            (Severity::Warning, "its changes are already not sent")
        } else {
            (Severity::Warning, "it already goes out as if it were detached")
        };
        let (table_name, parent_name) = (&table.name, &parent.name);
        let sentence =
            format!("The detach of {table_name} from {parent_name} is pending until finalized, and {consequence}.");
        let fix = format!("ALTER TABLE {parent_name} DETACH PARTITION {table_name} FINALIZE");
        Some(Warning::new(severity, "detach_pending", table, sentence).fix(Some(fix)))
    }

    /// Each publication's entries for the table and its ancestors.
    fn members(&self) -> impl Iterator<Item = (&Publication, &Node, &Member)> {
        self.covering.iter().flat_map(|&(publication, _)| {
            self.lineage.iter().filter_map(move |&node| Some((publication, node, publication.tables.get(&node.oid)?)))
        })
    }

    pub(super) fn check_ignored(&self, route: &Route, warnings: &mut Vec<Warning>) {
        let target = self.lineage[route.level];
        for (publication, node, member) in self.members() {
            let mut warn = |kind, what, when: &str, why: &str| {
                let (name, table) = (&publication.name, &node.name);
                let sentence =
                    format!("The {what} of publication \"{name}\" on {table} is ignored{when}, because {why}.");
                warnings.push(Warning::new(Severity::Warning, kind, node, sentence));
            };
            if node.oid != target.oid {
                let why = format!("the changes of {} go out as {}", self.table.name, target.name);
                if member.is_filtered() {
                    warn("filter_ignored", "row filter", "", &why);
                }
                if member.columns.is_some() {
                    warn("column_list_ignored", "column list", "", &why);
                }
            } else if member.is_filtered() && publication.schemas.contains(&node.name.schema) {
                warn("filter_ignored", "row filter", "", "that publication also names the table's schema");
            } else if member.is_filtered() {
                let unfiltered = |&action: &Action| action != Action::Truncate && route.filters(action).is_empty();
                let actions = commands(route.actions.iter().filter(unfiltered));
                if !actions.is_empty() {
                    let why = "another publication sends those with no filter that counts";
                    warn("filter_ignored", "row filter", &format!(" for {actions}"), why);
                }
            }
        }
    }

    /// A subscription copies what each publication lists, and only 16 and later drop the overlap.
    pub(super) fn copied_twice(&self, route: &Route) -> Option<Warning> {
        let listed = |&(publication, highest): &(&Publication, usize)| if publication.via_root { highest } else { 0 };
        let lower = self.covering.iter().find(|covering| listed(covering) != route.level)?;
        let (severity, by) = match self.survey.server_version {
            ..160000 => (Severity::Warning, "a new subscription"),
            _ => (Severity::Info, "a new subscription on PostgreSQL 15 or older"),
        };
        let sentence = format!(
            "{} is copied twice by {by}: as {} through publication \"{}\", and as {} through \"{}\".",
            self.table.name,
            self.lineage[route.level].name,
            route.winners[0].name,
            self.lineage[listed(lower)].name,
            lower.0.name
        );
        Some(Warning::new(severity, "copied_twice", self.table, sentence))
    }

    pub(super) fn unpublished_heirs(&self) -> impl Iterator<Item = Warning> {
        let is_sent =
            |oid, name: &Name| resolve::route(&[Link { oid, schema: &name.schema }], self.publications).is_some();
        self.table.heirs.iter().filter(move |(oid, heir)| !is_sent(*oid, heir)).map(|(_, heir)| {
            let parent = &self.table.name;
            let sentence =
                format!("{heir} inherits from {parent} but is not sent: a publication must name each child.");
            Warning::new(Severity::Info, "child_not_published", self.table, sentence)
        })
    }

    /// `route` is the one after the flip.
    pub(super) fn renamed_by_flip(&self, route: &Route) -> Option<Warning> {
        let today = &self.survey.publications;
        let before = resolve::route(&self.links, today).filter(|before| before.target != route.target)?;
        let changed = today.iter().zip(self.publications).filter(|(now, then)| now.via_root != then.via_root);
        let alter = |(_, then): (_, &Publication)| {
            format!("ALTER PUBLICATION {} SET (publish_via_partition_root = {})", identifier(&then.name), then.via_root)
        };
        let sentence = format!(
            "After the flip these changes go out as {}, not {}: a live subscriber loses them silently until it is \
             refreshed, and a plain refresh makes a second copy of the rows. The safe order is: pause writes, let \
             subscribers catch up, {}, ALTER SUBSCRIPTION ... REFRESH PUBLICATION WITH (copy_data = false) on each, \
             then resume writes.",
            self.lineage[route.level].name,
            self.lineage[before.level].name,
            in_words(changed.map(alter))
        );
        Some(Warning::new(Severity::Warning, "via_root_flip", self.table, sentence))
    }
}
