//! `sync`, `unstick`, `follow` and `unfollow`.

use partrep_core::follow::{Reconciled, parse_option};
use pgrx::pg_extern;

use super::arguments::owned_subscription;
use super::steps;
use crate::catalog::subscription::Subscription;
use crate::follow::control;
use crate::pg::call::{Call, Text, required};
use crate::pg::error::OrRaise;
use crate::pg::xact;

#[pg_extern(sql = false)]
fn partrep_sync(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    run(call, "sync()", subscription, dry_run, |subscription, dry_run| control::sync(subscription, dry_run, false));
}

#[pg_extern(sql = false)]
fn partrep_unstick(call: Call, subscription: Option<Text>, dry_run: Option<bool>) {
    run(call, "unstick()", subscription, dry_run, |subscription, dry_run| control::sync(subscription, dry_run, true));
}

#[pg_extern(sql = false)]
fn partrep_follow(
    call: Call,
    name: Option<Text>,
    on_remove: Option<Text>,
    source: Option<Text>,
    dry_run: Option<bool>,
) {
    run(call, "follow()", name, dry_run, |subscription, dry_run| {
        let on_remove = on_remove.map(|Text(value)| parse_option("on_remove", &value).or_raise());
        let source = source.map(|Text(value)| parse_option("source", &value).or_raise());
        control::follow(subscription, on_remove, source, dry_run)
    });
}

#[pg_extern(sql = false)]
fn partrep_unfollow(_call: Call, subscription: Option<Text>) {
    let oid = owned_subscription(subscription).oid;
    xact::require_writable("unfollow()");
    control::unfollow(oid);
}

fn run(
    call: Call,
    function: &str,
    name: Option<Text>,
    dry_run: Option<bool>,
    body: impl FnOnce(&Subscription, bool) -> Reconciled,
) {
    let (subscription, dry_run) = (owned_subscription(name), required(dry_run, "dry_run"));
    if !dry_run {
        xact::require_writable(function);
    }
    call.return_rows(steps::rows(&body(&subscription, dry_run), &subscription.name, dry_run));
}
