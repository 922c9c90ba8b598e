//! `subscribe`, and the view of its progress.

use std::thread::available_parallelism;

use partrep_core::copy::{LeafCopy, Progress, load};
use pgrx::pg_extern;

use super::arguments::{publication_names, publisher_address};
use crate::catalog::Subscription;
use crate::copy::subscribe::{self, Arguments};
use crate::pg::{Call, OrRaise, Procedure, Text, Value, required, xact};
use crate::state::progress;

#[pg_extern(sql = false)]
fn partrep_subscribe(
    procedure: Procedure,
    name: Option<Text>,
    conninfo: Option<Text>,
    publications: Option<Text>,
    jobs: Option<i32>,
) {
    let arguments = procedure.step(|| {
        xact::require_writable("subscribe()");
        Arguments {
            name: subscribe::checked_name(&required(name, "subscription").0),
            address: publisher_address(conninfo),
            publications: publication_names(publications),
            jobs: load::jobs(jobs.map(Into::into), available_parallelism().map_or(1, usize::from)).or_raise(),
        }
    });
    subscribe::run(&procedure, &arguments);
}

#[pg_extern(sql = false)]
fn partrep_read_subscribe_progress(call: Call) {
    let visible = Subscription::all().into_iter().filter(Subscription::is_visible);
    call.return_rows(visible.flat_map(|subscription| {
        progress::of_load(subscription.oid).into_iter().map(move |leaf| progress_row(&subscription.name, leaf))
    }));
}

fn progress_row(subscription: &str, (leaf, progress): (LeafCopy, Progress)) -> [Value<'static>; 6] {
    [
        Value::word(subscription),
        Value::printable(Some(leaf.name)),
        Value::word(progress.phase),
        Value::count(leaf.bytes),
        progress.rows_copied.map(Value::count).into(),
        progress.pid.map(Value::word).into(),
    ]
}
