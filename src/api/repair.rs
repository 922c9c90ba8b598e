//! `verify` and `resync`.

use partrep_core::copy::{RepairRequest, RepairSummary, TableResult};
use partrep_core::model;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::arguments::owned_subscription;
use crate::catalog::{Subscription, trees};
use crate::copy::fill;
use crate::pg::{Call, OrRaise, Text, Value, process, raise, required, xact};

#[pg_extern(sql = false)]
fn partrep_verify(call: Call, subscription: Option<Text>, relation: Option<Oid>) {
    let subscription = on_primary(subscription);
    let request = RepairRequest { relation: relation.map(table), delete_extra: false };
    call.return_rows(fill::verify(&subscription, request).into_iter().map(|result| {
        let equal = result.equal.map(Value::Bool).into();
        let [relation, missing, different, extra, _, _, detail, _] = resync_row(result);
        [relation, equal, missing, different, extra, detail]
    }));
}

#[pg_extern(sql = false)]
fn partrep_resync(call: Call, name: Option<Text>, relation: Option<Oid>, delete: Option<bool>, dry_run: Option<bool>) {
    let subscription = on_primary(name);
    let relation = Some(table(required(relation, "relation")));
    let request = RepairRequest { relation, delete_extra: required(delete, "delete_extra") };
    let results = if required(dry_run, "dry_run") {
        fill::dry_run(&subscription, request)
    } else {
        xact::require_writable("resync()");
        fill::resync(&subscription, request)
    };
    call.return_wider_rows(7, results.into_iter().map(resync_row));
}

fn on_primary(name: Option<Text>) -> Subscription {
    // A lock on pg_subscription would keep the worker that repairs from restarting apply.
    let subscription = xact::rolled_back(|| owned_subscription(name)).or_raise();
    if process::is_standby() {
        let error = error!(NOT_IN_PREREQUISITE_STATE, "cannot compare rows with the publisher on a standby");
        raise(error.hint("Connect to the server that runs the subscription."));
    }
    subscription
}

fn table(oid: Oid) -> model::Oid {
    trees::user_table(oid.into()).oid
}

fn resync_row(result: TableResult) -> [Value<'static>; 8] {
    let count = |pick: fn(RepairSummary) -> u64| result.summary.map(pick).map(Value::count).into();
    [
        result.relation.map(Value::Oid).into(),
        count(|summary| summary.found.missing),
        count(|summary| summary.found.different),
        count(|summary| summary.found.extra),
        count(|summary| summary.inserted),
        count(|summary| summary.deleted),
        Value::printable(result.detail),
        count(|summary| summary.updated),
    ]
}
