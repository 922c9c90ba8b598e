//! The executor: runs a plan's tasks, each in a subtransaction of its own.

use std::collections::HashSet;
use std::time::Duration;

use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::follow::{OnRemove, Record, Source};
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{self, Action, Op, Plan, Request, Role, Task};

use super::memory::{self, Queued, Records};
use super::{history, state};
use crate::catalog::subscriber::LocalTables;
use crate::catalog::subscription::Subscription;
use crate::pg::error::raise;
use crate::pg::{lock, process, relation, role, settings, spi, subscription, xact};

/// Readers queue behind a lock that is waited for, so waits are short and repeated.
pub const LOCK_WAIT: Duration = Duration::from_millis(100);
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
pub struct Step {
    pub task: Task,
    pub outcome: Outcome,
}

impl Step {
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
    pub fn plan(&self, records: &Records) -> Plan {
        plan::plan(self.request, &LocalTables::new(self.subscription.owner, records))
    }

    /// The tasks for one table, from what is there now.
    fn plan_again(&self, table: Oid) -> Vec<Task> {
        let records = Records::on_demand(self.subscription.oid, self.on_remove);
        let executor = Executor { request: Request { scope: &[table], ..self.request }, ..*self };
        executor.plan(&records).tasks
    }

    /// Runs as many tasks as one transaction can. A task that fails is left for the next pass.
    pub fn run(&self, tasks: Vec<Task>) -> Vec<Step> {
        let (mut budget, mut lock_failures) = (lock::table_budget(), 0);
        let mut steps: Vec<Step> = Vec::new();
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
                    steps.push(Step::not_run(task));
                    continue;
                }
                budget -= usize::from(task.changes_tables());
                let outcome = self.attempt(&task, LOCK_WAIT).map_or_else(Outcome::Blocked, |()| Outcome::Done);
                let failure = if let Outcome::Blocked(error) = &outcome { Some(is_lock_failure(error)) } else { None };
                let table = task.table;
                steps.push(Step { task, outcome });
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
        if let Some(failed) = tasks.find(|task| self.attempt(task, LOCK_WAIT).is_err()) {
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
            match tasks.find_map(|task| Some((self.attempt(&task, wait).err()?, task.action))) {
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

    fn attempt(&self, task: &Task, lock_wait: Duration) -> Result<()> {
        let run = || {
            task.ops.iter().for_each(|op| self.perform(op));
            if task.action != Action::Remember {
                let name = &self.subscription.name;
                history::add(name, task.action, &task.relation, task.script(name), self.source);
            }
        };
        if !task.changes_tables() {
            xact::scratch(run);
            return Ok(());
        }
        // As in the apply worker, foreign keys and ordinary triggers stay out of it.
        let settings = [("session_replication_role", "replica"), ("client_min_messages", "warning")];
        xact::attempt(|| {
            settings::with_lock_timeout(lock_wait, || {
                settings::with(&settings, || subscription::under_origin(self.subscription.oid, || xact::scratch(run)))
            })
        })
    }

    fn perform(&self, op: &Op) {
        let own = self.subscription.oid;
        match op {
            Op::Sql { role: Role::SubscriptionOwner, statement } => {
                role::run_as(self.subscription.owner, || spi::execute(statement));
            }
            Op::Sql { role: Role::Named(owner), statement } => {
                role::run_as(self.acting_as(owner), || spi::execute(statement));
            }
            // A reader or a foreign key can keep TRUNCATE out, but not DELETE.
            Op::Empty { table, owner } => role::run_as(self.acting_as(owner), || {
                xact::attempt(|| spi::execute(&format!("TRUNCATE {table}")))
                    .unwrap_or_else(|_| spi::execute(&format!("DELETE FROM {table}")));
            }),
            Op::Register { table, copy } => subscription::register(own, existing(table), *copy),
            Op::Unregister { table } => subscription::unregister(own, existing(table)),
            Op::Remember { record, made } => {
                memory::remember(
                    own,
                    &Record { local: made.as_ref().map(existing).or(record.local), ..*record.clone() },
                );
            }
            Op::Forget { publisher } => state::remove::<Record>(own, *publisher),
            Op::Queue(backlog) => memory::queue(own, backlog.clone()),
            Op::Dequeue { publisher } => state::remove::<Queued>(own, *publisher),
        }
    }

    fn acting_as(&self, owner: &str) -> Oid {
        let role = role::named(owner);
        if !role::can_become(self.subscription.owner, role) {
            let message =
                format!("the owner of subscription \"{}\" cannot act as role \"{owner}\"", self.subscription.name);
            raise(
                Error::new(sqlstate::INSUFFICIENT_PRIVILEGE, message).hint("Grant it that role, which owns the table."),
            );
        }
        role
    }
}

fn is_lock_failure(error: &Error) -> bool {
    error.is(sqlstate::LOCK_NOT_AVAILABLE)
}

fn existing(name: &Name) -> Oid {
    relation::named(name)
        .unwrap_or_else(|| raise(Error::new(sqlstate::UNDEFINED_OBJECT, format!("table {name} does not exist"))))
}
