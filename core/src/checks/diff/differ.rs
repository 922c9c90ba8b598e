//! The state of one diff, and the pairs of tables that it has found.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::{LocalState, Subscribed};
use crate::model::{Forest, Oid, Route, Table};
use crate::plan::{Finding, FindingKind, Function, Mapping, Overlay, Statement};

pub struct Differ<'a> {
    pub forest: &'a Forest,
    pub subscription: Option<Subscribed<'a>>,
    pub state: &'a LocalState<'a>,
    pub local: Overlay<'a>,

    /// As the plan leaves them, by the publisher's OID.
    pub mappings: HashMap<Oid, Mapping>,
    /// The publisher's OID by the local one.
    pub stands_for: HashMap<Oid, Oid>,
    /// Kinds that the plan has dealt with for a local table.
    pub handled: HashSet<(FindingKind, Oid)>,
    pub findings: Vec<Finding>,
}

/// A table whose name the changes bear, and the local table that takes them.
pub struct Target<'a> {
    pub table: &'a Table,
    pub route: Route<'a>,
    pub local: Rc<Table>,
}

impl<'a> Differ<'a> {
    pub fn targets(&self) -> Vec<Target<'a>> {
        let forest = self.forest;
        let target = |table: &'a Table| {
            self.local.server.allow_cancel();
            let local = self.counterpart(table.oid).or_else(|| self.local.table_named(&table.name))?;
            Some(Target { table, route: forest.route(table)?, local })
        };
        forest.tables.iter().filter(|table| forest.is_target(table)).filter_map(target).collect()
    }

    pub fn counterpart(&self, published: Oid) -> Option<Rc<Table>> {
        self.local.table(self.mappings.get(&published)?.local?)
    }

    /// The publisher's table that the local one stands for.
    pub fn original(&self, local: &Table) -> Option<&'a Table> {
        self.forest.table(*self.stands_for.get(&local.oid)?)
    }

    /// The local tables that were read beforehand.
    pub fn known_tables(&self) -> impl Iterator<Item = Rc<Table>> {
        self.state.tables.iter().filter_map(|&oid| self.local.table(oid))
    }

    pub fn is_followed(&self) -> bool {
        self.subscription.is_some_and(|subscription| subscription.followed)
    }

    /// `None` without a subscription.
    pub fn call(&self, call: Function) -> Option<Statement> {
        Some(call.on(self.subscription?.name))
    }
}

/// Rows that are only moved must not fire triggers, or cascade along foreign keys.
pub fn without_triggers(statements: Vec<Statement>) -> Vec<Statement> {
    [vec![Statement::FireTriggers(false)], statements, vec![Statement::FireTriggers(true)]].concat()
}

pub fn key_text(table: &Table) -> String {
    table.key.as_ref().map_or_else(|| "not partitioned".to_owned(), ToString::to_string)
}
