//! The order of the checks.

use std::collections::{HashMap, HashSet};

use super::differ::Differ;
use super::{LocalState, Subscribed, babelfish};
use crate::model::Forest;
use crate::plan::{Finding, FindingKind, Overlay, Statement};

/// The worst first, and in an order in which the fixes can run.
pub fn diff(publisher: &Forest, subscription: Option<Subscribed>, state: LocalState) -> Vec<Finding> {
    let mut differ = Differ {
        forest: publisher,
        subscription,
        state: &state,
        local: Overlay::new(state.server, subscription.map_or(0, |it| it.oid)),

        mappings: HashMap::new(),
        stands_for: HashMap::new(),
        handled: HashSet::new(),
        findings: Vec::new(),
    };
    differ.check_publications();
    differ.check_types();
    differ.supply_roots();
    differ.set_foreign_leaves_aside();
    differ.realign_bounds();
    let unfilled = differ.report_plan();

    let targets = differ.targets();
    differ.check_decoding(&targets);
    differ.check_columns(&targets);
    differ.check_keys(&targets);
    differ.check_gaps(&targets);
    differ.check_identities(&targets);
    differ.check_storage(&targets);
    differ.check_privileges(&targets);
    differ.check_registrations(&targets);
    differ.check_extra_leaves(&targets);
    differ.check_definitions();
    differ.check_sequences(&targets, &state.extras.sequences);

    let mut findings = differ.findings;
    findings.extend(unfilled);
    findings.extend(babelfish::compare(publisher, state.extras.babelfish.as_ref()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// Gives the planner's findings the fixes that a diff has for them, so that `status` and `sync` print
/// the same. They show no `missing_rows` afterwards, so its fix comes with that of its cause.
pub fn with_fixes_of_diff(findings: &mut [Finding], diff: &[Finding]) {
    let cause = |it: &Finding| {
        let is_of_column = matches!(it.kind, FindingKind::MissingColumn | FindingKind::ColumnType);
        (it.kind, it.relation.clone(), it.publisher.clone().filter(|_| is_of_column))
    };
    let by_cause: HashMap<_, _> = diff.iter().rev().map(|finding| (cause(finding), finding)).collect();
    for finding in findings {
        let Some(&same) = by_cause.get(&cause(finding)) else { continue };
        // The type of a partition key cannot be changed, but its rounding can be accepted.
        if same.fix.is_some() || same.kind != FindingKind::ColumnType {
            finding.fix.clone_from(&same.fix);
        }
        let rows = by_cause.get(&(FindingKind::MissingRows, same.relation.clone(), None));
        let loses_rows = matches!(same.kind, FindingKind::Unregistered | FindingKind::MissingColumn);
        if let Some((fix, rows)) = finding.fix.as_mut().zip(rows.filter(|rows| loses_rows && rows.fix.is_some())) {
            fix.statements = [&[Statement::Transaction(same.statements().to_vec())], rows.statements()].concat();
        }
    }
}
