//! `diff`, `subscription_state` and `diagnose`.

use partrep_core::checks::diagnose::state::Row;
use partrep_core::error::Error;
use partrep_core::model::parse_versioned;
use partrep_core::plan::finding::Finding;

use crate::catalog::cached;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::checks::{compare, diagnose, diff, leaves};
use crate::follow::registration;
use crate::pg::call::{Call, Value};
use crate::pg::error::{OrRaise, raise};
use crate::pg::libpq::Address;
use crate::pg::text::printable;
use crate::pg::{role, spi, xact};

sql_function!("partrep_diff_subscription", |call| {
    let subscription = &owned(call);
    let findings = diff::diff(subscription, &Publisher::connect(&subscription.address()));
    call.stream(findings.into_iter().map(|finding| finding_row(Some(&subscription.name), finding)))
});

sql_function!("partrep_diff_conninfo", |call| {
    let address = address_for_caller(call.required_text(0, "conninfo"));
    let publications = cached::parse_publications(&call.required_text(1, "publications"));
    let findings = compare::compare(&Publisher::connect(&address), &publications, None);
    call.stream(findings.into_iter().map(|finding| finding_row(None, finding)))
});

sql_function!("partrep_diff_description", |call| {
    let description = parse_versioned("description", call.required_text(0, "description").as_bytes());
    let with_hint = |error: Error| Error { hint: error.hint.clone().or(Some(DESCRIPTION_HINT.into())), ..error };
    let findings = compare::compare_with(description.map_err(with_hint).or_raise());
    call.stream(findings.into_iter().map(|finding| finding_row(None, finding)))
});

sql_function!("partrep_diagnose", |call| {
    call.stream(diagnose::diagnose().into_iter().map(|(name, finding)| finding_row(name.as_deref(), finding)))
});

sql_function!("partrep_subscription_state", |call| {
    let subscriptions = match call.text(0).map(|name| Subscription::named(&name)) {
        Some(subscription) if subscription.is_visible() => vec![subscription],
        Some(subscription) => {
            let message = format!("must be owner of subscription {} or a member of pg_monitor", subscription.name);
            raise(error!(INSUFFICIENT_PRIVILEGE, "{message}"))
        }
        None => Subscription::all().into_iter().filter(Subscription::is_visible).collect(),
    };
    call.stream(subscriptions.iter().flat_map(|it| leaves::map_rows(it, |row| state_row(&it.name, row))))
});

sql_function!("partrep_register", |call| {
    xact::require_writable("register()");
    registration::register(&owned(call), call.required_oid(1, "relation"), call.required_boolean(2, "copy_data"));
});

sql_function!("partrep_unregister", |call| {
    xact::require_writable("unregister()");
    registration::unregister(&owned(call), call.required_oid(1, "relation"));
});

const DESCRIPTION_HINT: &str = "Pass the result of partrep.describe() on the publisher.";

/// An untyped literal picks this form of `diff`, so the text may be a description or hold a password.
fn owned(call: &Call) -> Subscription {
    let name = call.required_text(0, "subscription");
    let is_name = || Subscription::all().iter().any(|subscription| subscription.name == name);
    if (name.contains(['=', '{']) || name.contains("://")) && !is_name() {
        let hint =
            "A connection string needs the publications as a second argument, and a description a cast to jsonb.";
        raise(error!(UNDEFINED_OBJECT, "the argument is not the name of a subscription").hint(hint));
    }
    Subscription::owned(&name)
}

/// Raises unless the caller could create a subscription.
pub(super) fn address_for_caller(conninfo: String) -> Address {
    let is_superuser = role::is_superuser(role::current());
    let sql = "SELECT oid FROM pg_roles WHERE rolname = 'pg_create_subscription' AND pg_has_role(oid, 'USAGE')
               AND has_database_privilege(current_database(), 'CREATE')";
    if !is_superuser && spi::query(sql, &[]).is_empty() {
        let error = error!(INSUFFICIENT_PRIVILEGE, "permission denied to connect to a publisher");
        raise(error.detail("It needs the same rights as CREATE SUBSCRIPTION."));
    }
    Address { conninfo, needs_password: !is_superuser }
}

fn finding_row(subscription: Option<&str>, finding: Finding) -> Vec<Value> {
    let text = |text: Option<String>| text.as_deref().map(printable).into();
    let (run_on, fix) = finding.fix.unzip();
    vec![
        Value::word(finding.severity),
        Value::word(finding.kind),
        subscription.map(Value::word).into(),
        text(finding.relation.map(|name| name.to_string())),
        text(finding.publisher),
        text(finding.subscriber),
        text(Some(finding.consequence)),
        fix.into(),
        run_on.map(Value::word).into(),
    ]
}

fn state_row(subscription: &str, row: Row) -> Vec<Value> {
    vec![
        Value::word(subscription),
        Value::Oid(row.table),
        row.registered.map(|registered| Value::Oid(registered.table)).into(),
        Value::word(row.state),
        row.receives_changes.into(),
        row.registered.and_then(|registered| registered.lsn.clone()).into(),
        row.worker.map(Value::word).into(),
        row.rows_copied.map(Value::BigInt).into(),
        row.detail.as_deref().map(printable).into(),
    ]
}
