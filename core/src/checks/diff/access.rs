//! Local tables that apply cannot write to, or that do not keep what it writes.

use std::collections::HashMap;

use itertools::Itertools;

use super::Denial;
use super::differ::{Differ, Target};
use crate::model::{Actions, Kind, Table};
use crate::plan::{Alteration, Finding, FindingKind, Grant, Statement, distinct};
use crate::sql::identifier;

fn is_needed(privilege: &str, actions: Actions) -> bool {
    match privilege {
        "SELECT" => actions.update || actions.delete,
        "UPDATE" => actions.update,
        "DELETE" => actions.delete,
        "TRUNCATE" => actions.truncate,
        // The first copy inserts, whatever is published.
        _ => true,
    }
}

pub(super) fn foreign_leaf(local: &Table) -> Finding {
    let consequence = format!("Table {} is a foreign table here, so its first change will stop apply.", local.name);
    FindingKind::UnsupportedLeaf.error(&local.name, consequence).sides("table", "foreign table")
}

impl Differ<'_> {
    pub(super) fn check_storage(&mut self, targets: &[Target]) {
        for local in targets.iter().flat_map(|target| self.local.leaves(&target.local)) {
            if local.kind == Kind::Foreign {
                self.findings.extend(self.may_get_rows(&local).then(|| foreign_leaf(&local)));
            } else if local.unlogged && self.original(&local).is_none_or(Table::logs_rows) {
                let consequence = format!("Table {} is unlogged here, so a crash will empty it for good.", local.name);
                let finding = FindingKind::UnsupportedLeaf.warning(&local.name, consequence);
                let fix = [Alteration::SetLogged.on(&local.name)];
                self.findings.push(finding.sides("logged", "unlogged").fix(fix));
            }
        }
    }

    /// Where the publisher's partitions are mirrored, one without an original stays untouched.
    fn may_get_rows(&self, local: &Table) -> bool {
        match self.original(local) {
            Some(published) => published.logs_rows() || published.is_partitioned(),
            None => local.is_default() || self.local.parent(local).is_none_or(|parent| !self.is_mirror(&parent)),
        }
    }

    pub(super) fn check_privileges(&mut self, targets: &[Target]) {
        let written = |target: &Target| {
            let (own, leaves) = (target.local.oid, self.local.leaves(&target.local));
            let leaves = leaves.into_iter().filter(|leaf| leaf.oid != own && self.may_get_rows(leaf));
            leaves.map(|leaf| leaf.oid).chain([own]).map(|table| (table, own)).collect::<Vec<_>>()
        };
        let denials = self.state.probe.denials(&targets.iter().flat_map(written).collect::<Vec<_>>());
        let actions: HashMap<_, _> = targets.iter().map(|target| (target.local.oid, target.route.actions)).collect();
        let findings =
            denials.iter().filter_map(|it| Some(denied(it, &*self.local.table(it.table)?, *actions.get(&it.target)?)));
        self.findings.extend(distinct(findings.flatten()));
    }
}

fn denied(denial: &Denial, table: &Table, actions: Actions) -> Vec<Finding> {
    let (name, role, owner) = (&table.name, identifier(&denial.role), identifier(&denial.subscription_owner));
    let schema = identifier(&name.schema);
    let lacking = denial.lacking.iter().filter(|it| is_needed(it, actions)).join(", ");
    let grant = Grant { privilege: lacking.clone(), grantee: Some(denial.role.clone()), ..Grant::default() };
    let to = || denial.subscription_owner.clone();
    let mut findings = Vec::new();
    let mut deny = |cause: String, fix: Option<Statement>| {
        findings.push(FindingKind::NoPrivilege.error(name, format!("{cause}, which will stop apply.")).fix(fix));
    };
    if !denial.may_become {
        let fix = Statement::GrantRole { role: denial.role.clone(), to: to() };
        deny(format!("Role {owner} cannot become {role}, the owner of its tables"), Some(fix));
    }
    if !denial.may_use_schema && denial.table == denial.target {
        let fix = Statement::GrantUsage { schema: name.schema.clone(), to: to() };
        deny(format!("Role {owner} cannot use schema {schema}"), Some(fix));
    }
    if !lacking.is_empty() {
        let fix = Statement::Grant(name.clone(), grant);
        deny(format!("Apply runs as {role} and lacks {lacking} on {name}"), Some(fix));
    }
    if denial.row_security {
        deny(format!("Apply runs as {role} and is subject to row-level security on {name}"), None);
    }
    findings
}
