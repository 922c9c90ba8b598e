//! The planner's tasks and findings, as findings of a diff.

use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;

use super::differ::{Differ, without_triggers};
use super::leftovers::stale;
use crate::model::{MAX_DEPTH, Oid, Table};
use crate::plan::{
    self, Action, Alteration, Evidence, Finding, FindingKind, Function, Overlay, Plan, Request, Role, Severity,
    Statement, Step, Task, Timing, bound_text,
};

/// The local DEFAULT that a task's table will be attached beside, by the task's table.
type Defaults = HashMap<Oid, (Rc<Table>, Rc<Table>)>;

impl<'a> Differ<'a> {
    /// Returns the findings about rows, whose fixes need all the others to have run.
    pub(super) fn report_plan(&mut self) -> Vec<Finding> {
        let Plan { mut tasks, findings, .. } = self.plan_with_free_names();
        self.note_pairs(&tasks);
        // A copy into a partitioned table fails until its partitions are there.
        tasks.sort_by_key(|task| {
            task.action == Action::Register && self.forest.table(task.table).is_some_and(Table::is_partitioned)
        });
        let defaults = self.defaults_beside(&tasks);
        let sync = self.sync_if_needed(&tasks, &defaults);

        let mut unfilled = Vec::new();
        let by_name: HashMap<_, _> = self.forest.tables.iter().map(|table| (&table.name, table)).collect();
        for finding in findings {
            let table = finding.relation.as_ref().and_then(|name| by_name.get(name).copied());
            let finding = self.complete(finding, table, &mut unfilled);
            self.findings.extend(finding);
        }
        let complete = self.complete_leaves(&tasks, sync.is_some());
        for task in &tasks {
            self.local.server.allow_cancel();
            let severity = self.report_task(task, &defaults, sync.as_ref());
            if self.subscription.is_some_and(|subscription| !subscription.followed) {
                let due = task.doubts().filter(|backlog| !complete.contains(&backlog.remote_oid));
                unfilled.extend(due.filter_map(|backlog| self.unfilled(backlog, severity)));
            }
        }
        unfilled.extend(self.stored_backlog());
        unfilled.into_iter().sorted_by_key(|it| it.severity).unique_by(|it| it.relation.clone()).collect()
    }

    /// Where a table's name is in the way, the planner goes no further until it is set aside.
    fn plan_with_free_names(&mut self) -> Plan {
        for _ in 0..MAX_DEPTH {
            let plan = self.plan();
            let frees_name = |it: &Finding| {
                it.kind == FindingKind::LeafName
                    && matches!(it.statements(), [Statement::Alter(_, Alteration::Rename(_))])
            };
            if !plan.findings.iter().any(frees_name) {
                return plan;
            }
            for finding in plan.findings.into_iter().filter(frees_name) {
                if let Some(holder) = finding.relation.as_ref().and_then(|name| self.local.table_named(name)) {
                    self.local.set_aside(&holder);
                    self.findings.push(finding.fix(self.local.commit()));
                }
            }
        }
        self.plan()
    }

    fn plan(&self) -> Plan {
        let (forest, subscription) = (self.forest, self.subscription);
        let mapped = subscription.iter().flat_map(|it| it.mappings).map(|mapping| mapping.remote_oid);
        let scope = Request::whole_scope(forest, mapped);
        let (subscription_name, native_copy, two_way) =
            subscription.map_or(("", false, false), |it| (it.name, !it.followed, it.two_way));
        let evidence = Evidence::default();
        let request = Request::new(forest, &scope, &Timing::Assumed, &evidence);
        let request = Request { subscription_name, asked: true, native_copy, two_way, previews: true, ..request };
        plan::plan(request, self.local.clone())
    }

    fn note_pairs(&mut self, tasks: &[Task]) {
        let planned = tasks.iter().flat_map(Task::mappings);
        for mapping in self.subscription.iter().flat_map(|it| it.mappings).chain(planned) {
            self.mappings.insert(mapping.remote_oid, mapping.clone());
            self.stands_for.extend(mapping.local.map(|local| (local, mapping.remote_oid)));
        }
    }

    fn defaults_beside(&self, tasks: &[Task]) -> Defaults {
        let mut by_parent = HashMap::new();
        let adding = tasks.iter().filter(|task| matches!(task.action, Action::Create | Action::Attach));
        let beside = |task: &Task| {
            let parent = self.counterpart(self.forest.table(task.table)?.parent?)?;
            let default = by_parent.entry(parent.oid).or_insert_with(|| self.local.default_of(&parent)).clone()?;
            Some((task.table, (parent, default)))
        };
        adding.filter_map(beside).collect()
    }

    /// Plain SQL cannot wait for apply or keep mappings. `sync` then stands for every task, since
    /// the statements of one would fail after it.
    fn sync_if_needed(&self, tasks: &[Task], defaults: &Defaults) -> Option<Statement> {
        let subscription = self.subscription?;
        let is_written = |default: &Rc<Table>| self.local.receives(default) || self.local.holds_rows(default);
        let distinct: HashMap<_, _> = defaults.values().map(|(_, default)| (default.oid, default)).collect();
        let needed = subscription.followed
            || !subscription.mappings.is_empty()
            || tasks.iter().any(|task| task.action.can_be_put_off())
            || distinct.into_values().any(is_written);
        needed.then(|| Function::Sync.on(subscription.name))
    }

    /// Returns how bad it is.
    fn report_task(&mut self, task: &Task, defaults: &Defaults, sync: Option<&Statement>) -> Severity {
        let beside = defaults.get(&task.table);
        let (table, local) = (self.forest.table(task.table), self.counterpart(task.table));
        let stranded = beside.filter(|(parent, default)| {
            let bound = table.and_then(|table| table.bound.as_ref());
            bound.is_some_and(|bound| self.local.server.stranded_rows(parent, default, bound).is_some())
        });
        let Some(finding) = self.describe(task, local.as_deref(), beside.is_some()) else {
            return Severity::Info;
        };
        let (severity, fix) =
            (finding.severity, sync.map_or_else(|| self.script(task, stranded.is_some()), |sync| vec![sync.clone()]));
        self.findings.push(finding.fix(fix));
        if let Some(((_, default), table)) = stranded.zip(table) {
            let consequence = format!(
                "Rows of {} sit in {}, and keep that partition from being added unless they are moved, as its fix does.",
                table.name, default.name
            );
            let finding = FindingKind::RowsInDefault.warning(&default.name, consequence);
            self.findings.push(finding.sides(bound_text(table), "DEFAULT").fix(sync.cloned()));
        }
        if let Some(local) = local {
            let changes_keys = task.steps.iter().any(changes_keys);
            match task.action {
                Action::Adopt | Action::SetIdentity if changes_keys => {
                    self.handled.insert((FindingKind::ReplicaIdentity, local.oid))
                }
                Action::AddColumn => self.handled.insert((FindingKind::MissingColumn, local.oid)),
                action if action.can_be_put_off() => self.handled.insert((FindingKind::StaleRegistration, local.oid)),
                _ => false,
            };
            if matches!(task.action, Action::Adopt | Action::Attach | Action::Rename) {
                self.local.note_name(&local, &task.relation);
            }
        }
        severity
    }

    fn describe(&self, task: &Task, local: Option<&Table>, has_default: bool) -> Option<Finding> {
        let (name, table) = (&task.relation, self.forest.table(task.table));
        let say =
            |level, kind: FindingKind, text: &str| Some(kind.finding(level, name, format!("Table {name} {text}.")));
        let registers =
            self.subscription.is_some() && task.steps.iter().any(|step| matches!(step, Step::Register { .. }));
        let old_name = local.map(|local| &local.name).filter(|&old| old != name);
        match (task.action, table, old_name) {
            (Action::Create | Action::Attach, Some(table), _) => Some(self.missing_leaf(table, local, has_default)),
            (Action::Adopt | Action::Rename, Some(table), Some(old)) => {
                let (severity, effect) = match self.forest.is_target(table) {
                    true => (Severity::Error, "so its first change will stop apply"),
                    false => (Severity::Info, "which does not matter while its changes bear another name"),
                };
                say(severity, FindingKind::LeafName, &format!("is called {old} here, {effect}"))
                    .map(|it| it.sides(name, old))
            }
            (Action::Adopt | Action::Register, ..) if registers => {
                let text = "is unknown to the subscription, which skips its changes in silence";
                say(Severity::Error, FindingKind::Unregistered, text)
            }
            (Action::AddColumn, Some(table), _) => Some(self.new_columns(table, local?)),
            (Action::AlterColumns, ..) => say(
                Severity::Warning,
                FindingKind::ColumnDefinition,
                "has changed its columns on the publisher, which is yet to be followed here",
            ),
            (Action::SetIdentity, ..) => {
                say(Severity::Info, FindingKind::ReplicaIdentity, "has new keys on the publisher")
            }
            (Action::Unregister, ..) if !self.is_listed(table) => {
                Some(stale(name, if self.is_followed() { Severity::Info } else { Severity::Warning }))
            }
            (Action::Detach | Action::Drop | Action::Keep, ..) => {
                let text = "has left its tree on the publisher, which is yet to be followed here";
                say(Severity::Info, FindingKind::ExtraLeaf, text)
            }
            _ => None,
        }
    }

    fn missing_leaf(&self, table: &Table, local: Option<&Table>, has_default: bool) -> Finding {
        let below = self.forest.subtree(table);
        let by_name = below.iter().any(|table| self.forest.is_target(table));
        let state = if local.is_some() { "is not attached" } else { "does not exist" };
        let (severity, effect) = match local {
            _ if !table.is_partitioned() && !table.logs_rows() => (Severity::Info, "but none of its changes are sent"),
            Some(local) if by_name && (self.subscription.is_none() || self.local.is_registered(local)) => {
                (Severity::Warning, "so its rows cannot be read through its parent")
            }
            Some(_) if by_name => (Severity::Error, "and its changes are skipped in silence"),
            _ if has_default && !by_name => (Severity::Warning, "so its rows go to the DEFAULT"),
            _ => (Severity::Error, "so its first change will stop apply"),
        };
        FindingKind::MissingLeaf
            .finding(severity, &table.name, format!("Partition {} {state} here, {effect}.", table.name))
            .sides(bound_text(table), local.map_or_else(|| "nothing".to_owned(), bound_text))
    }

    /// For the user's session, where a new table would be the user's.
    fn script(&self, task: &Task, moves_rows: bool) -> Vec<Statement> {
        let owner = task.steps.iter().rev().find_map(|step| match step {
            Step::Sql { role: Role::Named(owner), .. } => Some(owner),
            _ => None,
        });
        let statement = |step: &Step| match step {
            Step::Register { table, copy } => self.call(Function::Register { table: table.clone(), copy: *copy }),
            Step::Remember { made: Some(table), .. } if *owner? != self.state.caller => {
                Some(Alteration::SetOwner(owner?.clone()).on(table))
            }
            Step::Sql { statement, .. } => Some(statement.clone()),
            Step::FirstOf(_) => Some(Statement::Stored(plan::script(&step.statements("")))),
            _ => None,
        };
        let statements = task.steps.iter().filter_map(statement).collect();
        if moves_rows { without_triggers(statements) } else { statements }
    }

    /// The planner's own fixes leave the rest to the next reconciliation, which a diff cannot count on.
    fn complete(&mut self, finding: Finding, table: Option<&Table>, unfilled: &mut Vec<Finding>) -> Option<Finding> {
        let Some(name) = finding.relation.clone() else { return Some(finding) };
        let local = self.local.table_named(&name).filter(|local| !Overlay::is_planned(local));
        let register = |copy| self.call(Function::Register { table: name.clone(), copy });
        let fix = match (finding.kind, table, &local) {
            // `check_columns` reports these, with what becomes of the older rows.
            (FindingKind::MissingColumn | FindingKind::ColumnType, ..) => return None,
            (FindingKind::NotCarried, ..) if finding.consequence.starts_with("Cannot carry column") => return None,
            (FindingKind::MissingTable | FindingKind::MissingLeaf, Some(table), None)
                if finding.statements().iter().any(|it| matches!(it, Statement::CreateTable { .. })) =>
            {
                let register = register(true).filter(|_| self.forest.is_target(table));
                finding.statements().iter().cloned().chain(register).collect()
            }
            (FindingKind::Unregistered, _, Some(local)) => {
                let is_empty = !self.local.holds_rows(local);
                let consequence = format!("Table {name} may lack rows that were skipped.");
                unfilled.extend(self.missing_rows(Severity::Error, &name, consequence).filter(|_| !is_empty));
                vec![register(is_empty)?]
            }
            (FindingKind::UnsupportedLeaf, Some(table), _) if finding.fix.is_some() => {
                let consequence = format!("Table {name} lacks the changes that were made while it was unlogged.");
                let holder = self.holder_name(table.oid).unwrap_or(name);
                unfilled.extend(self.missing_rows(finding.severity, &holder, consequence));
                return Some(finding);
            }
            // The worker waits for this fix, and then fills the new partition.
            (FindingKind::BoundMismatch, ..) if self.is_followed() => return Some(finding),
            (FindingKind::BoundMismatch, ..) if finding.severity > Severity::Error => {
                return Some(Finding { severity: Severity::Info, fix: None, ..finding });
            }
            // Its fix takes the table's rows out of the tree.
            (FindingKind::BoundMismatch, _, Some(local)) if self.local.holds_rows(local) => Vec::new(),
            (FindingKind::DifferentLayout, _, Some(local)) => {
                self.handled.insert((FindingKind::DifferentLayout, local.oid));
                self.close_gap(local)
            }
            _ => return Some(finding),
        };
        Some(finding.fix(fix))
    }
}

fn changes_keys(step: &Step) -> bool {
    use Alteration::{AddKey, DropConstraint, SetIdentity, UseIndex};
    let Step::Sql { statement: Statement::Alter(_, alteration), .. } = step else {
        return matches!(step, Step::FirstOf(_));
    };
    matches!(alteration, AddKey { .. } | DropConstraint(_) | SetIdentity(_) | UseIndex { .. })
}
