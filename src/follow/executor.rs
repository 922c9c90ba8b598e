//! The executor: plans, and runs each task in a subtransaction of its own.

use std::time::Duration;

use itertools::Itertools;
use partrep_core::error::{Result, sqlstate};
use partrep_core::follow::{self, MOST_PASSES, Source, TaskResult};
use partrep_core::model::Oid;
use partrep_core::plan::{self, Action, FindingKind, OnRemove, Overlay, Plan, Request, TableMap, Task};

use super::contention;
use super::steps::{self, DDL_LOCK_TIMEOUT};
use crate::catalog::{LocalTables, Subscription, apply_monitor};
use crate::pg::{lock, raise, settings};
use crate::state::{Gap, Mappings, store};

/// A `lock_timeout` of zero would wait for ever.
const NO_WAIT: Duration = Duration::from_millis(1);

pub struct Executor<'a> {
    pub subscription: &'a Subscription,
    pub on_remove: OnRemove,
    pub request: Request<'a>,
    pub source: Source,
}

impl Executor<'_> {
    pub fn plan(&self, mappings: &Mappings) -> Plan {
        let local = LocalTables::new(self.subscription.owner, mappings);
        plan::plan(self.request, Overlay::new(&local, self.subscription.oid))
    }

    /// The tasks for one table, from what is there now.
    fn plan_again(&self, table: Oid) -> Vec<Task> {
        let executor = Executor { request: Request { scope: &[table], ..self.request }, ..*self };
        executor.plan(&Mappings::on_demand(self.subscription.oid, self.on_remove)).tasks
    }

    fn run_task(&self, task: &Task, lock_timeout: Duration) -> Result<()> {
        steps::run_task(self.subscription, self.source, task, lock_timeout)
    }

    fn plan_now(&self) -> Plan {
        let (oid, is_whole) = (self.subscription.oid, self.request.is_whole);
        self.plan(&if is_whole {
            Mappings::of(store::all(oid), oid, self.on_remove)
        } else {
            Mappings::on_demand(oid, self.on_remove)
        })
    }

    /// Runs tasks until they have locked `budget` tables.
    pub fn run(&self, tasks: Vec<Task>, budget: usize) -> Vec<TaskResult> {
        let run = |task: &Task| self.run_task(task, DDL_LOCK_TIMEOUT);
        follow::run_tasks(tasks, budget, run, |table| self.plan_again(table))
    }

    /// Runs as much as one transaction can. Returns the last plan too, without its tasks.
    pub fn run_passes(&self, plan: Plan) -> (Vec<TaskResult>, Plan) {
        follow::run_passes(plan, lock::table_budget(), |tasks, budget| self.run(tasks, budget), || self.plan_now())
    }

    /// Inside the apply transaction. What the rows to come depend on is waited for, or fails the
    /// transaction. Anything else is left to the worker.
    pub fn run_in_apply(&self, mut plan: Plan) {
        contention::begin_steps(self.subscription.oid);
        for _ in 0..MOST_PASSES {
            if let Some(finding) =
                plan.stop.filter(|it| self.source == Source::Stream || it.kind == FindingKind::NotCarried)
            {
                raise(finding.to_error());
            }
            let tasks = plan.tasks.iter().filter(|task| !task.waiting);
            let left = tasks.skip_while(|task| self.run_before_rows(task, NO_WAIT).is_ok()).map(|task| task.table);
            left.unique().for_each(|table| self.retry_until_done(table));
            if !plan.again {
                return;
            }
            plan = self.plan_now();
        }
    }

    fn run_before_rows(&self, task: &Task, lock_timeout: Duration) -> Result<()> {
        if task.action == Action::Adopt {
            task.mappings().filter_map(|mapping| mapping.local).for_each(contention::wait_for_maker);
        }
        self.run_task(task, lock_timeout)
    }

    /// The local roots of the trees that the request is about.
    fn roots(&self) -> Vec<Oid> {
        let mappings = Mappings::on_demand(self.subscription.oid, self.on_remove);
        let roots = self.request.publisher.tables.iter().filter(|table| table.parent.is_none());
        roots.filter_map(|table| mappings.mapping(table.oid)?.local).collect()
    }

    fn retry_until_done(&self, table: Oid) {
        let (&Subscription { oid, two_phase, .. }, mut failed) = (self.subscription, Vec::new());
        for round in 1_u32.. {
            // Now and then a wait has to be long enough for the deadlock detector to run.
            let extra = if round.is_multiple_of(20) { settings::deadlock_timeout() } else { Duration::ZERO };
            // A parallel worker waits for us between its changes, and would take any wait of ours for a deadlock.
            // So only the first and the last attempt are made, and neither waits.
            let is_own_lock = !two_phase && apply_monitor::waits_for_itself(oid, &self.roots());
            if !is_own_lock || [1, contention::ATTEMPTS_BEFORE_GIVING_UP].contains(&round) {
                let wait = if is_own_lock { NO_WAIT } else { DDL_LOCK_TIMEOUT + extra };
                let mut tasks = self.plan_again(table).into_iter().filter(|task| !task.waiting);
                match tasks.find_map(|task| Some((self.run_before_rows(&task, wait).err()?, task))) {
                    None => return,
                    Some((error, _)) if error.is(sqlstate::DEADLOCK_DETECTED) => raise(error),
                    Some((_, task)) if task.action.can_be_put_off() => return,
                    Some((error, _)) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => {}
                    Some((error, task)) if failed.contains(&task) => raise(error),
                    // Another subscription may have made the same table meanwhile, and then the next plan differs.
                    Some((_, task)) => {
                        failed.push(task);
                        continue;
                    }
                }
            }
            if !contention::wait(oid, &self.roots(), round) {
                return Gap::note(oid, &self.request.evidence.truncated);
            }
        }
    }
}
