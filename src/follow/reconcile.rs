//! One reconciliation with a publisher's catalogs: read, plan, and run what apply has come far enough for.

use partrep_core::checks::diff::with_fixes_of_diff;
use partrep_core::follow::{
    Barrier, Hints, NewPartitions, Position, Reconciled, Source, Stall, TaskResult, failed_definitions,
};
use partrep_core::model::{Forest, Name, Oid, Table};
use partrep_core::plan::{self, Ddl, Evidence, Mapping, OnRemove, Overlay, Plan, Request, Shared, TableMap};

use super::executor::Executor;
use super::steps::{self, DDL_LOCK_TIMEOUT};
use crate::catalog::{LocalTables, Publisher, Subscription, apply_monitor, definitions, trees};
use crate::checks::diff;
use crate::pg::{OrRaise, Purpose, apply, lock, process, relation, xact};
use crate::state::{Following, Gap, Mappings, StandIn, Watched, copying, doubts, history, store, table_map};

#[derive(Clone, Copy)]
pub struct Reconciler<'a> {
    pub subscription: &'a Subscription,
    pub publisher: &'a Publisher,
    pub on_remove: OnRemove,
    pub ddl: Ddl,
    /// On the stream, a step is left to its event until apply has gone by without it.
    pub source: Source,
    pub is_followed: bool,
    /// A user called, and not the worker.
    pub asked: bool,
}

impl<'a> Reconciler<'a> {
    /// For a user's call.
    pub fn new(subscription: &'a Subscription, publisher: &'a Publisher, following: Option<&Following>) -> Self {
        let (on_remove, source) = following.map_or((OnRemove::Keep, Source::Catalog), |it| (it.on_remove, it.source));
        let ddl = following.map(|it| it.ddl).unwrap_or_default();
        Self { subscription, publisher, on_remove, ddl, source, is_followed: following.is_some(), asked: true }
    }

    pub fn position(&self) -> Position {
        apply_monitor::position(self.publisher, self.subscription)
    }

    /// Plans, and changes nothing.
    pub fn look(&self, hints: &mut Hints) -> Reconciled {
        self.run(hints, false)
    }

    pub fn lock(&self) {
        lock::exclusive(Purpose::Trees, self.subscription.oid);
    }

    /// The lock comes before the read, so that no event that is applied can be newer than the read.
    pub fn act(&self, hints: &mut Hints) -> Reconciled {
        self.lock();
        let result = self.run(hints, true);
        if let Some(doubts) = result.doubts_new_leaves(std::mem::take(&mut hints.was_away)) {
            table_map::set_new_leaves_in_doubt(self.subscription.oid, doubts);
        }
        history::trim();
        result
    }

    /// A user gets one reconciliation, so this first finds out how far apply can come. With
    /// `is_stuck`, it does so even if no step depends on it.
    pub fn prepare(&self, is_stuck: bool) -> Hints {
        let mut hints = Hints::default();
        let is_urgent = |TaskResult { task, .. }: &TaskResult| task.waiting || task.changes_tables();
        if !self.look(&mut hints).tasks.iter().any(is_urgent) && !is_stuck {
            return hints;
        }
        let mut read = Barrier::new(&self.position());
        let met = apply_monitor::wait(apply_monitor::CATCH_UP_WAIT, || {
            let now = self.position();
            let is_idle = now.apply.pid.is_none() && !now.apply.is_down() && !is_stuck;
            if read.is_passed(&now) || is_idle {
                return Some(Vec::new());
            }
            // This fails if apply has just taken the slot again.
            let peek = || self.publisher.tables_at_stall(self.subscription, now.applied());
            now.apply.pid.is_none().then(|| xact::subtransaction(peek).ok())?
        });
        // If apply has passed and a leaf is missing all the same, its rows went into a table that may be gone.
        let met = met.unwrap_or_default();
        // Only a person can say that a leaf which the publisher no longer has is what apply fails on.
        let duplicate_in = met.last().filter(|_| is_stuck).map(|met| met.name.clone());
        Hints { stall: Stall { duplicate_in, ..Stall::at(met) }, was_away: read.passed && !self.is_followed, ..hints }
    }

    fn run(&self, hints: &mut Hints, acting: bool) -> Reconciled {
        let &Self { subscription, publisher, on_remove, .. } = self;
        let Subscription { oid, name, publications, .. } = subscription;
        let activity = process::catalog_activity();
        let (capture, identity) = (trees::capture(publisher), publisher.identity());
        if acting {
            table_map::adopt_publisher(*oid, name, &identity);
        }
        let mappings = table_map::mappings_of_publisher(*oid, &identity);
        let mapped: Vec<Oid> = mappings.iter().map(|mapping| mapping.remote_oid).collect();
        // A gap that is noted after this shows in the next read.
        let (gaps, watched) = (store::all::<Gap>(*oid), Watched::of(*oid));
        let shared = store::all::<Shared>(*oid).into_iter().filter(|it| !it.dropped && !mappings.is_empty());
        let shared = Vec::from_iter(shared.map(|it| it.identity().0));
        let (all_mappings, mappings) = (mappings.clone(), Mappings::of(mappings, *oid, on_remove));
        let mut description = trees::describe(publisher, publications, &mapped);
        let is_wanted = |table: &Table| match mappings.live_mapping(table.oid) {
            Some(mapping) => mapping.needs_definition(table, self.ddl.is_all()),
            None => table.version != Some(0),
        };
        let also = [&shared[..], &definitions::types_of_schemas(publisher, &description)].concat();
        definitions::add_all(publisher, &mut description, &also, is_wanted);
        let forest = Forest::new(description).or_raise();
        let position = self.position();
        let timing = hints.timing(self.source, &forest, &position);
        let met = Vec::from_iter(timing.at_stall().iter().map(|it| it.oid));
        let scope = Request::whole_scope(&forest, mapped.into_iter().chain(shared).chain(met));
        let evidence = Evidence {
            truncated: gaps.iter().flat_map(|gap| &gap.truncated).copied().collect(),
            nothing_skipped: gaps.is_empty() && watched.is_some(),
            filling: copying::filling_roots(*oid, &forest),
            refusal: hints.stall.refusal.clone(),
            may_break_constraint: hints.stall.may_break_constraint,
            null_in: hints.stall.null_in.clone(),
            ..self.evidence(&forest, &all_mappings, hints.was_away || !gaps.is_empty())
        };
        let (asked, native_copy, two_way) =
            (self.asked, !self.is_followed && !subscription.two_phase, subscription.two_way);
        let request = Request::new(&forest, &scope, &timing, &evidence);
        // Where we run inside apply, that follows a message itself.
        // A duplicate key undoes that with its transaction, and only a fill of the table as it is now can help.
        let is_at_message = !self.is_followed || !apply::is_preloaded() || hints.stall.duplicate_in.is_some();
        let request =
            Request { subscription_name: name, asked, native_copy, two_way, ddl: self.ddl, is_at_message, ..request };
        let request = Request { builds_at_once: !self.is_followed, is_whole: true, ..request };
        let executor = Executor { subscription, on_remove, request, source: Source::Catalog };
        let mut plan = executor.plan(&mappings);
        let first_tasks = Vec::from_iter(plan.tasks.iter().map(|task| task.table));
        let (mut tasks, Plan { mut findings, is_incomplete, .. }) = match acting {
            true => executor.run_passes(plan),
            false => (plan.tasks.drain(..).map(TaskResult::not_run).collect(), plan),
        };
        hints.waitlist.replace(tasks.iter().map(|it| it.task.table).chain(first_tasks), &forest, &position);
        findings.extend(failed_definitions(&mut tasks, name));
        if acting {
            let made = store::all::<StandIn>(*oid).into_iter().filter(|stand_in| stand_in.needed_until.is_none());
            made.for_each(|stand_in| StandIn::store(*oid, stand_in.table, Some(position.log.flushed)));
        }
        let is_accepted = |name: &Name| relation::named(name).is_some_and(|table| doubts::is_accepted(*oid, table));
        findings.retain(|it| !it.can_be_accepted() || !it.relation.as_ref().is_some_and(is_accepted));
        let is_torn = !acting && !self.asked && activity != process::catalog_activity();
        if !findings.is_empty() && !is_torn {
            with_fixes_of_diff(&mut findings, &diff::diff(subscription, publisher));
        }
        let missing_publications = trees::missing_publications(publications, &forest.publications);
        Reconciled { tasks, findings, capture, missing_publications, is_torn, is_incomplete }
    }

    fn evidence(&self, forest: &Forest, mappings: &[Mapping], was_away: bool) -> Evidence {
        let new = NewPartitions::of(forest, mappings);
        let watched = !was_away && !table_map::are_new_leaves_in_doubt(self.subscription.oid);
        let to_come = new.rows_are_to_come(watched, self.is_followed).then_some(self.subscription);
        Evidence {
            complete: self.publisher.complete_leaves(&new.leaves, to_come),
            unused_defaults: self.publisher.unused_defaults(&new.parents),
            ..Evidence::default()
        }
    }

    /// Retires the stand-ins that apply is past. Every published leaf must have been made, and have
    /// taken its rows out of them.
    pub fn retire_stand_ins(&self, now: &Position) {
        let Subscription { oid, owner, .. } = *self.subscription;
        let due = || {
            store::all::<StandIn>(oid).into_iter().filter(|it| it.needed_until.is_some_and(|end| now.applied() >= end))
        };
        if due().next().is_none() {
            return;
        }
        self.lock();
        // A subscription that is not followed keeps its leaves, but is no archive for that.
        let on_remove = if self.is_followed { self.on_remove } else { OnRemove::Detach };
        for StandIn { table, .. } in due() {
            let mappings = Mappings::on_demand(oid, on_remove);
            if let Some(task) = plan::retire_stand_in(Overlay::new(&LocalTables::new(owner, &mappings), oid), table) {
                steps::run_task(self.subscription, Source::Catalog, &task, DDL_LOCK_TIMEOUT).or_raise();
                table_map::set_new_leaves_in_doubt(oid, true);
            }
            store::remove::<StandIn>(oid, table);
        }
    }
}
