//! `diff`, `diagnose`, `subscription_state`, `register` and `unregister`.

use partrep_core::checks::diagnose::LeafRow;
use partrep_core::error::Error;
use partrep_core::model::{FORMAT, parse_versioned};
use partrep_core::plan::Finding;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::arguments::{owned_subscription, publication_names, publisher_address};
use crate::catalog::{Publisher, Subscription};
use crate::checks::{diagnose, diff, health};
use crate::follow::registration;
use crate::pg::{Call, OrRaise, Text, Value, raise, required, xact};

#[pg_extern(sql = false)]
fn partrep_diff_subscription(call: Call, subscription: Option<Text>) {
    let subscription = &owned_subscription(subscription);
    let findings = diff::diff(subscription, &Publisher::connect(&subscription.address()));
    call.return_rows(findings.into_iter().map(|finding| finding_row(Some(&subscription.name), finding)));
}

#[pg_extern(sql = false)]
fn partrep_diff_conninfo(call: Call, conninfo: Option<Text>, publications: Option<Text>) {
    let (address, publications) = (publisher_address(conninfo), publication_names(publications));
    let findings = diff::compare(&Publisher::connect(&address), &publications, None);
    call.return_rows(findings.into_iter().map(|finding| finding_row(None, finding)));
}

#[pg_extern(sql = false)]
fn partrep_diff_description(call: Call, description: Option<Text>) {
    let description = parse_versioned("description", FORMAT, required(description, "description").0.as_bytes());
    let hint = "Pass the result of partrep.describe() on the publisher.";
    let with_hint = |error: Error| if error.hint.is_some() { error } else { error.hint(hint) };
    let findings = diff::compare_with(description.map_err(with_hint).or_raise());
    call.return_rows(findings.into_iter().map(|finding| finding_row(None, finding)));
}

#[pg_extern(sql = false)]
fn partrep_diagnose(call: Call) {
    call.return_rows(diagnose::diagnose().into_iter().map(|(name, finding)| finding_row(name.as_deref(), finding)));
}

#[pg_extern(sql = false)]
fn partrep_subscription_state(call: Call, subscription: Option<Text>) {
    let subscriptions = match subscription.map(|Text(name)| Subscription::named(&name)) {
        Some(subscription) if subscription.is_visible() => vec![subscription],
        Some(Subscription { name, .. }) => {
            raise(error!(INSUFFICIENT_PRIVILEGE, "must be owner of subscription {name} or a member of pg_monitor"))
        }
        None => Subscription::all().into_iter().filter(Subscription::is_visible).collect(),
    };
    call.return_wider_rows(
        9,
        subscriptions.iter().flat_map(|it| health::leaf_states(it, |row| state_row(&it.name, row))),
    );
}

#[pg_extern(sql = false)]
fn partrep_register(_call: Call, subscription: Option<Text>, relation: Option<Oid>, copy_data: Option<bool>) {
    xact::require_writable("register()");
    let subscription = owned_subscription(subscription);
    registration::register(&subscription, required(relation, "relation").into(), required(copy_data, "copy_data"));
}

#[pg_extern(sql = false)]
fn partrep_unregister(_call: Call, subscription: Option<Text>, relation: Option<Oid>) {
    xact::require_writable("unregister()");
    registration::unregister(&owned_subscription(subscription), required(relation, "relation").into());
}

fn finding_row(subscription: Option<&str>, finding: Finding) -> [Value<'static>; 9] {
    let (run_on, fix) = finding.fix.map(|fix| (fix.side, fix.to_string())).unzip();
    [
        Value::word(finding.severity),
        Value::word(finding.kind),
        subscription.map(Value::word).into(),
        Value::printable(finding.relation),
        Value::printable(finding.publisher),
        Value::printable(finding.subscriber),
        Value::printable(Some(finding.consequence)),
        fix.into(),
        run_on.map(Value::word).into(),
    ]
}

fn state_row(subscription: &str, row: LeafRow) -> [Value<'static>; 13] {
    let [inserts, updates, deletes] = [0, 1, 2].map(|at| row.written.map(|counts| Value::BigInt(counts[at])).into());
    [
        Value::word(subscription),
        Value::Oid(row.table),
        row.registered.map(|registered| Value::Oid(registered.table)).into(),
        Value::word(row.state),
        Value::Bool(row.receives_changes),
        row.registered.and_then(|registered| registered.lsn.clone()).into(),
        row.worker.map(Value::word).into(),
        row.rows_copied.map(Value::BigInt).into(),
        Value::printable(row.detail),
        inserts,
        updates,
        deletes,
        row.slow_path.map(Value::word).into(),
    ]
}
