//! Warnings about replica identity.
//!
//! The leaf's identity decides which writes are allowed and which old values are logged. Subscribers
//! are told the identity of the table that the leaf is sent as.

use super::coverage::{CoveredLeaf, commands};
use crate::checks::identity::{
    KeyColumns, has_usable_primary_key, identity_columns, identity_text, refuses_generated, set_full,
};
use crate::model::{Action, Actions, Identity, Member, Publication, Route, Table};
use crate::plan::{Alteration, Finding, FindingKind, Severity, Side, Statement};
use crate::sql::identifier;

/// The commands that need an identity. `None` if neither is published.
fn needing_identity(actions: Actions) -> Option<String> {
    let needing = [Action::Update, Action::Delete].into_iter().filter(|&action| actions.has(action));
    (actions.update || actions.delete).then(|| commands(needing))
}

impl CoveredLeaf<'_> {
    pub(super) fn check_identity(&self, route: &Route, warnings: &mut Vec<Finding>) {
        if !route.actions.update && !route.actions.delete {
            return;
        }
        if KeyColumns::published(self.table) == KeyColumns::None {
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

    fn missing_identity(&self, route: &Route) -> Option<Finding> {
        let name = &self.table.name;
        let sentence = format!(
            "{} on {name} will fail, because it has no replica identity: give it a primary key or REPLICA IDENTITY FULL, \
             which a partition does not inherit.",
            needing_identity(route.actions)?
        );
        let fix = match has_usable_primary_key(self.table) {
            true => vec![Alteration::SetIdentity(Identity::Default).on(name)],
            false => self.set_full(self.lineage[route.level]),
        };
        Some(FindingKind::NoReplicaIdentity.error(&self.table.name, sentence).fix_on(Side::Publisher, fix))
    }

    /// Sets FULL on the leaf, and on the target if that has no identity.
    fn set_full(&self, target: &Table) -> Vec<Statement> {
        let keyless_target =
            Some(target).filter(|it| it.oid != self.table.oid && KeyColumns::published(it) == KeyColumns::None);
        set_full(self.forest, keyless_target.into_iter().chain([self.table]), &self.lineage, &self.table.columns)
    }

    /// PostgreSQL checks each publication alone, whether or not its filter and list are the ones in use.
    fn refused_writes(&self, publication: &Publication, highest: usize) -> Option<Finding> {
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
        Some(FindingKind::IdentityNotPublished.error(&self.table.name, sentence))
    }

    fn unfit_filter(&self, member: &Member) -> Option<String> {
        let column = member.filter_columns.iter().find(|column| !KeyColumns::published(self.table).has(column))?;
        Some(format!("filters on column {}, which is not in the replica identity", identifier(column)))
    }

    fn unfit_list(&self, list: &[String]) -> Option<String> {
        if self.table.identity == Identity::Full {
            return Some("has a column list, which REPLICA IDENTITY FULL does not allow".into());
        }
        let column = &identity_columns(self.table).find(|column| !list.contains(&column.name))?.name;
        Some(format!("has a column list without {}, which is in the replica identity", identifier(column)))
    }

    fn unsent_generated(&self, publication: &Publication) -> Option<String> {
        let column = identity_columns(self.table).find(|column| refuses_generated(self.forest, publication, column))?;
        let column = identifier(&column.name);
        Some(format!("does not send the generated column {column}, which is in the replica identity"))
    }

    fn disagreement(&self, route: &Route) -> Option<Finding> {
        let (leaf, target) = (self.table, self.lineage[route.level]);
        let includes = |one, other| identity_columns(other).all(|column| KeyColumns::published(one).has(&column.name));
        let logged = includes(leaf, target);
        let (severity, consequence) = if KeyColumns::published(target) == KeyColumns::None {
            let consequence = "the first UPDATE or DELETE will stop apply: give the root a primary key, set REPLICA \
                               IDENTITY FULL on the root and every leaf, or turn publish_via_partition_root off";
            (Severity::Error, consequence)
        } else if logged && includes(target, leaf) {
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
        let (name, own, sent_as, announced) = (&leaf.name, identity_text(leaf), &target.name, identity_text(target));
        let sentence = format!(
            "{name} has replica identity {own}, but goes out as {sent_as}, which has {announced}, so {consequence}."
        );
        let fix = self.set_full(target).into_iter().filter(|_| severity != Severity::Info);
        Some(FindingKind::IdentityMismatch.finding(severity, &leaf.name, sentence).fix_on(Side::Publisher, fix))
    }
}
