//! Settings, and the capture of tree changes.

use super::Slot;
use crate::follow::Capture;
use crate::model::{Forest, Table};
use crate::plan::{Finding, FindingKind, Severity, Side, Statement};

const LIBRARY: &str = "pg_partrep";

pub fn check_wal_level(level: &str) -> Option<Finding> {
    let consequence = format!("With wal_level = {level} nothing can be published: set it to logical and restart.");
    let finding = FindingKind::WalLevel.error(None, consequence);
    (level != "logical").then(|| finding.fix_on(Side::Publisher, [Statement::SetWalLevel]))
}

/// `allowed` is `output_plugin_libraries`.
pub fn check_plugins(mut allowed: Vec<String>, slots: &[Slot], publishes: bool) -> Vec<Finding> {
    let in_use = slots.iter().filter_map(|slot| slot.plugin.as_deref()).chain(publishes.then_some("pgoutput"));
    let wanted = in_use.map(|plugin| (plugin, Severity::Error)).chain(publishes.then_some((LIBRARY, Severity::Info)));
    let mut findings = Vec::new();
    for (plugin, severity) in wanted {
        if !allowed.iter().any(|name| name == plugin) {
            let consequence =
                format!("No slot can decode with {plugin}, which output_plugin_libraries lacks: add it and reload.");
            allowed.push(plugin.to_owned());
            let fix = [Statement::SetList("output_plugin_libraries", allowed.clone())];
            findings
                .push(FindingKind::PluginNotAllowed.finding(severity, None, consequence).fix_on(Side::Publisher, fix));
        }
    }
    findings
}

/// For a server that follows a subscription.
pub fn check_preload(libraries: &[String]) -> Option<Finding> {
    let consequence = format!(
        "Since shared_preload_libraries lacks {LIBRARY}, a new leaf can stop apply until its next retry, and following ends at a restart."
    );
    let finding = FindingKind::NotPreloaded.warning(None, consequence);
    let fix = Statement::SetList("shared_preload_libraries", [libraries, &[LIBRARY.to_owned()]].concat());
    (!libraries.iter().any(|library| library.contains(LIBRARY))).then(|| finding.fix([fix]))
}

/// `forest` is what all of the database's publications send.
pub fn check_capture(capture: &Capture, forest: &Forest) -> Option<Finding> {
    let publish = Some(Statement::Publish);
    let incomplete = |consequence| FindingKind::CaptureIncomplete.warning(None, consequence);
    if capture.script.is_some() {
        let is_unwatched = |table: &&Table| table.logs_rows() && !table.reports_truncate && forest.is_routed(table);
        let mut unwatched = forest.tables.iter().filter(is_unwatched);
        let (first, more) = (unwatched.next()?, unwatched.count());
        let others = if more > 0 { format!(" or of {more} more leaves") } else { String::new() };
        let consequence = format!("A TRUNCATE of {}{others} is not sent to followers.", first.name);
        Some(Finding { relation: Some(first.name.clone()), ..incomplete(consequence) }.fix_on(Side::Publisher, publish))
    } else if capture.has_parts {
        let consequence = "Tree changes are not sent, because a part of what partrep.publish() set up was undone.";
        Some(incomplete(consequence.to_owned()).fix_on(Side::Publisher, publish))
    } else {
        let consequence =
            "Tree changes are not sent in the stream, so followers cannot tell the order of TRUNCATE, DROP and rows.";

        let finding = FindingKind::CaptureOff.info(None, consequence.to_owned());
        let has_trees = forest.tables.iter().any(Table::is_partitioned);
        has_trees.then(|| finding.fix_on(Side::Publisher, publish))
    }
}
