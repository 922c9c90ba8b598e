//! `subscribe`, and the view of its progress.

use std::thread::available_parallelism;

use partrep_core::copy::load;

use super::follow::ensure_worker;
use super::inspect::address_for_caller;
use crate::catalog::cached;
use crate::catalog::subscription::Subscription;
use crate::copy::subscribe::{self, Order, progress};
use crate::pg::call::{Call, Value};
use crate::pg::error::OrRaise;
use crate::pg::procedure::Procedure;
use crate::pg::{text, xact};

sql_procedure!("partrep_subscribe", subscribe);

sql_function!("partrep_read_subscribe_progress", |call| {
    let visible = Subscription::all().into_iter().filter(Subscription::is_visible);
    call.stream(visible.flat_map(|subscription| {
        progress::leaves(subscription.oid).into_iter().map(move |leaf| progress_row(&subscription.name, leaf))
    }))
});

fn subscribe(call: &Call, procedure: &Procedure) {
    let order = procedure.step(|| {
        xact::require_writable("subscribe()");
        let jobs = call.text(3).and_then(|number| number.parse().ok());
        Order {
            name: subscribe::checked_name(&call.required_text(0, "subscription")),
            address: address_for_caller(call.required_text(1, "conninfo")),
            publications: cached::parse_publications(&call.required_text(2, "publications")),
            jobs: load::jobs(jobs, available_parallelism().map_or(1, usize::from)).or_raise(),
        }
    });
    subscribe::run(procedure, &order, ensure_worker);
}

fn progress_row(subscription: &str, leaf: progress::Leaf) -> Vec<Value> {
    vec![
        Value::word(subscription),
        Value::Text(text::printable(&leaf.name.to_string())),
        Value::word(leaf.state),
        Value::BigInt(leaf.bytes.try_into().unwrap_or(i64::MAX)),
        leaf.copy.and_then(|copy| copy.rows).map(Value::BigInt).into(),
        leaf.copy.map(|copy| Value::word(copy.pid)).into(),
    ]
}
