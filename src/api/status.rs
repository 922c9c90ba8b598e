//! The rows of the view `status`.

use partrep_core::follow::{Problem, State, Verdict};
use partrep_core::sql;

use crate::catalog::subscription::Subscription;
use crate::pg::call::Value;
use crate::pg::text::printable;
use crate::state::following::Following;
use crate::state::report::Report;

sql_function!("partrep_read_status", |_| {
    Subscription::all().iter().filter(|subscription| subscription.is_visible()).filter_map(row).collect::<Vec<_>>()
});

fn row(subscription: &Subscription) -> Option<Vec<Value>> {
    let (report, verdict) = match Following::of(subscription.oid) {
        Some(_) => Report::of(subscription.oid).map(|report| (report.clone(), report.verdict_now(subscription)))?,
        None => {
            let problem = Problem::new(
                "the server was upgraded, or the subscription made anew",
                sql::call("follow", &subscription.name, ""),
            );
            let report = Report::of(Following::outdated(subscription)?.subscription)?;
            (report, Verdict { state: State::NeedsAttention, problem: Some(problem) })
        }
    };
    let count = |count: u64| Value::BigInt(count.try_into().unwrap_or(i64::MAX));
    let (message, fix) = verdict.problem.map(|problem| (problem.message, problem.fix)).unzip();
    Some(vec![
        Value::word(&subscription.name),
        Value::word(report.source),
        Value::word(verdict.state),
        verdict.state.is_healthy().into(),
        count(report.pending as u64),
        report.stalled_since.map(Value::Timestamp).into(),
        report.lag_bytes.map(count).into(),
        report.retained_wal_bytes.map(count).into(),
        Value::Timestamp(report.checked_at),
        message.as_deref().map(printable).into(),
        fix.flatten().as_deref().map(printable).into(),
    ])
}
