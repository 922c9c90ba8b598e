//! Faults of the subscription's publications, which no table here can cure.

use super::differ::{Differ, Target};
use crate::model::Publication;
use crate::plan::Statement;
use crate::plan::finding::{FindingKind, Severity};

impl Differ<'_> {
    pub(super) fn check_publications(&mut self) {
        let Some(subscription) = self.subscription else { return };
        for name in subscription.missing_publications {
            let consequence = format!(
                "The publisher has no publication \"{name}\", which stops apply, or from PostgreSQL 18 on sends nothing."
            );
            let drop = Statement::DropPublication(subscription.name.to_owned(), name.clone());
            let has_others = !self.forest.publications().is_empty();
            let finding = FindingKind::MissingPublication.error(None, consequence).sides("nothing", name);
            self.findings.push(finding.fix(has_others.then_some(drop)));
        }
    }

    pub(super) fn check_decoding(&mut self, targets: &[Target]) {
        let forest = self.forest;
        let crashes = forest.publications().iter().any(|it| it.all_tables && it.via_root);
        for table in forest.tables().iter().filter(|table| table.detach_pending) {
            let (severity, effect) = match forest.route(table) {
                _ if crashes && !table.is_partitioned() => {
                    (Severity::Error, "decoding a write to it crashes the publisher")
                }
                Some(_) => (Severity::Warning, "it already goes out as if it were detached"),
                None => (Severity::Warning, "its changes are not sent"),
            };
            let consequence = format!("Until the pending detach of {} is finalized, {effect}.", table.name);
            self.findings.push(FindingKind::DetachPending.finding(severity, &table.name, consequence));
        }
        for Target { table, route, .. } in targets.iter().filter(|target| target.route.winners.len() > 1) {
            let sent = |publication: &Publication| {
                let mut alone = route.clone();
                alone.winners = vec![publication];
                forest.root(table).columns.iter().map(|column| alone.sends(column)).collect::<Vec<_>>()
            };
            if let Some([one, other]) = route.winners.windows(2).find(|pair| sent(pair[0]) != sent(pair[1])) {
                let consequence = format!(
                    "Publications \"{}\" and \"{}\" send different columns of {}, which stops decoding at its first change.",
                    one.name, other.name, table.name
                );
                self.findings.push(FindingKind::ColumnConflict.error(&table.name, consequence));
            }
        }
    }
}
