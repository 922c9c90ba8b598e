//! `cutover`.

use partrep_core::follow::CutoverRow;
use pgrx::pg_extern;

use super::arguments::owned_subscription;
use crate::copy::cutover;
use crate::pg::{Call, OrRaise, Text, Value, required, xact};

#[pg_extern(sql = false)]
fn partrep_cutover(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    // A lock on pg_subscription would keep apply from restarting meanwhile.
    let subscription = xact::rolled_back(|| owned_subscription(subscription)).or_raise();
    let dry_run = required(dry_run, "dry_run");
    if !dry_run {
        xact::require_writable("cutover()");
    }
    call.return_rows(cutover::run(&subscription, dry_run).into_iter().map(row));
}

fn row(CutoverRow { item, object, state, detail, statement }: CutoverRow) -> [Value<'static>; 5] {
    [item.into(), Value::printable(object), Value::word(state), Value::printable(detail), statement.into()]
}
