//! Warnings about replica identity. The leaf's decides what is allowed and logged, the target's what is announced.

use super::{Case, Node, Warning, commands};
use crate::model::resolve::{AttributeKind, Route};
use crate::model::{Action, Actions, Identity, Member, Publication};
use crate::plan::finding::Severity;
use crate::sql::identifier;

/// The commands that need an identity. `None` if neither is published.
fn needing_identity(actions: Actions) -> Option<String> {
    let needing = [Action::Update, Action::Delete].into_iter().filter(|&action| actions.has(action));
    (actions.update || actions.delete).then(|| commands(needing))
}

fn set_full(table: &Node) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY FULL", table.name)
}

impl Case<'_> {
    pub(super) fn check_identity(&self, route: &Route, warnings: &mut Vec<Warning>) {
        if !route.actions.update && !route.actions.delete {
            return;
        }
        if !self.table.has_identity() {
            warnings.extend(self.missing_identity(route));
            return;
        }
        for &(publication, highest) in &self.covering {
            warnings.extend(self.refused_writes(publication, highest));
        }
        if route.level > 0 {
            warnings.extend(self.disagreement(route));
        }
    }

    /// With FULL, a column list or a generated column that is not sent makes writes fail as well.
    fn may_be_full(&self) -> bool {
        let listed = |publication: &Publication| {
            self.links.iter().any(|link| publication.tables.get(&link.oid).is_some_and(|it| it.columns.is_some()))
        };
        let generated =
            self.survey.server_version >= 180000 && self.table.attributes.iter().any(|it| it.is_generated());
        !generated && !self.covering.iter().any(|(publication, _)| listed(publication))
    }

    fn missing_identity(&self, route: &Route) -> Option<Warning> {
        let name = &self.table.name;
        let sentence = format!(
            "{} on {name} will fail, because it has no replica identity: give it a primary key or REPLICA IDENTITY FULL, \
             which a partition does not inherit.",
            needing_identity(route.actions)?
        );
        let fix = match self.table.has_primary_key {
            true => Some(format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT")),
            false => self.may_be_full().then(|| self.full_up_to(self.lineage[route.level])),
        };
        Some(Warning::new(Severity::Error, "no_replica_identity", self.table, sentence).fix(fix))
    }

    fn full_up_to(&self, target: &Node) -> String {
        let keyless_target = Some(target).filter(|target| target.oid != self.table.oid && !target.has_identity());
        let tables = keyless_target.into_iter().chain([self.table]).filter(|table| table.identity != Identity::Full);
        tables.map(set_full).collect::<Vec<_>>().join("; ")
    }

    /// PostgreSQL checks each publication alone, whether or not its filter and list are the ones in use.
    fn refused_writes(&self, publication: &Publication, highest: usize) -> Option<Warning> {
        let named = self.lineage[if publication.via_root { highest } else { 0 }];
        let member = publication.tables.get(&named.oid);
        let fault = member.and_then(|member| self.unfit_filter(member)).or_else(|| {
            match member.and_then(|member| member.columns.as_ref()) {
                Some(list) => self.unfit_list(list),
                None => self.unsent_generated(publication),
            }
        })?;
        let (commands, name) = (needing_identity(publication.actions)?, &self.table.name);
        let sentence = format!("{commands} on {name} will fail, because publication \"{}\" {fault}.", publication.name);
        Some(Warning::new(Severity::Error, "identity_not_published", self.table, sentence))
    }

    fn unfit_filter(&self, member: &Member) -> Option<String> {
        let column = member.filter_columns.iter().find(|column| !self.table.identifies_by(column))?;
        Some(format!("filters on column {}, which is not in the replica identity", identifier(column)))
    }

    fn unfit_list(&self, list: &[String]) -> Option<String> {
        if self.table.identity == Identity::Full {
            return Some("has a column list, which REPLICA IDENTITY FULL does not allow".into());
        }
        let column = self.table.identity_columns().find(|&column| !list.iter().any(|listed| listed == column))?;
        Some(format!("has a column list without {}, which is in the replica identity", identifier(column)))
    }

    fn unsent_generated(&self, publication: &Publication) -> Option<String> {
        let unsent =
            |kind| kind == AttributeKind::Virtual || kind == AttributeKind::Stored && !publication.generated_columns;
        let column = self.table.identity_attributes().find(|attribute| unsent(attribute.kind))?;
        let name = identifier(&column.name);
        let fault = || format!("does not send the generated column {name}, which is in the replica identity");
        (self.survey.server_version >= 180000).then(fault)
    }

    fn disagreement(&self, route: &Route) -> Option<Warning> {
        let (leaf, target) = (self.table, self.lineage[route.level]);
        let logged = target.identity_columns().all(|column| leaf.identifies_by(column));
        let (severity, consequence) = if !target.has_identity() {
            let consequence = "the first UPDATE or DELETE will stop apply: give the root a primary key, set REPLICA \
                               IDENTITY FULL on the root and every leaf, or turn publish_via_partition_root off";
            (Severity::Error, consequence)
        } else if logged && leaf.identity_columns().all(|column| target.identifies_by(column)) {
            return None;
        } else if logged {
            (Severity::Info, "the leaf logs more old values than are needed")
        } else if target.identity == Identity::Full {
            let consequence = "updates and deletes will miss their rows on a subscriber without the leaf's key: set \
                               REPLICA IDENTITY FULL on the leaf";
            (Severity::Warning, consequence)
        } else {
            let consequence = "updates and deletes lack the root's key, and will miss their rows or stop apply: give \
                               the leaf the root's identity";
            (Severity::Error, consequence)
        };
        let sentence = format!(
            "{} has replica identity {}, but goes out as {}, which has {}, so {consequence}.",
            leaf.name,
            leaf.identity_text(),
            target.name,
            target.identity_text()
        );
        let fix = (severity != Severity::Info && self.may_be_full()).then(|| self.full_up_to(target));
        Some(Warning::new(severity, "identity_mismatch", leaf, sentence).fix(fix))
    }
}
