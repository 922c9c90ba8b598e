//! The executor: runs a plan's tasks, each in a subtransaction of its own.

use std::collections::HashSet;

use partrep_core::error::{Error, sqlstate};
use partrep_core::follow::Source;
use partrep_core::model::Oid;
use partrep_core::plan::OnRemove;
use partrep_core::plan::{self, Action, Overlay, Plan, Request, Task};

use crate::catalog::subscriber::LocalTables;
use crate::catalog::subscription::Subscription;
use crate::follow::perform::{LOCK_WAIT, Performer};
use crate::pg::error::raise;
use crate::pg::{lock, process, settings};
use crate::state::table_map::Mappings;

/// Lock waits that may time out in one transaction, which holds the locks that it did get.
const LOCK_FAILURES: usize = 10;

#[derive(Debug, Clone)]
pub enum Outcome {
    Done,
    /// It could run now, and was not run.
    Planned,
    Waiting,
    Blocked(Error),
}

#[derive(Debug, Clone)]
pub struct TaskResult {
    pub task: Task,
    pub outcome: Outcome,
}

impl TaskResult {
    pub fn not_run(task: Task) -> Self {
        Self { outcome: if task.waiting { Outcome::Waiting } else { Outcome::Planned }, task }
    }
}

pub struct Executor<'a> {
    pub subscription: &'a Subscription,
    pub on_remove: OnRemove,
    pub request: Request<'a>,
    pub source: Source,
}

impl Executor<'_> {
    pub fn plan(&self, mappings: &Mappings) -> Plan {
        plan::plan(
            self.request,
            Overlay::new(&LocalTables::new(self.subscription.owner, mappings), self.subscription.oid),
        )
    }

    fn performer(&self) -> Performer<'_> {
        Performer { subscription: self.subscription, source: self.source }
    }

    /// The tasks for one table, from what is there now.
    fn plan_again(&self, table: Oid) -> Vec<Task> {
        let mappings = Mappings::on_demand(self.subscription.oid, self.on_remove);
        let executor = Executor { request: Request { scope: &[table], ..self.request }, ..*self };
        executor.plan(&mappings).tasks
    }

    /// Runs as many tasks as one transaction can. A task that fails is left for the next pass.
    pub fn run(&self, tasks: Vec<Task>) -> Vec<TaskResult> {
        let (mut budget, mut lock_failures) = (lock::table_budget(), 0);
        let mut steps: Vec<TaskResult> = Vec::new();
        // A task counts on those before it. Once one has been left out, the rest are planned anew.
        let (mut plan_holds, mut planned_anew) = (true, HashSet::new());
        for task in tasks {
            let tasks = match task {
                task if plan_holds || budget == 0 => vec![task],
                task if planned_anew.insert(task.table) => self.plan_again(task.table),
                _ => continue,
            };
            for task in tasks {
                if task.waiting
                    || budget == 0 && (task.changes_tables() || !plan_holds || task.action != Action::Remember)
                {
                    steps.push(TaskResult::not_run(task));
                    continue;
                }
                budget = budget.saturating_sub(task.weight());
                let outcome =
                    self.performer().attempt(&task, LOCK_WAIT).map_or_else(Outcome::Blocked, |()| Outcome::Done);
                let failure = if let Outcome::Blocked(error) = &outcome { Some(is_lock_failure(error)) } else { None };
                let table = task.table;
                steps.push(TaskResult { task, outcome });
                if let Some(on_lock) = failure {
                    lock_failures += usize::from(on_lock);
                    budget = if lock_failures < LOCK_FAILURES { budget } else { 0 };
                    plan_holds = false;
                    planned_anew.insert(table);
                    break;
                }
            }
        }
        steps
    }

    /// Inside the apply transaction. What the rows to come depend on is waited for, or fails the
    /// transaction. Anything else is left to the worker.
    pub fn run_in_stream(&self, tasks: Vec<Task>) {
        let mut tasks = tasks.into_iter().filter(|task| !task.waiting);
        if let Some(failed) = tasks.find(|task| self.performer().attempt(task, LOCK_WAIT).is_err()) {
            let mut seen = HashSet::new();
            let tables = std::iter::once(failed).chain(tasks).map(|task| task.table);
            tables.filter(|&table| seen.insert(table)).for_each(|table| self.insist(table));
        }
    }

    fn insist(&self, table: Oid) {
        for round in 1_u32.. {
            // Now and then a wait has to be long enough for the deadlock detector to run.
            let wait = if round.is_multiple_of(20) { settings::deadlock_timeout() + LOCK_WAIT } else { LOCK_WAIT };
            let mut tasks = self.plan_again(table).into_iter().filter(|task| !task.waiting);
            match tasks.find_map(|task| Some((self.performer().attempt(&task, wait).err()?, task.action))) {
                Some((error, _)) if error.is(sqlstate::DEADLOCK_DETECTED) => raise(error),
                Some((_, action)) if action.can_be_put_off() => return,
                Some((error, _)) if is_lock_failure(&error) => process::pause(LOCK_WAIT),
                // Another subscription may have made the same table meanwhile.
                Some(_) if round == 1 => {}
                Some((error, _)) => raise(error),
                None => return,
            }
        }
    }
}

fn is_lock_failure(error: &Error) -> bool {
    error.is(sqlstate::LOCK_NOT_AVAILABLE)
}
