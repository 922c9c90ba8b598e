//! `sync`, `unstick`, `follow` and `unfollow`.

use partrep_core::error::Error;
use partrep_core::follow::{Problem, Reconciled, TaskResult, TaskState, parse_option};
use partrep_core::model::Name;
use partrep_core::plan::{Action, Doubt, Finding, Function, Work};
use pgrx::pg_extern;

use super::arguments::owned_subscription;
use crate::catalog::Subscription;
use crate::follow::control;
use crate::pg::{Call, OrRaise, Text, Value, raise, required, spi, xact};

#[pg_extern(sql = false)]
fn partrep_sync(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    let (subscription, dry_run) = arguments("sync()", subscription, dry_run);
    call.return_rows(rows(&control::sync(&subscription, dry_run, false), &subscription.name, dry_run));
}

#[pg_extern(sql = false)]
fn partrep_unstick(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    let (subscription, dry_run) = arguments("unstick()", subscription, dry_run);
    call.return_rows(rows(&control::sync(&subscription, dry_run, true), &subscription.name, dry_run));
}

#[pg_extern(sql = false)]
fn partrep_follow(
    call: Call,
    name: Option<Text>,
    on_remove: Option<Text>,
    source: Option<Text>,
    dry_run: Option<bool>,
) {
    let (subscription, dry_run) = arguments("follow()", name, dry_run);
    let on_remove = on_remove.map(|Text(value)| parse_option("on_remove", &value).or_raise());
    let source = source.map(|Text(value)| parse_option("source", &value).or_raise());
    let ddl = call.later_argument(5).map(|Text(value)| parse_option("ddl", &value).or_raise());
    let options = control::Options {
        on_remove,
        source,
        verify_every: call.later_argument(4).map(microseconds),
        ddl,
        fast_apply: call.later_flag(6),
    };
    call.return_rows(rows(&control::follow(&subscription, options, dry_run), &subscription.name, dry_run));
}

fn microseconds(Text(interval): Text) -> i64 {
    let sql = "SELECT round(extract(epoch FROM $1::interval) * 1000000)";
    spi::query(sql, &[&interval]).concat().parse().ok().filter(|&length| length >= 0).unwrap_or_else(|| {
        let error = Error::invalid(format!("invalid value for option \"verify_every\": \"{interval}\""));
        raise(error.hint("Give a positive interval, or '0' to turn it off."))
    })
}

#[pg_extern(sql = false)]
fn partrep_unfollow(_call: Call, subscription: Option<Text>) {
    let oid = owned_subscription(subscription).oid;
    xact::require_writable("unfollow()");
    control::unfollow(oid);
}

/// Checks the arguments that `sync`, `unstick` and `follow` share.
fn arguments(function: &str, name: Option<Text>, dry_run: Option<bool>) -> (Subscription, bool) {
    let (subscription, dry_run) = (owned_subscription(name), required(dry_run, "dry_run"));
    if !dry_run {
        xact::require_writable(function);
    }
    (subscription, dry_run)
}

/// Of type `partrep.step`.
type Row = [Value<'static>; 5];

fn row(action: impl ToString, table: Option<&Name>, sql: Option<String>, state: &str, detail: Option<&str>) -> Row {
    [Value::word(action), table.map(Value::word).into(), sql.into(), Value::word(state), Value::printable(detail)]
}

/// Without `dry_run`, a step that is still only planned did not fit in the transaction.
fn rows(result: &Reconciled, subscription: &str, dry_run: bool) -> Vec<Row> {
    let steps = result.tasks.iter().flat_map(|step| of_task(step, subscription, dry_run));
    steps.chain(result.findings.iter().map(of_finding)).collect()
}

fn of_task(TaskResult { task, state }: &TaskResult, subscription: &str, dry_run: bool) -> Vec<Row> {
    let (state, detail) = match state {
        TaskState::Done => ("done", None),
        TaskState::Planned if dry_run => ("planned", None),
        TaskState::Planned => ("waiting", Some("The transaction can lock no more tables, so this is done later.")),
        TaskState::Waiting => ("waiting", Some("Apply has to catch up first. The worker or sync() then does it.")),
        TaskState::Blocked(error) => ("blocked", Some(&*error.summary())),
    };
    let mut rows = Vec::new();
    if task.action != Action::Remember {
        rows.push(row(task.action, Some(&task.relation), task.script(subscription), state, detail));
    }
    if task.leaves_staged() {
        let detail = "Changes for the DEFAULT may still be queued. The worker or the next sync() attaches it.";
        rows.push(row(Action::Attach, Some(&task.relation), None, "waiting", Some(detail)));
    }
    for Doubt { relation, cause, work, .. } in task.doubts() {
        let resync = Function::resync(relation, false).on(subscription);
        let (statement, detail) = match work {
            Work::Decide { problem, fix } => (fix.clone(), problem.clone()),
            _ => (resync.to_string(), format!("Its rows may differ, since {cause}.")),
        };
        rows.push(row(Action::Fill, Some(relation), Some(statement), "waiting", Some(&detail)));
    }
    rows
}

fn of_finding(finding: &Finding) -> Row {
    let Problem { message, fix, .. } = finding.into();
    row(finding.kind, finding.relation.as_ref(), fix, "blocked", Some(&message))
}
