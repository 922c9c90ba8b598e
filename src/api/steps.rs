//! Rows of type `partrep.step`.

use partrep_core::follow::{Problem, Reconciled, TaskResult, TaskState};
use partrep_core::plan::Action;
use partrep_core::plan::Work;
use partrep_core::plan::finding::Finding;
use partrep_core::plan::statement::Function;

use crate::pg::datum::Value;

pub type Row = [Value<'static>; 5];

fn row(
    action: impl ToString,
    relation: Option<String>,
    sql: Option<String>,
    state: &str,
    detail: Option<String>,
) -> Row {
    [Value::word(action), relation.into(), sql.into(), Value::word(state), Value::printable(detail)]
}

/// Without `dry_run`, a step that is still only planned did not fit in the transaction.
pub fn rows(result: &Reconciled, subscription: &str, dry_run: bool) -> Vec<Row> {
    let steps = result.tasks.iter().flat_map(|step| of_task(step, subscription, dry_run));
    steps.chain(result.findings.iter().map(of_finding)).collect()
}

fn of_task(TaskResult { task, state }: &TaskResult, subscription: &str, dry_run: bool) -> Vec<Row> {
    let (state, detail) = match state {
        TaskState::Done => ("done", None),
        TaskState::Planned if dry_run => ("planned", None),
        TaskState::Planned => {
            ("waiting", Some("One transaction can lock no more tables. The next pass does it.".to_owned()))
        }
        TaskState::Waiting => ("waiting", Some("Apply has to catch up first. A later pass does it.".to_owned())),
        TaskState::Blocked(error) => ("blocked", Some(error.summary())),
    };
    let mut rows = Vec::new();
    if task.action != Action::Remember {
        rows.push(row(task.action, Some(task.relation.to_string()), task.script(subscription), state, detail));
    }
    if task.leaves_staged() {
        let detail = "Changes for the DEFAULT may still be queued. A later pass attaches it.";
        rows.push(row(Action::Attach, Some(task.relation.to_string()), None, "waiting", Some(detail.to_owned())));
    }
    for backlog in task.backlog() {
        let relation = backlog.relation.to_string();
        let (statement, detail) = match &backlog.work {
            Work::Fill { .. } => {
                let resync = Function::resync(&backlog.relation, false).on(subscription).to_string();
                (resync, "It may hold rows that were never sent.".to_owned())
            }
            Work::Decide { problem, fix } => (fix.clone(), problem.clone()),
        };
        rows.push(row(Action::Fill, Some(relation), Some(statement), "waiting", Some(detail)));
    }
    rows
}

fn of_finding(finding: &Finding) -> Row {
    let Problem { message, fix } = finding.into();
    row(finding.kind, finding.relation.as_ref().map(ToString::to_string), fix, "blocked", Some(message))
}
