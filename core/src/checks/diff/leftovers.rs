//! What the subscriber has and the publisher does not.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::differ::{Differ, Target};
use crate::model::{Action, Name, Publication, Table, resolve};
use crate::plan::{Finding, FindingKind, Function, Mapping, Place, Severity, Side, Statement, bound_text};

pub(super) fn stale(name: &Name, severity: Severity) -> Finding {
    let consequence =
        format!("The subscription still lists {name}, though no change is sent under that name any more.");
    FindingKind::StaleRegistration.finding(severity, name, consequence).sides("not published", "registered")
}

impl<'a> Differ<'a> {
    /// Whether a refresh would register it, even if nothing is sent under its name.
    pub(super) fn is_listed(&self, table: Option<&Table>) -> bool {
        let Some(table) = table else { return false };
        let lineage: Vec<_> = self.forest.lineage(table).collect();
        let lists = |publication: &Publication| {
            resolve::route(&lineage, [publication]).is_some_and(|route| route.target == table.oid)
                && (publication.via_root || !table.is_partitioned())
        };
        self.forest.publications.iter().any(lists)
    }

    pub(super) fn check_registrations(&mut self, targets: &[Target]) {
        // With a publication missing, it is not known what the subscription is meant to have.
        let Some(subscription) = self.subscription.filter(|it| it.missing_publications.is_empty()) else { return };
        let receiving: HashSet<_> = targets.iter().map(|target| target.local.oid).collect();
        let mut idle: Vec<_> = self.known_tables().filter(|local| !receiving.contains(&local.oid)).collect();
        idle.retain(|local| {
            self.local.is_registered(local) && !self.handled.contains(&(FindingKind::StaleRegistration, local.oid))
        });
        if idle.is_empty() {
            return;
        }
        let by_name: HashMap<_, _> = self.forest.tables.iter().map(|table| (&table.name, table)).collect();
        let reported = self.findings.iter().filter(|it| it.kind == FindingKind::StaleRegistration);
        let reported: HashSet<_> = reported.filter_map(|it| it.relation.clone()).collect();
        for local in idle {
            if self.is_listed(by_name.get(&local.name).copied()) || reported.contains(&local.name) {
                continue;
            }
            // Only a refresh also drops the slot of an unfinished copy.
            let fix = match self.local.is_being_copied(&local) {
                true => Statement::Refresh(subscription.name.to_owned()),
                false => Function::Unregister(local.name.clone()).on(subscription.name),
            };
            self.findings.push(stale(&local.name, Severity::Warning).fix([fix]));
        }
    }

    /// Whether the local table takes over the partitions of a published one.
    pub(super) fn is_mirror(&self, local: &Table) -> bool {
        self.original(local).is_some_and(|published| {
            published.partitions_like(local)
                && self.mappings.get(&published.oid).is_some_and(|mapping| !mapping.own_layout)
        })
    }

    fn is_shared(&self, local: &Table) -> bool {
        self.subscription.is_some() && self.local.is_shared(local)
    }

    fn mapping_of(&self, local: &Table) -> Option<&Mapping> {
        self.mappings.get(self.stands_for.get(&local.oid)?)
    }

    /// Whether it stands for a table that the publisher still has in its tree.
    fn is_current(&self, local: &Table) -> bool {
        self.mapping_of(local).is_some_and(|it| {
            !it.dropped && it.local == Some(local.oid) && !matches!(it.place, Place::Detached | Place::Kept)
        })
    }

    pub(super) fn check_extra_leaves(&mut self, targets: &[Target<'a>]) {
        let mut extra: Vec<Rc<Table>> = Vec::new();
        for ref parent in self.known_tables().filter(|local| local.is_partitioned() && self.is_mirror(local)) {
            let Some(published) = self.original(parent).filter(|it| self.forest.route(it).is_some()) else { continue };
            let mut strangers = self.local.partitions(parent);
            strangers.retain(|local| !self.is_current(local) && !local.is_default());
            if strangers.is_empty() || self.local.lineage(parent).any(|above| self.is_shared(&above)) {
                continue;
            }
            let names: HashSet<_> = self.forest.children(published.oid).map(|table| &table.name).collect();
            let is_others = |local: &Rc<Table>| self.local.subtree(local).iter().any(|table| self.is_shared(table));
            extra.extend(strangers.into_iter().filter(|local| !names.contains(&local.name) && !is_others(local)));
        }
        let is_detached = |local: &Rc<Table>| {
            local.parent.is_none()
                && self.mapping_of(local).is_some_and(|it| it.place == Place::Detached && !it.published)
        };
        let detached: Vec<_> = self.known_tables().filter(is_detached).collect();
        let mut filled = HashSet::new();
        for local in extra.iter().chain(&detached) {
            let holds_rows = self.local.holds_rows(local);
            filled.extend(holds_rows.then_some(local.oid));
            let rows = if holds_rows { "keeps its rows" } else { "is empty" };
            let state = local.parent.map_or("was detached after the publisher's", |_| "is not in the publisher's tree");
            let consequence = format!("Partition {} {state}, and {rows} here.", local.name);
            let finding = FindingKind::ExtraLeaf.info(&local.name, consequence);
            if !self.handled.contains(&(FindingKind::StaleRegistration, local.oid)) || local.parent.is_some() {
                self.findings.push(finding.sides("nothing", bound_text(local)));
            }
        }
        for target in targets.iter().filter(|target| target.route.actions.truncate) {
            let mut related = self.local.subtree(&target.local).into_iter().chain(self.local.lineage(&target.local));
            let victim = related.find(|local| self.is_shared(local) || filled.contains(&local.oid));
            self.findings.extend(victim.map(|victim| self.truncate_finding(target, &victim)));
        }
    }

    fn truncate_finding(&self, target: &Target, victim: &Table) -> Finding {
        let rows = match self.is_shared(victim) {
            true => format!("rows that another subscription writes to {}", victim.name),
            false => format!("the rows of {}, which only this server has", victim.name),
        };
        let consequence = format!("A TRUNCATE of {} on the publisher will also remove {rows}.", target.table.name);
        let lineage: Vec<_> = self.forest.lineage(target.table).collect();
        let truncates = |it: &&Publication| it.actions.truncate && resolve::route(&lineage, [*it]).is_some();
        let fix = self.forest.publications.iter().filter(truncates).map(|publication| {
            let rest = publication.actions.iter().filter(|&it| it != Action::Truncate);
            Statement::PublishOnly(publication.name.clone(), rest.collect())
        });
        FindingKind::TruncateReachesLocalRows.warning(&target.local.name, consequence).fix_on(Side::Publisher, fix)
    }
}
