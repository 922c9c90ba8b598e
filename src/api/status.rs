//! The rows of the view `status`.

use partrep_core::follow::{Problem, State, Verdict};
use partrep_core::model::format_lsn;
use partrep_core::plan::Function;
use pgrx::pg_extern;

use crate::catalog::Subscription;
use crate::pg::{Call, Value, apply};
use crate::state::doubts::Verified;
use crate::state::{Following, Report};

const PRELOAD_ADVICE: &str = "-- Add pg_partrep to shared_preload_libraries and restart. \
    Then a new leaf never stops apply, apply's errors show here, and following outlasts restarts.";

#[pg_extern(sql = false)]
fn partrep_read_status(call: Call) {
    let rows =
        Vec::from_iter(Subscription::all().iter().filter(|subscription| subscription.is_visible()).filter_map(row));
    call.return_wider_rows(11, rows);
}

fn row(subscription: &Subscription) -> Option<[Value<'static>; 14]> {
    let (report, verdict) = match Following::of(subscription.oid) {
        Some(_) => Report::of(subscription.oid).map(|report| (report.clone(), report.verdict_now(subscription)))?,
        None => {
            let fix = [Function::Follow.on(&subscription.name)];
            let problem = Problem::new("the server was upgraded, or the subscription made anew", &fix);
            let report = Report::of(Following::outdated(subscription)?.subscription)?;
            (report, Verdict { state: State::NeedsAttention, problem: Some(problem) })
        }
    };
    let (message, fix) = verdict.problem.map(|problem| (problem.message, problem.fix)).unzip();
    Some([
        Value::word(&subscription.name),
        Value::word(report.source),
        Value::word(verdict.state),
        Value::Bool(verdict.state.is_healthy()),
        Value::count(report.pending as u64),
        report.stalled_since.map(Value::Timestamp).into(),
        report.lag_bytes.map(Value::count).into(),
        report.retained_wal_bytes.map(Value::count).into(),
        Value::Timestamp(report.checked_at),
        Value::printable(message),
        Value::printable(fix.flatten().or_else(|| (!apply::is_preloaded()).then(|| PRELOAD_ADVICE.to_owned()))),
        report.error_lsn.map(format_lsn).into(),
        report.lag.map(|lag| format!("{} milliseconds", lag.as_millis())).into(),
        Verified::of(subscription.oid).last.map(Value::Timestamp).into(),
    ])
}
