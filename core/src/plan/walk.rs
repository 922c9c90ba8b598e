//! Pairs the publisher's tables with the subscriber's, from the roots down.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use itertools::Itertools;

use super::level::Site;
use super::planner::{Need, Planner};
use super::{
    Action, FindingKind, Function, Level, Mapping, Overlay, Place, Plan, Request, Statement, Task, Timing, met, report,
};
use crate::model::{Bound, Kind, Oid, Table};

pub fn plan(request: Request, local: Overlay) -> Plan {
    let (forest, as_met);
    let request = match request.timing {
        Timing::Catalog { at_stall, .. } if request.is_at_message && !at_stall.is_empty() => {
            (forest, as_met) = met::describe(&request, &local, at_stall);
            Request { publisher: &forest, ..request }
        }
        _ => {
            as_met = Default::default();
            request
        }
    };
    let mut planner = Planner { request, local, plan: Plan::default(), as_met, unsettled: HashSet::new() };
    planner.follow_types();
    planner.walk();
    planner.unstick();
    planner.make_additions();
    let mut plan = planner.plan;
    // What cannot be carried yet may only lack a type or a sequence that this pass makes.
    plan.findings.retain(|it| !plan.again || request.previews || it.kind != FindingKind::NotCarried);
    plan
}

/// The tables in scope, and the ways to them from their roots.
struct Paths<'a> {
    scope: HashSet<Oid>,
    below: HashMap<Option<Oid>, Vec<&'a Table>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Known,
    NewLevel,
    NewTree,
}

impl<'a> Planner<'a> {
    fn follow_types(&mut self) {
        let (forest, scope) = (self.request.publisher, self.request.scope);
        if !self.request.previews {
            scope.iter().filter_map(|&oid| forest.user_type(oid)).for_each(|it| self.follow_type(it));
        }
    }

    fn make_additions(&mut self) {
        let (forest, scope, map) = (self.request.publisher, self.request.scope, self.local.server.table_map());
        if self.makes_additions() {
            let types = scope.iter().filter_map(|&oid| forest.user_type(oid));
            types.filter(|it| map.shared(it.oid).is_none()).for_each(|it| self.offer_type(it));
            scope.iter().filter_map(|&oid| forest.sequence(oid)).for_each(|it| self.follow_sequence(it));
            for table in scope.iter().filter_map(|&oid| forest.table(oid)).filter(|it| it.definition.is_some()) {
                self.local.server.allow_cancel();
                self.make_what_is_due(table);
            }
        }
        // What used a dropped type goes first, and a type is younger than its parts.
        if self.request.is_whole && !self.request.previews && !self.plan.tasks.iter().any(Task::changes_tables) {
            let is_gone = |&&oid: &&Oid| {
                forest.table(oid).is_none() && forest.user_type(oid).is_none() && forest.sequence(oid).is_none()
            };
            let gone = scope.iter().filter(is_gone).sorted().rev().filter_map(|&oid| map.shared(oid));
            gone.filter(|it| !it.dropped).for_each(|shared| self.follow_shared_drop(shared));
        }
    }

    fn walk(&mut self) {
        let tops = self
            .request
            .scope
            .iter()
            .filter_map(|&oid| self.request.publisher.table(oid))
            .filter(|it| it.parent.is_none());
        if !self.in_stream() {
            self.local.server.load(&tops.filter_map(|table| self.local.named(&table.name)).collect_vec());
        } else {
            // An event has few tables, and one read of them all costs little more than a read of one.
            let mapped = self.request.scope.iter().filter_map(|&oid| self.local.mapping(oid)?.local);
            let named = self.request.publisher.tables.iter().filter_map(|table| self.local.named(&table.name));
            self.local.server.load(&mapped.chain(named).unique().collect_vec());
        }
        let paths = self.paths();
        let roots = paths.below.get(&None).map(Vec::as_slice).unwrap_or_default();
        let was_partition = |planner: &Self, root: &Table| planner.mapping(root).is_some_and(|it| it.parent.is_some());
        let (leaving, settled): (Vec<&Table>, Vec<&Table>) = roots.iter().partition(|root| was_partition(self, root));

        // Added tables go first: they take their rows out of a DEFAULT that may be about to leave.
        for root in settled {
            self.visit_root(root, &paths);
        }
        for &oid in self.request.scope {
            if let Some(mapping) = self.local.mapping(oid) {
                self.follow_removal(mapping);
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
        let tables = self.request.scope.iter().filter_map(|&oid| forest.table(oid));
        let tables = tables.filter(|table| forest.route(table).is_some() || self.mapping(table).is_some());
        let on_path = tables.flat_map(|table| forest.lineage(table)).unique_by(|table| table.oid);
        let below = on_path.into_group_map_by(|table| table.parent);
        Paths { scope: self.request.scope.iter().copied().collect(), below }
    }

    fn visit_root(&mut self, root: &'a Table, paths: &Paths<'a>) {
        let mapping = self.mapping(root);
        let first_sight = mapping.is_none();
        let local = self.counterpart(root, mapping.as_ref());
        if paths.scope.contains(&root.oid) && self.should_create(root, mapping.as_ref(), local.as_ref()) {
            return self.create_root(root);
        }
        if first_sight && !self.may_take_up(root, local.as_ref()) {
            return self.report_unfollowed(root, local.as_deref());
        }
        let local = local.map(|local| local.oid);
        let mapping = match mapping.filter(|mapping| mapping.local == local) {
            Some(mapping) if !paths.scope.contains(&root.oid) => mapping,
            Some(mapping) => self.maintain(root, mapping, false),
            None => {
                self.maintain(root, Mapping::new(root, local, Place::Mirrored, self.is_published(root)), first_sight)
            }
        };
        if self.plan.again && self.unsettled.contains(&root.oid) && !self.request.previews {
            return;
        }
        self.descend(root, &mapping, if first_sight { Sight::NewTree } else { Sight::Known }, paths);
    }

    /// The mapped table, unless another has since taken the name that apply goes by.
    fn counterpart(&self, table: &Table, mapping: Option<&Mapping>) -> Option<Rc<Table>> {
        let mapped = mapping.and_then(|mapping| self.local.table_of(mapping));
        let renamed = mapping.is_some_and(|mapping| mapping.name != table.name);
        match mapped {
            Some(mapped) if renamed || mapped.name == table.name || !self.is_target(table) => Some(mapped),
            _ => self.local.table_named(&table.name).or(mapped),
        }
    }

    /// A name on the publisher must not be enough to make us write into a table that holds rows or is another role's.
    fn may_take_up(&self, root: &Table, local: Option<&Rc<Table>>) -> bool {
        let is_free = |local: &Rc<Table>| {
            local.owner == self.local.server.owner_for(&root.owner) && !self.local.holds_rows(local)
        };
        if !root.is_partitioned() {
            let is_ours =
                |local: &Rc<Table>| self.local.is_registered(local) || !self.request.previews && is_free(local);
            return self.is_published(root) && local.is_some_and(is_ours);
        }
        let is_ours = |local: &Rc<Table>| self.local.receives(local) || root.partitions_like(local) && is_free(local);
        let is_listed =
            |table: &Table| self.local.table_named(&table.name).is_some_and(|it| self.local.is_registered(&it));
        self.request.asked
            || local.is_some_and(is_ours)
            || self.request.publisher.subtree(root).into_iter().any(is_listed)
    }

    fn report_unfollowed(&mut self, root: &Table, local: Option<&Table>) {
        // A tree can be described only because a table that was once followed has been attached to it.
        if !self.request.publisher.subtree(root).into_iter().any(|table| self.is_published(table)) {
            return;
        }
        let finding = match local {
            None => report::missing_table(&self.local, self.request.publisher, root),
            Some(local) if self.local.is_registered(local) => return self.report_columns(root, local),
            Some(_) => {
                let refresh = Statement::Refresh(self.request.subscription_name.to_owned());
                let fix = if root.is_partitioned() { self.call(Function::Sync) } else { refresh };
                let consequence = format!("The subscription does not know table {}, and skips its changes.", root.name);
                FindingKind::Unregistered.error(&root.name, consequence).fix([fix])
            }
        };
        self.report(finding);
    }

    fn descend(&mut self, table: &'a Table, mapping: &Mapping, sight: Sight, paths: &Paths<'a>) {
        if table.key.is_none() {
            return;
        }
        let on_path = paths.below.get(&Some(table.oid)).map(Vec::as_slice).unwrap_or_default();
        let first_sight = sight == Sight::NewTree;
        // Once mirrored, a level stays so: a later overlap is a finding, and stops no other leaf.
        let grows = self.grows(table, mapping.local);
        let judging = grows && !mapping.own_layout
            || sight != Sight::Known
            || mapping.own_layout && paths.scope.contains(&table.oid) && !self.in_stream();
        let compared = if judging { self.request.publisher.children(table.oid).collect() } else { on_path.to_vec() };
        let local = self.local.table_of(mapping).filter(|local| table.partitions_like(local));
        let level = match local.map(|local| Level::near(&self.local, local, &compared)).transpose() {
            Ok(level) => level,
            Err(error) => {
                let consequence = format!("A published bound of {} is no value of its key here: {error}.", table.name);
                return self.report(FindingKind::KeyMismatch.error(&table.name, consequence));
            }
        };
        let mut own_layout = mapping.own_layout;
        if let Some(level) = level.as_ref().filter(|_| judging) {
            own_layout = grows || level.has_own_bounds(&self.local, &self.published_children(table));
            self.local.remember(Mapping { own_layout, ..mapping.clone() });
            self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
        }
        let mut bounded = compared.iter().filter(|child| !child.is_default());
        let has_twins = level.as_ref().is_some_and(|level| bounded.any(|it| level.twin(&self.local, it).is_some()));
        let site = Site { level: level.as_ref(), mirrored: level.is_some() && !own_layout, has_twins, first_sight };
        for &child in on_path {
            self.local.server.allow_cancel();
            self.visit_partition(child, &site, paths);
        }
    }

    /// Whether all its rows are routed through a local root that makes its own leaves.
    fn grows(&self, table: &Table, local: Option<Oid>) -> bool {
        table.parent.is_none()
            && self.is_target(table)
            && local.is_some_and(|it| self.local.server.table_map().grows(it))
    }

    fn visit_partition(&mut self, table: &'a Table, site: &Site, paths: &Paths<'a>) {
        let previous = self.mapping(table);
        let in_place = previous.clone().filter(|it| it.is_current(table) && self.is_in_place(table, it, site));
        let sight = if previous.is_some() { Sight::Known } else { Sight::NewLevel };
        let mapping = match (in_place, site.level) {
            (Some(mapping), _) if !paths.scope.contains(&table.oid) => mapping,
            (Some(mapping), level) => {
                let mapping = self.maintain(table, mapping, false);
                self.report_gap(table, &mapping, site);
                level.map_or(mapping.clone(), |level| self.attach_staged(table, mapping, level))
            }
            (None, _) if previous.is_some() && self.request.publisher.route(table).is_none() => return,
            (None, _) if table.kind == Kind::Foreign => return self.report_unsent(table),
            (None, _) if site.mirrored => match self.place_added(table, previous.as_ref(), site) {
                Some(mapping) => mapping,
                None => return,
            },
            (None, _) => {
                let mapping = self.place_unmirrored(table, previous.as_ref(), site);
                self.report_gap(table, &mapping, site);
                mapping
            }
        };
        if let Some(level) = site.level.filter(|_| site.mirrored && self.is_target(table)) {
            self.report_outside_tree(table, &mapping, level);
        }
        // A table can be first seen in the event for its truncation.
        if sight == Sight::NewLevel && self.request.evidence.truncated.contains(&table.oid) {
            self.follow_truncation(table, &mut mapping.clone());
        }
        self.descend(table, &mapping, if site.first_sight { Sight::NewTree } else { sight }, paths);
    }

    fn is_in_place(&self, table: &Table, mapping: &Mapping, site: &Site) -> bool {
        let local = self.local.table_of(mapping);
        match mapping.place {
            Place::Mirrored => {
                let twin = site.level.and_then(|level| level.twin(&self.local, table));
                twin.is_some_and(|twin| Some(twin.oid) == mapping.local)
            }
            // It has not had the changes of its tree's columns.
            Place::Staged => local.is_some_and(|local| {
                local.parent.is_none() && site.level.is_none_or(|it| self.can_fit(&local, &it.parent))
            }),
            Place::NotMirrored => {
                local.is_some() || !site.mirrored && mapping.local.is_none() && !self.is_target(table)
            }
            Place::Detached | Place::Kept => false,
        }
    }

    /// In a layout of the subscriber's own, rows that are routed from above must find a place.
    fn report_gap(&mut self, table: &Table, mapping: &Mapping, site: &Site) {
        let Some(level) =
            site.level.filter(|_| mapping.place == Place::NotMirrored && self.request.publisher.is_routed(table))
        else {
            return;
        };
        let parent = &level.parent;
        if self.grows(self.request.publisher.root(table), Some(parent.oid)) {
            return;
        }
        let is_twin = level.twin(&self.local, table).is_some();
        let namesake = level.overlapping(&self.local, table).into_iter().find(|other| other.name == table.name);
        if let Some(namesake) = namesake.filter(|_| site.has_twins && !is_twin) {
            self.report(self.bound_mismatch(table, &namesake, level));
        } else if !level.covers(table) {
            let fix =
                parent.takes_default().then(|| report::add_partition(&self.local, parent, "_default", Bound::Default));
            let finding = report::gap(table, parent).sides(report::bound_text(table), "a gap");
            self.report(finding.fix(fix.into_iter().flatten()));
        }
    }
}
