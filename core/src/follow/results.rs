//! Which of a plan's tasks are run, and what is left open afterwards.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::error::{Error, Result, sqlstate};
use crate::model::Oid;
use crate::plan::{Action, Finding, Plan, Severity, Statement, Task, Work, report};

/// Lock waits that may time out in one transaction, which holds the locks that it did get.
const LOCK_FAILURES: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TaskState {
    Done,
    /// It could run now, and was not run.
    Planned,
    Waiting,
    Blocked(Error),
}

#[derive(Debug, Clone)]
pub struct TaskResult {
    pub task: Task,
    pub state: TaskState,
}

impl TaskResult {
    pub fn not_run(task: Task) -> Self {
        Self { state: if task.waiting { TaskState::Waiting } else { TaskState::Planned }, task }
    }

    fn obstacle(&self) -> Option<Problem> {
        let TaskState::Blocked(error) = &self.state else { return None };
        let error = error.clone().context(format!("could not {} {}", self.task.action.verb(), self.task.relation));
        Some(Problem::with_advice(error.summary(), "Remove the cause. The step is then done by itself."))
    }
}

/// Runs tasks until they have locked `budget` tables. A task that fails is left for the next time.
pub fn run_tasks(
    tasks: Vec<Task>,
    mut budget: usize,
    run: impl Fn(&Task) -> Result<()>,
    plan_again: impl Fn(Oid) -> Vec<Task>,
) -> Vec<TaskResult> {
    let (mut results, mut lock_failures) = (Vec::new(), 0);
    // A task counts on those before it. Once one has failed, the rest are planned anew.
    let (mut plan_holds, mut planned_anew) = (true, HashSet::new());
    for task in tasks {
        let tasks = match task {
            task if plan_holds || budget == 0 => vec![task],
            task if planned_anew.insert(task.table) => plan_again(task.table),
            _ => continue,
        };
        for task in tasks {
            let is_free = plan_holds && task.action == Action::Remember && !task.changes_tables();
            if task.waiting || budget == 0 && !is_free {
                results.push(TaskResult::not_run(task));
                continue;
            }
            budget = budget.saturating_sub(task.weight());
            let Err(error) = run(&task) else {
                results.push(TaskResult { task, state: TaskState::Done });
                continue;
            };
            let (table, stands_alone) = (task.table, task.action == Action::Define);
            lock_failures += usize::from(error.is(sqlstate::LOCK_NOT_AVAILABLE));
            (budget, plan_holds) = (if lock_failures < LOCK_FAILURES { budget } else { 0 }, plan_holds && stands_alone);
            results.push(TaskResult { task, state: TaskState::Blocked(error) });
            if !stands_alone {
                planned_anew.insert(table);
                break;
            }
        }
    }
    results
}

/// A plan can need this many passes: one for each level of types, and a few for each table.
pub const MOST_PASSES: usize = 32;

/// Plans and runs until no pass leaves anything for another, or `budget` tables are locked. `run` is given what is
/// left of that. The plan that is returned is the last, without its tasks.
pub fn run_passes(
    mut plan: Plan,
    mut budget: usize,
    run: impl Fn(Vec<Task>, usize) -> Vec<TaskResult>,
    plan_again: impl Fn() -> Plan,
) -> (Vec<TaskResult>, Plan) {
    let mut results = Vec::new();
    for pass in 1.. {
        let (done, open): (Vec<_>, Vec<_>) =
            run(std::mem::take(&mut plan.tasks), budget).into_iter().partition(|it| it.state == TaskState::Done);
        budget = budget.saturating_sub(done.iter().map(|it| it.task.weight()).sum());
        let waits_for_lock = open
            .iter()
            .any(|it| matches!(&it.state, TaskState::Blocked(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE)));
        let is_last = !plan.again || done.is_empty() || budget == 0 || waits_for_lock || pass == MOST_PASSES;
        results.extend(done);
        if is_last {
            results.extend(open);
            break;
        }
        plan = plan_again();
    }
    (results, plan)
}

/// Rows arrive without an index or a constraint, so one that cannot be made is a finding and no open step.
pub fn failed_definitions(results: &mut Vec<TaskResult>, subscription: &str) -> Vec<Finding> {
    let failure = |result: &TaskResult| match &result.state {
        TaskState::Blocked(error) if result.task.action == Action::Define && !error.is_temporary() => {
            Some(error.clone())
        }
        _ => None,
    };
    let finding = |result: TaskResult| {
        let (name, sql) = (&result.task.relation, result.task.script(subscription)?);
        let fix = [
            Work::choice_to_accept(subscription, name),
            Statement::Comment(format!("After removing the cause, this is tried again: {sql}")),
        ];
        Some(report::not_made(name, "an index, a default or a constraint", &failure(&result)?).fix(fix))
    };
    results.extract_if(.., |it| failure(it).is_some()).filter_map(finding).collect()
}

/// Whether a plan only makes or alters tables in their places, and so would be the same if it had seen the rest of their trees.
pub fn is_local_change(plan: &Plan) -> bool {
    use Action::*;
    let is_local = |task: &Task| {
        !matches!(task.action, Truncate | Fill | Detach | DeleteRows | Keep | Unstick) && !task.redirects_rows()
    };
    plan.findings.is_empty() && plan.tasks.iter().all(is_local)
}

/// What a publisher has for sending its tree changes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Capture {
    /// Set while the script works. It differs after any break in that.
    pub script: Option<String>,
    /// Whether any of the script's event triggers is there.
    pub has_parts: bool,
    /// Whether it sends them as release 0.1.0 did.
    pub has_outbox: bool,
}

impl Capture {
    pub fn is_on(&self) -> bool {
        self.script.is_some() || self.has_outbox
    }
}

/// The result of one reconciliation with the publisher's catalogs.
pub struct Reconciled {
    pub tasks: Vec<TaskResult>,
    pub findings: Vec<Finding>,
    pub capture: Capture,
    /// The subscription's publications that the publisher does not have.
    pub missing_publications: Vec<String>,
    /// It took no lock, and the catalogs here changed meanwhile. So it may have seen half of an event.
    pub is_torn: bool,
    pub is_incomplete: bool,
}

/// What the last reconciliation left open.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub capture: Capture,
    pub has_acted: bool,
    #[serde(default)]
    pub is_incomplete: bool,
    pub pending: usize,
    /// Tables that PostgreSQL has yet to copy.
    pub copying: usize,
    pub blocked: Option<Problem>,
    pub attention: Option<Problem>,
}

impl Reconciled {
    pub fn has(&self, state: &TaskState) -> bool {
        self.tasks.iter().any(|result| result.state == *state)
    }

    /// Whether new leaves must from now on be compared, even if they were created inside their tree.
    /// `None` leaves that as it was.
    pub fn doubts_new_leaves(&self, was_away: bool) -> Option<bool> {
        let tasks = |done| self.tasks.iter().filter(move |it| done == (it.state == TaskState::Done)).map(|it| &it.task);
        let any_open = tasks(false).any(|task| matches!(task.action, Action::Create | Action::Attach | Action::Adopt));
        let doubts = tasks(true).any(Task::redirects_rows) || was_away && any_open;
        (doubts || !any_open).then_some(doubts)
    }

    pub fn summary(&self, copying: usize) -> Summary {
        let missing = self.missing_publications.first().map(|name| {
            let advice = "Create it there, or drop it from the subscription.";
            Problem::with_advice(format!("publication \"{name}\" does not exist on the publisher"), advice)
        });
        let serious = self.findings.iter().filter(|finding| finding.severity <= Severity::Warning);
        Summary {
            capture: self.capture.clone(),
            has_acted: self.has(&TaskState::Done),
            is_incomplete: self.is_incomplete,
            pending: self.tasks.iter().filter(|result| result.state != TaskState::Done).count(),
            copying,
            blocked: self.tasks.iter().find_map(TaskResult::obstacle),
            attention: missing.or(serious.min_by_key(|it| (it.severity, it.fix.is_none())).map(Problem::from)),
        }
    }
}
