//! `diff` on a [`Pair`], and running its fixes as a user would.

use std::collections::BTreeSet;

use partrep_core::checks::diff::{self, ColumnRule, Denial, LocalState, Probe, Subscribed};
use partrep_core::model::{Bound, ColumnDefault, Oid, Table};
use partrep_core::plan::Statement;
use partrep_core::plan::finding::{Finding, Side};
use partrep_core::plan::statement::Function;

use super::database::{Outcome, SUPERUSER, short};
use super::ddl::require;
use super::pair::Pair;
use super::subscriber::SUBSCRIPTION;

/// As in `error missing_leaf t_2`.
pub fn summaries(findings: &[Finding]) -> Vec<String> {
    let summary = |it: &Finding| {
        let relation = it.relation.as_ref().map(|name| format!(" {}", short(name))).unwrap_or_default();
        format!("{} {}{relation}", it.severity, it.kind)
    };
    findings.iter().map(summary).collect()
}

/// The SQL of those that have a fix.
pub fn fixes(findings: &[Finding]) -> Vec<String> {
    findings.iter().filter_map(|finding| Some(finding.fix.as_ref()?.to_string())).collect()
}

impl Pair {
    pub fn diff(&self) -> Vec<Finding> {
        let mappings: Vec<_> = self.subscriber.mappings.values().cloned().collect();
        let backlog: Vec<_> = self.subscriber.backlog.values().cloned().collect();
        self.diff_of(Some(Subscribed {
            oid: SUBSCRIPTION,
            name: "sub",
            followed: self.followed,
            binary: false,
            two_way: self.two_way,
            missing_publications: &self.missing_publications,
            mappings: &mappings,
            backlog: &backlog,
        }))
    }

    pub fn diff_of(&self, subscription: Option<Subscribed>) -> Vec<Finding> {
        let server = self.as_planned();
        let state = LocalState {
            server: &server,
            probe: self,
            tables: self.subscriber.db.tables.keys().copied().collect(),
            extras: self.subscriber.extras.clone(),
            caller: SUPERUSER.to_owned(),
        };
        diff::diff(&self.catalogs(), subscription, state)
    }

    /// In order. Panics if one is refused, or loses a row.
    pub fn run_fixes(&mut self, findings: &[Finding]) {
        for (fix, summary) in
            findings.iter().zip(summaries(findings)).filter_map(|(it, text)| Some((it.fix.as_ref()?, text)))
        {
            self.history.push(format!("  fix of {summary}: {}", fix.to_string().replace('\n', " ")));
            let before = self.subscriber.db.all_rows();
            let outcome = fix.statements.iter().try_for_each(|statement| match fix.side {
                Side::Subscriber => self.execute(statement),
                Side::Publisher => self.execute_on_publisher(statement),
            });
            outcome.unwrap_or_else(|refusal| panic!("the fix of {summary} was refused: {refusal}"));
            let after = self.subscriber.db.all_rows();
            assert!(before.iter().all(|row| after.contains(row)), "the fix of {summary} lost a row");
        }
    }

    fn execute(&mut self, statement: &Statement) -> Outcome {
        match statement {
            Statement::Call(_, function) => self.call(function),
            Statement::Transaction(statements) => statements.iter().try_for_each(|it| self.execute(it)),
            statement => self.subscriber.db.execute(SUPERUSER, statement),
        }
    }

    fn call(&mut self, function: &Function) -> Outcome {
        match function {
            Function::Sync => _ = self.sync(),
            Function::Register { table, copy } => self.subscriber.register(table, *copy)?,
            Function::Unregister(table) => {
                let forest = self.catalogs();
                let is_sent = forest.tables.iter().any(|it| it.name == *table && forest.is_target(it));
                require(!is_sent, || format!("cannot unregister {table}, which is published"))?;
                self.subscriber.db.unregister(&short(table), SUBSCRIPTION)?;
            }
            Function::Resync { table, delete_extra } => {
                self.apply();
                self.copy();
                let local = self.subscriber.db.find(table)?;
                let mapped = self.subscriber.mappings.values().find(|mapping| mapping.local == Some(local.oid));
                let published = match mapped.map(|mapping| mapping.remote_oid) {
                    Some(oid) => oid,
                    None => self.original(&local)?,
                };
                self.resync(published, local.oid, *delete_extra)?;
                self.subscriber.backlog.remove(&published);
            }
            _ => unimplemented!("{function:?}"),
        }
        Ok(())
    }

    /// The publisher's table with the same name, or else with the same place in the tree.
    fn original(&self, local: &Table) -> Outcome<Oid> {
        self.publisher.db.find(&local.name).map(|table| table.oid).or_else(|refusal| {
            let parent = self.original(&self.subscriber.db.tables[&local.parent.ok_or(&refusal)?])?;
            let children = self.publisher.db.children(parent);
            children.iter().find(|table| table.bound == local.bound).map(|table| table.oid).ok_or(refusal)
        })
    }

    fn execute_on_publisher(&mut self, statement: &Statement) -> Outcome {
        let Statement::PublishOnly(_, kept) = statement else {
            return self.publisher.run(|db| db.execute(SUPERUSER, statement));
        };
        let actions = &mut self.publication().actions;
        [actions.insert, actions.update, actions.delete, actions.truncate] =
            partrep_core::model::Action::ALL.map(|action| kept.contains(&action));
        Ok(())
    }
}

impl Probe for Pair {
    fn condition(&self, parent: &Table, bound: &Bound) -> Option<String> {
        self.subscriber.db.condition(parent, bound)
    }

    fn column_rules(&self, tables: &[Oid], column: &str) -> Vec<ColumnRule> {
        let rule = |&table: &Oid| {
            let column = self.subscriber.db.lineage(table).last()?.column(column)?;
            Some(ColumnRule { table, not_null: column.not_null, has_default: column.default != ColumnDefault::None })
        };
        tables.iter().filter_map(rule).collect()
    }

    fn denials(&self, writes: &[(Oid, Oid)]) -> Vec<Denial> {
        self.subscriber.denials.iter().filter(|it| writes.contains(&(it.table, it.target))).cloned().collect()
    }

    fn is_enum(&self, type_name: &str) -> bool {
        type_name == "public.mood"
    }

    fn complete_leaves(&self, leaves: &[Oid], _: bool) -> BTreeSet<Oid> {
        let complete = self.publisher.evidence().complete;
        leaves.iter().copied().filter(|leaf| complete.contains(leaf)).collect()
    }
}
