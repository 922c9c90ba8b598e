//! The view `doubts`, and `accept`.

use partrep_core::follow::State;
use partrep_core::plan::{Function, Queued, Statement, Work};
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::arguments::owned_subscription;
use crate::catalog::{Subscription, trees};
use crate::follow::control;
use crate::pg::{Call, Text, Value, required, xact};
use crate::state::{Following, doubts};

#[pg_extern(sql = false)]
fn partrep_read_doubts(call: Call) {
    let visible = Subscription::all().into_iter().filter(Subscription::is_visible);
    call.return_rows(visible.flat_map(|it| doubts::all(it.oid).into_iter().map(move |queued| row(&it, queued))));
}

fn row(subscription: &Subscription, queued: Queued) -> [Value<'static>; 6] {
    let (since, doubt) = (queued.since(), queued.doubt);
    let table = doubts::local_table(subscription.oid, &doubt);
    let (state, fix) = match doubt.work {
        Work::Decide { problem, fix } => {
            (State::NeedsAttention, Some(format!("{}\n{fix}", Statement::Comment(problem))))
        }
        work if Following::of(subscription.oid).is_none() => {
            let resync = Function::resync(&doubt.relation, work == Work::Fill { delete_extra: true });
            (State::NeedsAttention, Some(resync.on(&subscription.name).to_string()))
        }
        Work::Fill { .. } => (State::Filling, None),
        Work::Compare => (State::Verifying, None),
    };
    [
        Value::word(&subscription.name),
        table.map(Value::Oid).into(),
        Value::Timestamp(since),
        Value::word(doubt.cause),
        Value::word(state),
        Value::printable(fix),
    ]
}

#[pg_extern(sql = false)]
fn partrep_accept(_call: Call, subscription: Option<Text>, relation: Option<Oid>) {
    let subscription = owned_subscription(subscription);
    let table = trees::user_table(required(relation, "relation").into());
    xact::require_writable("accept()");
    control::accept(&subscription, &table);
}
