//! Pairs the publisher's tables with the subscriber's, from the roots down.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::level::Level;
use super::{Action, Need, Planner, Request, Timing};
use crate::follow::{Place, Record};
use crate::model::{Kind, Oid, Strategy, Table};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::{identifier, literal};

/// The tables in scope, and the ways to them from their roots.
struct Paths<'a> {
    scope: HashSet<Oid>,
    below: HashMap<Option<Oid>, Vec<&'a Table>>,
}

/// Where a published partition would stand on the subscriber.
pub(super) struct Site<'s> {
    /// `None` where the subscriber is flat or has another key.
    pub level: Option<&'s Level>,
    /// Whether the subscriber takes over the publisher's partitions here.
    pub mirrored: bool,
    /// Whether some partition here has a twin.
    pub has_twins: bool,
    /// The tree was never followed before, so what is there and registered is taken as right.
    pub first_sight: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Known,
    NewLevel,
    NewTree,
}

pub(super) enum Pairing {
    /// The local table that stands for it, if any. Its partitions are still to be paired.
    With(Option<Rc<Table>>),
    /// Nothing more can be planned below it now.
    Closed,
}

impl<'a> Planner<'a> {
    pub(super) fn walk(&mut self) {
        let paths = self.paths();
        let roots = paths.below.get(&None).map(Vec::as_slice).unwrap_or_default();
        let was_partition =
            |planner: &Self, root: &Table| planner.record(root).is_some_and(|record| record.parent.is_some());
        let (leaving, settled): (Vec<&Table>, Vec<&Table>) = roots.iter().partition(|root| was_partition(self, root));

        // Arrivals go first: they take their rows out of a DEFAULT that may be about to leave.
        for root in settled {
            self.visit_root(root, &paths);
        }
        for &oid in self.request.scope {
            if let Some(record) = self.local.record(oid) {
                self.depart(record);
            }
        }
        for root in leaving {
            if !was_partition(self, root) {
                self.visit_root(root, &paths);
            }
        }
    }

    fn paths(&self) -> Paths<'a> {
        let forest = self.request.publisher;
        let mut below: HashMap<_, Vec<_>> = HashMap::new();
        let mut on_path = HashSet::new();
        let tables = self.request.scope.iter().filter_map(|&oid| forest.table(oid));
        for table in tables.filter(|table| forest.route(table).is_some() || self.record(table).is_some()) {
            for step in forest.lineage(table).take_while(|step| on_path.insert(step.oid)) {
                below.entry(step.parent).or_default().push(step);
            }
        }
        Paths { scope: self.request.scope.iter().copied().collect(), below }
    }

    /// The record of a dropped table does not describe a new one that has its OID.
    pub(super) fn record(&self, table: &Table) -> Option<Record> {
        self.local.record(table.oid).filter(|record| !record.dropped)
    }

    fn visit_root(&mut self, root: &'a Table, paths: &Paths<'a>) {
        let record = self.record(root);
        let first_sight = record.is_none();
        let local = self.counterpart(root, record.as_ref());
        if first_sight && !(root.is_partitioned() && self.may_take_up(root, local.as_ref())) {
            return self.report_unfollowed(root, local.as_deref());
        }
        let record = record.filter(|record| record.local == local.as_ref().map(|local| local.oid));
        let record = match record {
            Some(record) if !paths.scope.contains(&root.oid) => {
                return self.descend(root, &record, Sight::Known, paths);
            }
            Some(record) => record,
            None => Record::new(root, local.as_ref().map(|local| local.oid), Place::Mirrored, self.is_published(root)),
        };
        let record = self.maintain(root, record, first_sight);
        self.descend(root, &record, if first_sight { Sight::NewTree } else { Sight::Known }, paths);
    }

    /// The recorded table, unless another has since taken the name that apply goes by.
    pub(super) fn counterpart(&self, table: &Table, record: Option<&Record>) -> Option<Rc<Table>> {
        let recorded = record.and_then(|record| self.local.table_of(record));
        let renamed = record.is_some_and(|record| record.name != table.name);
        match recorded {
            Some(recorded) if renamed || recorded.name == table.name || !self.is_target(table) => Some(recorded),
            _ => self.local.table_named(&table.name).or(recorded),
        }
    }

    /// A name on the publisher must not be enough to make us write into a table that holds rows.
    fn may_take_up(&self, root: &Table, local: Option<&Rc<Table>>) -> bool {
        let registered = |table: &Rc<Table>| self.is_registered(table);
        let published = || self.request.publisher.subtree(root).into_iter();
        self.request.asked
            || local.is_some_and(|local| {
                self.local.subtree(local).iter().any(registered)
                    || local.key == root.key && !self.local.server.holds_rows(local)
            })
            || published().filter_map(|table| self.local.table_named(&table.name)).any(|table| registered(&table))
    }

    fn report_unfollowed(&mut self, root: &Table, local: Option<&Table>) {
        if !root.is_partitioned() && !self.is_target(root) {
            return;
        }
        let finding = match local {
            None => self.missing_table(root),
            Some(local) if self.is_registered(local) => return self.report_missing_columns(root, local),
            Some(_) => {
                let refresh =
                    format!("ALTER SUBSCRIPTION {} REFRESH PUBLICATION", identifier(self.request.subscription_name));
                let consequence = format!("The subscription does not know table {}, and skips its changes.", root.name);
                Finding::new(Severity::Error, "unregistered", &root.name, consequence)
                    .fix(Side::Subscriber, if root.is_partitioned() { self.fix_by("sync", "") } else { refresh })
            }
        };
        self.plan.findings.push(finding);
    }

    fn descend(&mut self, table: &'a Table, record: &Record, sight: Sight, paths: &Paths<'a>) {
        let Some(key) = &table.key else { return };
        let on_path = paths.below.get(&Some(table.oid)).map(Vec::as_slice).unwrap_or_default();
        let first_sight = sight == Sight::NewTree;
        // Once mirrored, a level stays so: a later overlap is a finding, and stops no other leaf.
        let judging =
            sight != Sight::Known || record.own_layout && paths.scope.contains(&table.oid) && !self.in_stream();
        let compared = if judging { self.request.publisher.children(table.oid).collect() } else { on_path.to_vec() };
        let local = self.local.table_of(record).filter(|local| local.key.as_ref() == Some(key));
        let level = match local.map(|local| Level::new(&self.local, local, key, &compared)).transpose() {
            Ok(level) => level,
            Err(error) => {
                let consequence = format!("A published bound of {} is no value of its key here: {error}.", table.name);
                return self.plan.findings.push(Finding::new(
                    Severity::Error,
                    "key_mismatch",
                    &table.name,
                    consequence,
                ));
            }
        };
        let mut own_layout = record.own_layout;
        if let Some(level) = level.as_ref().filter(|_| judging) {
            own_layout = level.has_own_bounds(&self.local, &self.published_children(table));
            self.local.remember(Record { own_layout, ..record.clone() });
            self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
        }
        let has_twin = |level: &Level| {
            compared.iter().any(|child| !child.is_default() && level.twin(&self.local, child).is_some())
        };
        let has_twins = level.as_ref().is_some_and(has_twin);
        let site = Site { level: level.as_ref(), mirrored: level.is_some() && !own_layout, has_twins, first_sight };
        for &child in on_path {
            self.local.server.allow_cancel();
            self.visit_partition(child, &site, paths);
        }
    }

    fn visit_partition(&mut self, table: &'a Table, site: &Site, paths: &Paths<'a>) {
        let previous = self.record(table);
        let in_place =
            previous.clone().filter(|record| record.is_current(table) && self.is_in_place(table, record, site));
        let sight = if previous.is_some() { Sight::Known } else { Sight::NewLevel };
        let record = match (in_place, site.level) {
            (Some(record), _) if !paths.scope.contains(&table.oid) => record,
            (Some(record), level) => {
                let record = self.maintain(table, record, false);
                self.report_gap(table, &record, site);
                level.map_or(record.clone(), |level| self.attach_staged(table, record, level))
            }
            (None, _) if previous.is_some() && self.request.publisher.route(table).is_none() => return,
            (None, _) if table.kind == Kind::Foreign => return self.report_unsent(table),
            (None, Some(level)) if site.mirrored => match self.arrive(table, previous, level, site.first_sight) {
                Pairing::With(local) => {
                    self.record(table).unwrap_or_else(|| self.new_record(table, local.as_deref(), Place::Mirrored))
                }
                Pairing::Closed => return,
            },
            (None, _) => {
                let record = self.arrive_elsewhere(table, previous.as_ref(), site);
                self.report_gap(table, &record, site);
                record
            }
        };
        // A table can be first seen in the event for its truncation.
        if sight == Sight::NewLevel && self.request.evidence.truncated.contains(&table.oid) {
            self.follow_truncation(table, &mut record.clone());
        }
        self.descend(table, &record, if site.first_sight { Sight::NewTree } else { sight }, paths);
    }

    fn is_in_place(&self, table: &Table, record: &Record, site: &Site) -> bool {
        let local = self.local.table_of(record);
        match record.place {
            Place::Mirrored => {
                let twin = site.level.and_then(|level| level.twin(&self.local, table));
                twin.is_some_and(|twin| Some(twin.oid) == record.local)
            }
            Place::Staged => local.is_some_and(|local| local.parent.is_none()),
            Place::Elsewhere => local.is_some() || !site.mirrored && record.local.is_none() && !self.is_target(table),
            Place::Detached | Place::Kept => false,
        }
    }

    pub(super) fn new_record(&self, table: &Table, local: Option<&Table>, place: Place) -> Record {
        let Request { timing, evidence, native_copy, two_way, .. } = self.request;
        let from_catalogs = matches!(timing, Timing::Catalog { .. }) && !native_copy && !two_way;
        let unchecked = from_catalogs && place != Place::Elsewhere && evidence.complete.contains(&table.oid);
        Record { unchecked, ..Record::new(table, local.map(|local| local.oid), place, self.is_published(table)) }
    }

    /// In a layout of the subscriber's own, rows that are routed from above must find a place.
    fn report_gap(&mut self, table: &Table, record: &Record, site: &Site) {
        let routed = self.request.publisher.route(table).is_some_and(|route| route.target != table.oid);
        let Some(level) = site.level.filter(|_| routed && record.place == Place::Elsewhere) else { return };
        let parent = &level.parent;
        let is_twin = level.twin(&self.local, table).is_some();
        let namesake = level.overlapping(&self.local, table).into_iter().find(|other| other.name == table.name);
        if let Some(namesake) = namesake.filter(|_| site.has_twins && !is_twin) {
            let finding = self.bound_mismatch(table, &namesake, level);
            self.plan.findings.push(finding);
        } else if !level.covers(table) {
            let default = self.local.free_name(&parent.name, "_default");
            let takes_default = parent.key.as_ref().is_some_and(|key| key.strategy != Strategy::Hash);
            let fix = format!(
                "CREATE TABLE IF NOT EXISTS {default} PARTITION OF {} DEFAULT;\nALTER TABLE {default} OWNER TO {}",
                parent.name,
                identifier(&parent.owner),
            );
            let consequence =
                format!("Some rows of {} fit no partition of {} here, and will stop apply.", table.name, parent.name);
            let finding = Finding::new(Severity::Error, "different_layout", &parent.name, consequence)
                .sides(bound_of(table), "a gap")
                .fix(Side::Subscriber, takes_default.then_some(fix));
            self.plan.findings.push(finding);
        }
    }

    pub(super) fn report_unsent(&mut self, table: &Table) {
        if table.is_partitioned() || table.logs_rows() || self.request.publisher.route(table).is_none() {
            return;
        }
        let kind = if table.unlogged { "unlogged" } else { "foreign" };
        let consequence =
            format!("Partition {} is {kind} on the publisher, so its changes are never sent.", table.name);
        let fix = table.unlogged.then(|| format!("ALTER TABLE {} SET LOGGED", table.name));
        let finding =
            Finding::new(Severity::Warning, "unsupported_leaf", &table.name, consequence).fix(Side::Publisher, fix);
        self.plan.findings.push(finding);
    }

    pub(super) fn resync_fix(&self, local: &Table) -> String {
        self.fix_by("resync", &format!(", {}, delete_extra => true", literal(&local.name.to_string())))
    }
}

pub(super) fn bound_of(table: &Table) -> String {
    table.bound.as_ref().map_or_else(|| "not a partition".to_owned(), ToString::to_string)
}
