//! `verify` and `resync`.

use partrep_core::copy::shadow::Outcome;
use partrep_core::model::Oid;

use crate::catalog::subscription::Subscription;
use crate::catalog::{Local, trees};
use crate::copy::fill::{self, Line, Request};
use crate::pg::call::{Call, Value};
use crate::pg::error::raise;
use crate::pg::text::printable;
use crate::pg::{process, xact};

sql_function!("partrep_verify", verify);
sql_function!("partrep_resync", resync);

fn verify(call: &Call) -> Vec<Vec<Value>> {
    let subscription = subscription(call);
    let request = Request { relation: call.oid(1).map(table), delete_extra: false };
    let row = |line: &Line| {
        let counts = counts(line, |Outcome { found, .. }| [found.missing, found.different, found.extra]);
        [&[line.relation.map(Value::Oid).into(), line.equal.into()], &counts[..], &[detail(line)]].concat()
    };
    fill::compare(&subscription, request).iter().map(row).collect()
}

fn resync(call: &Call) -> Vec<Vec<Value>> {
    let subscription = subscription(call);
    let relation = Some(table(call.required_oid(1, "relation")));
    let request = Request { relation, delete_extra: call.required_boolean(2, "delete_extra") };
    let lines = if call.required_boolean(3, "dry_run") {
        fill::compare(&subscription, request)
    } else {
        xact::require_writable("resync()");
        fill::resync(&subscription, request)
    };
    let row = |line: &Line| {
        let counts = counts(line, |Outcome { found, inserted, deleted }| {
            [found.missing, found.different, found.extra, inserted, deleted]
        });
        [&[line.relation.map(Value::Oid).into()], &counts[..], &[detail(line)]].concat()
    };
    lines.iter().map(row).collect()
}

fn subscription(call: &Call) -> Subscription {
    let subscription = Subscription::owned(&call.required_text(0, "subscription"));
    if process::is_standby() {
        let error = error!(NOT_IN_PREREQUISITE_STATE, "cannot compare rows with the publisher on a standby");
        raise(error.hint("Connect to the server that runs the subscription."));
    }
    subscription
}

fn table(oid: Oid) -> Oid {
    if trees::tables(&Local, &[oid]).is_empty() {
        let error = error!(WRONG_OBJECT_TYPE, "argument \"relation\" must be a table that can be replicated");
        raise(error.hint("Name a partition, a partitioned table or a plain table."));
    }
    oid
}

fn counts<const N: usize>(line: &Line, pick: impl Fn(Outcome) -> [u64; N]) -> [Value; N] {
    let counts = line.outcome.map(pick);
    std::array::from_fn(|at| counts.map(|counts| Value::BigInt(counts[at].cast_signed())).into())
}

fn detail(line: &Line) -> Value {
    line.detail.as_deref().map(printable).into()
}
