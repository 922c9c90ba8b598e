//! Faults of the subscription's publications, which no table here can cure.

use super::differ::{Differ, Target};
use crate::checks::decoding;
use crate::plan::{FindingKind, Statement};

impl Differ<'_> {
    pub(super) fn check_publications(&mut self) {
        let Some(subscription) = self.subscription else { return };
        for name in subscription.missing_publications {
            let consequence = format!(
                "The publisher has no publication \"{name}\", which stops apply, or from PostgreSQL 18 on sends nothing."
            );
            let drop = Statement::DropPublication(subscription.name.to_owned(), name.clone());
            let has_others = !self.forest.publications.is_empty();
            let finding = FindingKind::MissingPublication.error(None, consequence).sides("nothing", name);
            self.findings.push(finding.fix(has_others.then_some(drop)));
        }
    }

    pub(super) fn check_decoding(&mut self, targets: &[Target]) {
        let forest = self.forest;
        for table in forest.tables.iter().filter(|table| table.detach_pending) {
            self.findings.push(decoding::pending_detach(table, &forest.publications, forest.route(table).is_some()));
        }
        for Target { table, route, .. } in targets.iter().filter(|target| target.route.winners.len() > 1) {
            let conflict = route.columns(forest.root(table), forest.server_version).err();
            self.findings.extend(conflict.map(|conflict| decoding::conflict(table, conflict)));
        }
    }
}
