//! The state of one run of the planner, and the rule for when a task may run.

use std::collections::{BTreeMap, HashSet};

use super::clause::{Carried, Writer};
use super::followed::{FollowedObjects, Shared};
use super::met::AsMet;
use super::report::rename_aside;
use super::{
    Action, Alteration, Finding, FindingKind, Function, Level, Mapping, Overlay, Place, Plan, Request, Severity,
    Statement, Step, Timing, bound_text, report,
};
use crate::model::{Column, Name, Oid, Relation, Table};
use crate::sql::identifier;

/// The error is what keeps a table from being followed.
pub type Obstructed<T> = Result<T, Box<Finding>>;

/// How far apply must have come for a task to be safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Apply is known to be waiting for it.
    Stuck,
    Nothing,
    /// Apply has passed the read of the catalogs, or is stuck on this table.
    Reached,
    /// Apply has passed the read of the catalogs.
    Passed,
    /// The first copy must end before anything can be said.
    Copied,
}

pub struct Planner<'a> {
    pub request: Request<'a>,
    pub local: Overlay<'a>,
    pub plan: Plan,
    pub as_met: BTreeMap<Oid, AsMet>,
    /// The publisher's tables, types and sequences whose local ones are about to change. What depends on them waits.
    pub unsettled: HashSet<Oid>,
}

impl<'a> Planner<'a> {
    pub fn allows(&self, need: Need, table: Oid) -> bool {
        let Timing::Catalog { early, passed, at_stall, .. } = self.request.timing else { return need < Need::Copied };
        let forest = self.request.publisher;
        let is_reached = || {
            let met = at_stall.iter().filter_map(|met| forest.table(met.oid));
            met.flat_map(|met| forest.lineage(met)).any(|above| above.oid == table)
        };
        match need {
            Need::Stuck => true,
            Need::Nothing if *early => true,
            Need::Nothing | Need::Reached => passed.contains(&table) || is_reached(),
            Need::Passed => passed.contains(&table),
            Need::Copied => false,
        }
    }

    /// For a change that queued rows may not fit.
    pub fn need_for_shape(&self, root: &Table) -> Need {
        // Apply may refuse a value in another table that has this one as its type.
        let is_refused = self.request.evidence.refusal.is_some()
            && self.request.publisher.types.iter().any(|it| it.name == root.name);
        if is_refused || self.as_met.contains_key(&root.oid) { Need::Stuck } else { Need::Passed }
    }

    /// After a task whose result only the next pass can read.
    pub fn note_unsettled(&mut self, oid: Oid, need: Need) {
        self.unsettled.insert(oid);
        self.plan.again |= self.allows(need, oid);
    }

    /// What a local type or sequence stands for, unless this pass is changing it.
    pub fn settled_shared(&self, local: Oid) -> Option<Shared> {
        self.local.server.table_map().shared_of_local(local).filter(|it| !self.unsettled.contains(&it.identity().0))
    }

    /// Whether this pass makes what rows do not need. Apply never does.
    pub fn makes_additions(&self) -> bool {
        self.request.ddl.is_all() && self.request.is_whole && !self.request.previews
    }

    /// The steps that `plan` adds, which are not yet part of the task.
    pub fn steps_of(&mut self, plan: impl FnOnce(&mut Self)) -> Vec<Step> {
        let earlier = self.local.replace_steps(Vec::new());
        plan(self);
        self.local.replace_steps(earlier)
    }

    /// Its steps are left out if they fail.
    pub fn if_possible(&mut self, plan: impl FnOnce(&mut Self)) {
        let steps = self.steps_of(plan);
        if !steps.is_empty() {
            self.local.push(Step::FirstOf(vec![steps, Vec::new()]));
        }
    }

    pub fn writer<'w>(&self, owner: &'w str, columns: &'w [Column]) -> Writer<'w>
    where
        'a: 'w,
    {
        Writer { server: Some(self.local.server), types: &self.request.publisher.types, owner, columns }
    }

    /// For a task whose statements may name a user's type.
    pub fn mention_types(&mut self) {
        self.request.publisher.types.iter().for_each(|it| self.local.mention(&it.name));
    }

    pub fn check_schema(&self, name: &Name) -> Carried<()> {
        match self.local.server.is_reserved(&name.schema) {
            true => Err(format!(
                "its place in schema {}, which belongs to PostgreSQL or an extension",
                identifier(&name.schema)
            )),
            false => Ok(()),
        }
    }

    /// Whether its columns, indexes and constraints are followed. A root counts if any of its partitions is published.
    pub fn is_followed(&self, table: &Table, mapping: &Mapping) -> bool {
        mapping.published
            || table.is_partitioned() && table.parent.is_none() && self.request.publisher.route_within(table).is_some()
    }

    /// What the stream had met when apply got stuck.
    pub fn at_stall(&self) -> &'a [Relation] {
        self.request.timing.at_stall()
    }

    /// Whether apply is stuck, and has met the table under its present name.
    pub fn has_met(&self, table: &Table) -> bool {
        self.at_stall().iter().any(|met| met.oid == table.oid && met.name == table.name)
    }

    /// Turns the steps so far into a task. Returns whether it can run now; if not, later
    /// planning does not count on it.
    pub fn finish(&mut self, table: Oid, action: Action, relation: &Name, need: Need) -> bool {
        let ready = self.allows(need, table);
        self.plan.tasks.extend(self.local.finish(table, action, relation, !ready));
        ready
    }

    pub fn in_stream(&self) -> bool {
        matches!(self.request.timing, Timing::Stream)
    }

    pub fn is_published(&self, table: &Table) -> bool {
        self.request.publisher.route(table).is_some() && (table.is_partitioned() || table.logs_rows())
    }

    /// Whether changes arrive under this table's own name.
    pub fn is_target(&self, table: &Table) -> bool {
        self.request.publisher.is_target(table)
    }

    /// Whether apply passes over its changes, because the local table of its name is not registered.
    pub fn is_skipped(&self, table: &Table) -> bool {
        self.is_target(table) && self.local.table_named(&table.name).is_some_and(|it| !self.local.is_registered(&it))
    }

    pub fn call(&self, call: Function) -> Statement {
        call.on(self.request.subscription_name)
    }

    /// The mapping of a dropped table does not describe a new one that has its OID.
    pub fn mapping(&self, table: &Table) -> Option<Mapping> {
        self.local.mapping(table.oid).filter(|mapping| !mapping.dropped)
    }

    pub fn new_mapping(&self, table: &Table, local: Option<&Table>, place: Place) -> Mapping {
        let Request { timing, evidence, native_copy, two_way, .. } = self.request;
        let from_catalogs = matches!(timing, Timing::Catalog { .. }) && !native_copy && !two_way;
        let unchecked = from_catalogs && place != Place::NotMirrored && evidence.complete.contains(&table.oid);
        Mapping { unchecked, ..Mapping::new(table, local.map(|local| local.oid), place, self.is_published(table)) }
    }

    /// For a table that the task makes.
    pub fn made_mapping(&self, table: &Table, place: Place) -> Mapping {
        Mapping { made: true, objects: Some(FollowedObjects::none()), ..self.new_mapping(table, None, place) }
    }

    /// Ends a task that also changes the mapping.
    pub fn advance(&mut self, mapping: &mut Mapping, change: impl FnOnce(&mut Mapping), action: Action, need: Need) {
        let mut changed = mapping.clone();
        change(&mut changed);
        self.local.remember(changed.clone());
        let relation = self.local.table_of(&changed).map_or_else(|| changed.name.clone(), |local| local.name.clone());
        if self.finish(mapping.remote_oid, action, &relation, need) {
            *mapping = changed;
        }
    }

    pub fn report(&mut self, finding: Finding) {
        self.plan.findings.push(finding);
    }

    /// Reports a published leaf whose rows do not pass through the write-ahead log.
    pub fn report_unsent(&mut self, table: &Table) {
        if table.parent.is_some()
            && !table.is_partitioned()
            && !table.logs_rows()
            && self.request.publisher.route(table).is_some()
        {
            self.report(report::unsent_leaf(table));
        }
    }

    /// `other` is the local partition that is in the way.
    pub fn bound_mismatch(&self, table: &Table, other: &Table, level: &Level) -> Finding {
        let (name, is_namesake) = (&other.name, other.name == table.name);
        let harmless =
            if self.is_target(table) { is_namesake && level.holds(other, table) } else { level.covers(table) };
        let (severity, effect) = match harmless {
            true => (Severity::Warning, "its rows go to a partition with another bound"),
            false => (Severity::Error, "its rows can stop apply"),
        };
        let consequence =
            format!("The bound of published partition {} conflicts with that of {name} here, so {effect}.", table.name);
        let parent = self.local.parent(other).unwrap_or(level.parent.clone());
        let fix = [Alteration::Detach(name.clone()).on(&parent.name)].into_iter();
        let finding = FindingKind::BoundMismatch.finding(severity, name, consequence);
        finding
            .sides(bound_text(table), bound_text(other))
            .fix(fix.chain(is_namesake.then(|| rename_aside(&self.local, name))))
    }

    pub fn published_children(&self, parent: &Table) -> Vec<&'a Table> {
        let forest = self.request.publisher;
        forest.children(parent.oid).filter(|child| forest.route(child).is_some()).collect()
    }
}
