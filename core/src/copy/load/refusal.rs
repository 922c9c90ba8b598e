//! Why a subscription is not made.

use crate::error::Result;
use crate::model::Name;
use crate::plan::{Finding, FindingKind, Severity};

const MOST_SHOWN: usize = 10;

fn refuse(subscription: &str, causes: Vec<String>, hint: &str) -> Result<()> {
    if causes.is_empty() {
        return Ok(());
    }
    let rest = causes.len().checked_sub(MOST_SHOWN + 1).map(|more| format!("There are {} more.", more + 1));
    let detail: Vec<_> = causes.into_iter().take(MOST_SHOWN).chain(rest).collect();
    let message = format!("cannot create subscription \"{subscription}\"");
    Err(error!(NOT_IN_PREREQUISITE_STATE, "{message}").detail(detail.join("\n")).hint(hint))
}

fn refuse_errors(subscription: &str, findings: &[Finding], cured: &[FindingKind]) -> Result<()> {
    let errors =
        findings.iter().filter(|finding| finding.severity == Severity::Error && !cured.contains(&finding.kind));
    let causes = errors.map(|finding| format!("{}: {}", finding.kind, finding.consequence)).collect();
    refuse(subscription, causes, "partrep.diff(conninfo, publications) lists the findings, each with its fix.")
}

/// Checks the findings of `diff`. Tables and types are about to be made, and the plan will tell if one cannot be.
pub fn check_findings(subscription: &str, findings: &[Finding]) -> Result<()> {
    use FindingKind::{LeafName, MissingLeaf, MissingTable, MissingType};
    refuse_errors(subscription, findings, &[MissingLeaf, LeafName, MissingTable, MissingType])
}

/// Checks the findings of the planner, which leaves plain tables for us to register.
pub fn check_plan(subscription: &str, findings: &[Finding]) -> Result<()> {
    refuse_errors(subscription, findings, &[FindingKind::Unregistered])
}

pub fn check_empty(subscription: &str, holding_rows: &[Name]) -> Result<()> {
    let causes = holding_rows.iter().map(|name| format!("Table {name} already holds rows.")).collect();
    let hint = "Empty the tables. To keep their rows, use CREATE SUBSCRIPTION with copy_data = false, \
                then partrep.follow() and partrep.resync().";
    refuse(subscription, causes, hint)
}
