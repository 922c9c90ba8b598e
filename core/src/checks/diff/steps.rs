//! The planner's tasks and findings, as findings of a diff.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::sketch::Sketch;
use super::{Differ, bound_text, script, without_triggers};
use crate::model::{MAX_DEPTH, Oid, Table};
use crate::plan::finding::{Finding, Severity, Side};
use crate::plan::{self, Action, Evidence, Op, Plan, Request, Role, Subscriber, Task, Timing};
use crate::sql;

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
        let by_name: HashMap<_, _> = self.forest.tables().iter().map(|table| (&table.name, table)).collect();
        for finding in findings {
            let table = finding.relation.as_ref().and_then(|name| by_name.get(name).copied());
            let finding = self.complete(finding, table, &mut unfilled);
            self.findings.extend(finding);
        }
        let complete = self.complete_leaves(&tasks, sync.is_some());
        for task in &tasks {
            self.local.allow_cancel();
            let severity = self.report_task(task, defaults.get(&task.table), sync.as_ref());
            if self.subscription.is_some_and(|subscription| !subscription.followed) {
                let due = task.backlog().filter(|backlog| !complete.contains(&backlog.publisher));
                unfilled.extend(due.filter_map(|backlog| self.unfilled(backlog, severity)));
            }
        }
        unfilled.extend(self.stored_backlog());
        unfilled.sort_by_key(|finding| finding.severity);
        let mut seen = HashSet::new();
        unfilled.retain(|finding| seen.insert(finding.relation.clone()));
        unfilled
    }

    /// Where a table's name is in the way, the planner goes no further until it is set aside.
    fn plan_with_free_names(&mut self) -> Plan {
        for _ in 0..MAX_DEPTH {
            let plan = self.plan();
            let frees_name = |it: &Finding| {
                it.kind == "leaf_name" && it.fix.as_ref().is_some_and(|fix| fix.1.contains(" RENAME TO "))
            };
            if !plan.findings.iter().any(frees_name) {
                return plan;
            }
            for finding in plan.findings.into_iter().filter(frees_name) {
                if let Some(holder) = finding.relation.as_ref().and_then(|name| self.local.table_named(name)) {
                    let fix = self.set_aside(&holder);
                    self.findings.push(finding.fix(Side::Subscriber, fix));
                }
            }
        }
        self.plan()
    }

    fn plan(&self) -> Plan {
        let (forest, subscription) = (self.forest, self.subscription);
        let recorded = subscription.iter().flat_map(|it| it.records).map(|record| record.publisher);
        let dropped = recorded.filter(|&oid| forest.table(oid).is_none());
        let scope: Vec<_> = forest.tables().iter().map(|table| table.oid).chain(dropped).collect();
        let request = Request {
            publisher: forest,
            scope: &scope,
            subscription: subscription.map_or(0, |it| it.oid),
            subscription_name: subscription.map_or("", |it| it.name),
            timing: &Timing::Assumed,
            evidence: &Evidence::default(),
            asked: true,
            native_copy: subscription.is_some_and(|it| !it.followed),
            two_way: subscription.is_some_and(|it| it.two_way),
        };
        plan::plan(request, &self.local)
    }

    fn note_pairs(&mut self, tasks: &[Task]) {
        let planned = tasks.iter().flat_map(|task| &task.ops).filter_map(|op| match op {
            Op::Remember { record, .. } => Some(record.as_ref()),
            _ => None,
        });
        for record in self.subscription.iter().flat_map(|it| it.records).chain(planned) {
            self.records.insert(record.publisher, record.clone());
            self.stands_for.extend(record.local.map(|local| (local, record.publisher)));
        }
    }

    fn defaults_beside(&self, tasks: &[Task]) -> Defaults {
        let mut by_parent = HashMap::new();
        let arriving = tasks.iter().filter(|task| matches!(task.action, Action::Create | Action::Attach));
        let beside = |task: &Task| {
            let parent = self.counterpart(self.forest.table(task.table)?.parent?)?;
            let default = by_parent.entry(parent.oid).or_insert_with(|| self.local.default_of(&parent)).clone()?;
            Some((task.table, (parent, default)))
        };
        arriving.filter_map(beside).collect()
    }

    /// Plain SQL cannot wait for apply or keep records. `sync` then stands for every task, since
    /// the statements of one would fail after it.
    fn sync_if_needed(&self, tasks: &[Task], defaults: &Defaults) -> Option<String> {
        let subscription = self.subscription?;
        let is_written = |default: &Rc<Table>| {
            self.local.subtree(default).iter().any(|table| self.is_registered(table)) || self.local.holds_rows(default)
        };
        let distinct: HashMap<_, _> = defaults.values().map(|(_, default)| (default.oid, default)).collect();
        let needed = subscription.followed
            || !subscription.records.is_empty()
            || tasks.iter().any(|task| task.action.can_be_put_off())
            || distinct.into_values().any(is_written);
        needed.then(|| sql::call("sync", subscription.name, ""))
    }

    /// Returns how bad it is.
    fn report_task(&mut self, task: &Task, beside: Option<&(Rc<Table>, Rc<Table>)>, sync: Option<&String>) -> Severity {
        let (table, local) = (self.forest.table(task.table), self.counterpart(task.table));
        let stranded = beside.filter(|(parent, default)| {
            let bound = table.and_then(|table| table.bound.as_ref());
            bound.is_some_and(|bound| self.local.stranded_rows(parent, default, bound).is_some())
        });
        let Some(finding) = self.describe(task, table, local.as_deref(), beside.is_some()) else {
            return Severity::Info;
        };
        let (severity, fix) = (finding.severity, sync.cloned().or_else(|| self.script(task, stranded.is_some())));
        self.findings.push(finding.fix(Side::Subscriber, fix));
        if let Some(((_, default), table)) = stranded.zip(table) {
            let consequence = format!(
                "Rows of {} sit in {}, and keep that partition from being added unless they are moved, as its fix does.",
                table.name, default.name
            );
            let finding = Finding::new(Severity::Warning, "rows_in_default", &default.name, consequence);
            self.findings.push(finding.sides(bound_text(table), "DEFAULT").fix(Side::Subscriber, sync.cloned()));
        }
        if let Some(local) = local {
            let changes_keys = task.ops.iter().any(|op| matches!(op, Op::Sql { .. }));
            match task.action {
                Action::Adopt | Action::SetIdentity if changes_keys => {
                    self.handled.insert(("replica_identity", local.oid))
                }
                Action::AddColumn => self.handled.insert(("missing_column", local.oid)),
                action if action.can_be_put_off() => self.handled.insert(("stale_registration", local.oid)),
                _ => false,
            };
            if matches!(task.action, Action::Adopt | Action::Attach | Action::Rename) {
                self.local.rename(&local, &task.relation);
            }
        }
        severity
    }

    fn describe(
        &self,
        task: &Task,
        table: Option<&Table>,
        local: Option<&Table>,
        has_default: bool,
    ) -> Option<Finding> {
        let name = &task.relation;
        let say =
            |severity, kind, text: &str| Some(Finding::new(severity, kind, name, format!("Table {name} {text}.")));
        let registers = self.subscription.is_some() && task.ops.iter().any(|op| matches!(op, Op::Register { .. }));
        let old_name = local.map(|local| &local.name).filter(|&old| old != name);
        match (task.action, table, old_name) {
            (Action::Create | Action::Attach, Some(table), _) => Some(self.missing_leaf(table, local, has_default)),
            (Action::Adopt | Action::Rename, Some(table), Some(old)) => {
                let (severity, effect) = match self.forest.is_target(table) {
                    true => (Severity::Error, "so its first change will stop apply"),
                    false => (Severity::Info, "which does not matter while its changes bear another name"),
                };
                say(severity, "leaf_name", &format!("is called {old} here, {effect}")).map(|it| it.sides(name, old))
            }
            (Action::Adopt | Action::Register, ..) if registers => say(
                Severity::Error,
                "unregistered",
                "is unknown to the subscription, which skips its changes in silence",
            ),
            (Action::AddColumn, Some(table), _) => Some(self.new_columns(table, local?)),
            (Action::SetIdentity, ..) => say(Severity::Info, "replica_identity", "has new keys on the publisher"),
            (Action::Unregister, ..) if !self.is_listed(table) => {
                let followed = self.subscription.is_some_and(|it| it.followed);
                Some(super::leftovers::stale(name, if followed { Severity::Info } else { Severity::Warning }))
            }
            (Action::Detach | Action::Drop | Action::Keep, ..) => say(
                Severity::Info,
                "extra_leaf",
                "has left its tree on the publisher, which is yet to be followed here",
            ),
            _ => None,
        }
    }

    fn missing_leaf(&self, table: &Table, local: Option<&Table>, has_default: bool) -> Finding {
        let below = self.forest.subtree(table);
        let by_name = below.iter().any(|table| self.forest.is_target(table));
        let state = if local.is_some() { "is not attached" } else { "does not exist" };
        let (severity, effect) = match local {
            _ if !table.is_partitioned() && !table.logs_rows() => (Severity::Info, "but none of its changes are sent"),
            Some(local) if by_name && (self.subscription.is_none() || self.is_registered(local)) => {
                (Severity::Warning, "so its rows cannot be read through its parent")
            }
            Some(_) if by_name => (Severity::Error, "and its changes are skipped in silence"),
            _ if has_default && !by_name => (Severity::Warning, "so its rows go to the DEFAULT"),
            _ => (Severity::Error, "so its first change will stop apply"),
        };
        Finding::new(severity, "missing_leaf", &table.name, format!("Partition {} {state} here, {effect}.", table.name))
            .sides(bound_text(table), local.map_or_else(|| "nothing".to_owned(), bound_text))
    }

    /// For the user's session, where a new table would be the user's.
    fn script(&self, task: &Task, moves_rows: bool) -> Option<String> {
        let owner = task.ops.iter().rev().find_map(|op| match op {
            Op::Sql { role: Role::Named(owner), .. } => Some(owner),
            _ => None,
        });
        let statement = |op: &Op| match op {
            Op::Register { table, copy } => self.register(table, *copy),
            Op::Remember { made: Some(table), .. } => self.give_to(owner?, table),
            Op::Sql { statement, .. } => Some(statement.clone()),
            _ => None,
        };
        let statements = task.ops.iter().filter_map(statement).collect();
        script(if moves_rows { without_triggers(statements) } else { statements })
    }

    /// The planner's own fixes leave the rest to a later pass, which a diff cannot count on.
    fn complete(&mut self, finding: Finding, table: Option<&Table>, unfilled: &mut Vec<Finding>) -> Option<Finding> {
        let Some(name) = finding.relation.clone() else { return Some(finding) };
        let local = self.local.table_named(&name).filter(|local| !Sketch::is_imagined(local));
        let own_fix = finding.fix.clone().map(|(_, sql)| sql);
        let fix = match (finding.kind, table, &local) {
            // `check_columns` reports these, with what becomes of the older rows.
            ("missing_column", ..) => return None,
            ("missing_table" | "missing_leaf", Some(table), None)
                if own_fix.as_ref().is_some_and(|sql| sql.contains("CREATE TABLE")) =>
            {
                let register = self.register(&name, true).filter(|_| self.forest.is_target(table));
                script(own_fix.into_iter().chain(register))
            }
            ("unregistered", _, Some(local)) => {
                let is_empty = !self.local.holds_rows(local);
                let consequence = format!("Table {name} may lack rows that were skipped.");
                unfilled.extend(self.missing_rows(Severity::Error, &name, consequence).filter(|_| !is_empty));
                Some(self.register(&name, is_empty)?)
            }
            ("unsupported_leaf", Some(table), _) if own_fix.is_some() => {
                let consequence = format!("Table {name} lacks the changes that were made while it was unlogged.");
                let holder = self.holder_name(table.oid).unwrap_or(name);
                unfilled.extend(self.missing_rows(finding.severity, &holder, consequence));
                return Some(finding);
            }
            ("bound_mismatch", ..) if finding.severity > Severity::Error => {
                return Some(Finding { severity: Severity::Info, fix: None, ..finding });
            }
            // Its fix takes the table's rows out of the tree.
            ("bound_mismatch", _, Some(local)) if self.local.holds_rows(local) => None,
            ("different_layout", _, Some(local)) => {
                self.handled.insert(("different_layout", local.oid));
                own_fix.or_else(|| self.missing_remainders(local))
            }
            _ => return Some(finding),
        };
        Some(finding.fix(Side::Subscriber, fix))
    }
}
