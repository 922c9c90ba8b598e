//! Where a subscriber disagrees with its publisher, and what to run about it.
//!
//! The planner cannot mend a missing root or a leaf with another bound. Those are reported first,
//! and mended in a [`Sketch`] of the subscriber. The planner then works on the sketch, and the
//! remaining checks on the pairs that it has found, so that each fix can count on those before it.

mod access;
mod babelfish;
mod bounds;
mod columns;
mod gaps;
mod identity;
mod leftovers;
mod publications;
mod roots;
mod rows;
mod sequences;
mod sketch;
mod steps;
mod types;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

pub use access::Denial;
pub use columns::ColumnRule;
use sketch::Sketch;

use crate::follow::{Backlog, Record};
use crate::model::resolve::Route;
use crate::model::{Bound, Extras, Forest, Name, Oid, Table};
use crate::plan::Subscriber;
use crate::plan::finding::Finding;
use crate::sql::{self, identifier, literal};

#[derive(Clone, Copy)]
pub struct Subscribed<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub followed: bool,
    pub binary: bool,
    pub two_way: bool,
    /// Its publications that the publisher does not have.
    pub missing_publications: &'a [String],
    pub records: &'a [Record],
    pub backlog: &'a [Backlog],
}

/// The subscriber, as far as it can be read beforehand.
pub struct LocalState {
    /// Whole trees: those that hold a published name, or a table that the subscription knows.
    pub tables: Vec<Table>,
    pub extras: Extras,
    /// The role that will run the fixes.
    pub caller: String,
}

/// What a diff asks of the servers, beyond what the planner does.
pub trait Probe {
    /// The SQL condition that a row of the local table meets if it belongs within the bound.
    fn condition(&self, parent: &Table, bound: &Bound) -> Option<String>;

    fn column_rules(&self, tables: &[Oid], column: &str) -> Vec<ColumnRule>;

    /// Each pair is a local table that apply writes to, and the one that its changes are sent for.
    fn denials(&self, writes: &[(Oid, Oid)]) -> Vec<Denial>;

    fn is_enum(&self, type_name: &str) -> bool;

    /// Those of the publisher's leaves that are empty or, with `or_queued`, whose every row is still on its way.
    fn complete_leaves(&self, leaves: &[Oid], or_queued: bool) -> BTreeSet<Oid>;
}

/// The worst first, and in an order in which the fixes can run.
pub fn diff(
    publisher: &Forest,
    subscription: Option<Subscribed>,
    state: LocalState,
    server: &dyn Subscriber,
    probe: &dyn Probe,
) -> Vec<Finding> {
    let mut differ = Differ {
        forest: publisher,
        subscription,
        caller: &state.caller,
        local: Sketch::new(server, state.tables),
        probe,
        records: HashMap::new(),
        stands_for: HashMap::new(),
        handled: HashSet::new(),
        findings: Vec::new(),
    };
    differ.check_publications();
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
    differ.check_sequences(&targets, &state.extras.sequences);

    let mut findings = differ.findings;
    findings.extend(unfilled);
    findings.extend(babelfish::compare(publisher.extras().babelfish.as_ref(), state.extras.babelfish.as_ref()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}

struct Differ<'a> {
    forest: &'a Forest,
    subscription: Option<Subscribed<'a>>,
    caller: &'a str,
    local: Sketch<'a>,
    probe: &'a dyn Probe,
    /// As the plan leaves them, by the publisher's OID.
    records: HashMap<Oid, Record>,
    /// The publisher's OID by the local one.
    stands_for: HashMap<Oid, Oid>,
    /// Kinds that the plan has dealt with for a local table.
    handled: HashSet<(&'static str, Oid)>,
    findings: Vec<Finding>,
}

/// A table whose name the changes bear, and the local table that takes them.
struct Target<'a> {
    table: &'a Table,
    route: Route<'a>,
    local: Rc<Table>,
}

impl<'a> Differ<'a> {
    fn targets(&self) -> Vec<Target<'a>> {
        let forest = self.forest;
        let target = |table: &'a Table| {
            self.local.allow_cancel();
            let local = self.counterpart(table.oid).or_else(|| self.local.table_named(&table.name))?;
            Some(Target { table, route: forest.route(table)?, local })
        };
        forest.tables().iter().filter(|table| forest.is_target(table)).filter_map(target).collect()
    }

    fn counterpart(&self, published: Oid) -> Option<Rc<Table>> {
        self.local.table(self.records.get(&published)?.local?)
    }

    /// The publisher's table that the local one stands for.
    fn original(&self, local: &Table) -> Option<&'a Table> {
        self.forest.table(*self.stands_for.get(&local.oid)?)
    }

    fn is_registered(&self, local: &Table) -> bool {
        self.subscription.is_some_and(|subscription| local.registration(subscription.oid).is_some())
    }

    /// A call of one of our functions on a table of the subscription.
    fn call_on(&self, function: &str, table: &Name, more_arguments: &str) -> Option<String> {
        let arguments = format!(", {}{more_arguments}", literal(&table.to_string()));
        Some(sql::call(function, self.subscription?.name, &arguments))
    }

    fn register(&self, table: &Name, copy: bool) -> Option<String> {
        self.call_on("register", table, &format!(", copy_data => {copy}"))
    }

    fn give_to(&self, owner: &str, table: &Name) -> Option<String> {
        (owner != self.caller).then(|| format!("ALTER TABLE {table} OWNER TO {}", identifier(owner)))
    }
}

/// Statements as one query string.
fn script(statements: impl IntoIterator<Item = String>) -> Option<String> {
    let statements: Vec<_> = statements.into_iter().collect();
    (!statements.is_empty()).then(|| statements.join(";\n"))
}

/// Rows that are only moved must not fire triggers, or cascade along foreign keys.
fn without_triggers(statements: Vec<String>) -> Vec<String> {
    let [before, after] = ["replica", "DEFAULT"].map(|role| format!("SET LOCAL session_replication_role = {role}"));
    [vec![before], statements, vec![after]].concat()
}

fn bound_text(table: &Table) -> String {
    table.bound.as_ref().map_or_else(|| "not a partition".to_owned(), ToString::to_string)
}

fn key_text(table: &Table) -> String {
    table.key.as_ref().map_or_else(|| "not partitioned".to_owned(), ToString::to_string)
}
