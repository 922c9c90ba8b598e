//! Every check of this server, in both its roles.

use std::collections::HashSet;

use partrep_core::checks::diagnose::{ExtensionTable, setup, slots, subscriptions, trees as tree_checks};
use partrep_core::model::{Forest, Oid, Table};
use partrep_core::plan::{Finding, Mapping, distinct};

use super::health;
use crate::catalog::babelfish::Catalogs;
use crate::catalog::{Local, Publisher, Subscription, cached, oids, partman, rows, trees};
use crate::pg::{OrRaise, SERVER_VERSION, process, raise, role, settings, text, xact};
use crate::state::{Following, Report, store};

/// The worst first, each with its subscription.
pub fn diagnose() -> Vec<(Option<String>, Finding)> {
    let subscriptions = Subscription::all();
    let visible: Vec<_> = subscriptions.iter().filter(|subscription| subscription.is_visible()).collect();
    if visible.is_empty() && !role::has_rights_of(role::current(), role::named("pg_monitor")) {
        let error = error!(INSUFFICIENT_PRIVILEGE, "permission denied to diagnose this server");
        raise(error.detail("Only members of pg_monitor and owners of a subscription may."));
    }
    let general = as_publisher().into_iter().chain(as_subscriber(&subscriptions));
    let mut findings: Vec<_> = general.map(|finding| (None, finding)).collect();
    // A standby has the primary's subscriptions, and runs none.
    for subscription in visible.into_iter().filter(|_| !process::is_standby()) {
        let name = || Some(subscription.name.clone());
        findings.extend(of_subscription(subscription).into_iter().map(|finding| (name(), finding)));
    }
    findings.sort_by_key(|(_, finding)| finding.severity);
    findings
}

fn list_setting(name: &str) -> Option<Vec<String>> {
    text::file_names(&settings::value(name)?)
}

fn as_publisher() -> Vec<Finding> {
    let (names, slots) = (cached::publication_names(), health::slots(&Local));
    let mut findings: Vec<_> = slots.iter().flat_map(slots::Slot::check).collect();
    if let Some(allowed) = list_setting("output_plugin_libraries") {
        findings.extend(setup::check_plugins(allowed, &slots, !names.is_empty()));
    }
    if names.is_empty() {
        return findings;
    }
    findings.extend(settings::value("wal_level").and_then(|level| setup::check_wal_level(&level)));
    findings.extend(health::publisher_pools(&Local).check(false));
    let forest = Forest::new(super::preview::describe(&names)).or_raise();
    findings.extend(setup::check_capture(&trees::capture(&Local), &forest));
    let extension_tables: Vec<ExtensionTable> = rows(&Local, include_str!("sql/extension_tables.sql"), &[]);
    findings.extend(extension_tables.into_iter().map(Finding::from));
    // Which publications a subscriber combines is not known here.
    let warnings = names.iter().flat_map(|name| super::preview::warnings(std::slice::from_ref(name)));
    findings.extend(distinct(warnings));
    findings
}

fn as_subscriber(subscriptions: &[Subscription]) -> Vec<Finding> {
    let followed: Vec<_> = subscriptions.iter().filter(|it| Following::of(it.oid).is_some()).collect();
    let mappings: Vec<Mapping> = followed.iter().flat_map(|it| store::all(it.oid)).collect();
    let mut findings = leaves_running_out(&mappings.iter().filter_map(|mapping| mapping.local).collect());
    if process::is_standby() {
        return findings;
    }
    let copy_is_due = subscriptions.iter().any(|it| it.enabled && it.tables_being_copied() > 0);
    findings.extend(health::subscriber_pools().check(copy_is_due));
    if !followed.is_empty() {
        findings.extend(setup::check_preload(&list_setting("shared_preload_libraries").unwrap_or_default()));
    }
    let roots: Vec<_> =
        mappings.iter().filter(|it| it.parent.is_none() && it.published).filter_map(|it| it.local).collect();
    if let Some((config, maintained)) = partman::maintained().filter(|_| !roots.is_empty()) {
        let mut roots = trees::tables(&Local, &roots);
        roots.retain(|root| maintained.contains(&root.name.unquoted()));
        findings.extend(roots.iter().map(|root| tree_checks::maintained_twice(&root.name, &config)));
    }
    findings
}

/// A followed table gets its leaves from the publisher.
fn leaves_running_out(followed: &HashSet<Oid>) -> Vec<Finding> {
    let mut levels = oids(&Local, include_str!("sql/time_ranged.sql"), &[]);
    levels.retain(|oid| !followed.contains(oid));
    let forest = trees::local_forest(&levels);
    let check = |table: &Table| {
        let partitions: Vec<_> = forest.children(table.oid).collect();
        tree_checks::check_leaves_left(table, &partitions, health::seconds_from_now)
    };
    levels.iter().filter_map(|&oid| forest.table(oid)).filter_map(check).collect()
}

fn scans_for_each_row(subscription: &Subscription, publisher: &Publisher) -> Vec<Finding> {
    let can_use_any_index = SERVER_VERSION >= 160000;
    let tables: Vec<subscriptions::Unindexed> =
        rows(&Local, include_str!("sql/unindexed.sql"), &[&subscription.oid, &can_use_any_index]);
    if tables.is_empty() {
        return Vec::new();
    }
    let forest = trees::published(publisher, &subscription.publications, &[]);
    tables.iter().filter_map(|table| table.check(&forest, can_use_any_index)).collect()
}

fn of_subscription(subscription: &Subscription) -> Vec<Finding> {
    let activity = health::activity(subscription.oid);
    let against_publisher = || {
        let publisher = Publisher::connect(&subscription.address());
        let mut findings = super::diff::diff(subscription, &publisher);
        findings.extend(scans_for_each_row(subscription, &publisher));
        if Catalogs::of(&publisher).is_some() {
            findings.extend(tree_checks::published_by_leaf(&trees::published(
                &publisher,
                &subscription.publications,
                &[],
            )));
        }
        findings.extend(health::publisher_pools(&publisher).check(activity.tables_not_ready > 0));
        findings.extend(subscription.slot.iter().flat_map(|own| slots::check_own(own, &health::slots(&publisher))));
        findings
    };
    // Causes come before symptoms, and their fixes before the subscription is enabled.
    let mut findings = match role::has_rights_of(role::current(), subscription.owner) {
        true => xact::subtransaction(against_publisher).unwrap_or_else(|error| vec![subscriptions::unexamined(&error)]),
        false => vec![subscriptions::not_owned()],
    };
    findings.extend(activity.check(&subscription.name));
    let report = Following::of(subscription.oid).and_then(|_| Report::of(subscription.oid));
    let following =
        report.and_then(|report| subscriptions::check_following(report.verdict_now(subscription), &findings));
    findings.extend(following);
    findings
}
