//! The one planner: from the publisher's tables and the subscriber's, the tasks that bring the
//! subscriber in step and the findings that no task can cure.
//!
//! `walk` pairs the trees level by level. A table that is new to its place goes to `arrive`, one
//! that is where it was to `maintain`, and one that has gone to `depart`.

mod arrive;
mod columns;
mod create;
mod depart;
mod draft;
pub mod extent;
pub mod finding;
mod keys;
mod level;
mod maintain;
mod subscriber;
mod task;
mod template;
mod unstick;
mod walk;

use std::collections::BTreeSet;

pub use columns::create_statement;
pub use subscriber::Subscriber;
pub use task::{Action, Op, Role, Task};
pub use template::Template;
pub use unstick::retire_stand_in;

use crate::model::message::Relation;
use crate::model::{Forest, Name, Oid, Table};
use crate::plan::finding::Finding;
use crate::sql;
use draft::Draft;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub publisher: &'a Forest,
    /// The publisher's tables to plan for. One that the forest lacks has been dropped.
    pub scope: &'a [Oid],
    pub subscription: Oid,
    pub subscription_name: &'a str,
    pub timing: &'a Timing,
    pub evidence: &'a Evidence,
    /// A person asked, so trees that the subscription has never written to are taken up too.
    pub asked: bool,
    /// No worker will fill tables, so PostgreSQL copies those that it can.
    pub native_copy: bool,
    /// Tree changes made here travel to the publisher, so they are not to be undone.
    pub two_way: bool,
}

/// How the publisher's tables, as described, relate to the position of apply.
#[derive(Debug, Clone)]
pub enum Timing {
    /// They are described at exactly that position, and only in part.
    Stream,
    /// They were read from the catalogs, which are ahead.
    Catalog {
        /// Steps that are safe at any position may run. On the stream they are left to the event.
        early: bool,
        /// Apply has seen everything up to this state of these tables.
        passed: BTreeSet<Oid>,
        /// The tables that the stream had met when apply got stuck, as they were named then.
        at_stall: Vec<Relation>,
        /// Apply has gone on failing there, after all else that could be done.
        last_resort: bool,
    },
    /// As if apply had caught up: for showing what is to be done.
    Assumed,
}

/// What is known of the publisher's rows.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// Tables of which no row is missed if they are received from now on.
    pub complete: BTreeSet<Oid>,
    /// Partitioned tables whose DEFAULT has never held a row.
    pub unused_defaults: BTreeSet<Oid>,
    pub truncated: BTreeSet<Oid>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In an order in which they can run.
    pub tasks: Vec<Task>,
    pub findings: Vec<Finding>,
    /// A finding under which apply would skip rows without a word.
    pub stop: Option<Finding>,
}

pub fn plan(request: Request, subscriber: &dyn Subscriber) -> Plan {
    let mut planner = Planner { request, local: Draft::new(subscriber), plan: Plan::default() };
    planner.walk();
    planner.unstick();
    planner.plan
}

/// How far apply must have come for a task to be safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Apply is known to be waiting for it.
    Stuck,
    Nothing,
    Reached,
    Passed,
    /// The first copy must end before anything can be said.
    Copied,
}

struct Planner<'a> {
    request: Request<'a>,
    local: Draft<'a>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn allows(&self, need: Need, table: Oid) -> bool {
        let Timing::Catalog { early, passed, at_stall, .. } = self.request.timing else { return need < Need::Copied };
        let forest = self.request.publisher;
        let is_reached = || {
            let met = at_stall.iter().filter_map(|met| forest.table(met.oid));
            met.flat_map(|met| forest.lineage(met)).any(|above| above.oid == table)
        };
        match need {
            Need::Stuck => true,
            Need::Nothing if *early => true,
            Need::Nothing | Need::Reached => passed.contains(&table) || is_reached(),
            Need::Passed => passed.contains(&table),
            Need::Copied => false,
        }
    }

    /// Whether apply is stuck, and has met the table under its present name.
    fn has_met(&self, table: &Table) -> bool {
        let Timing::Catalog { at_stall, .. } = self.request.timing else { return false };
        at_stall.iter().any(|met| met.oid == table.oid && met.name == table.name)
    }

    /// Turns what has been drafted into a task. Returns whether it can run now; if not, later
    /// planning does not count on it.
    fn finish(&mut self, table: Oid, action: Action, relation: &Name, need: Need) -> bool {
        let ready = self.allows(need, table);
        self.plan.tasks.extend(self.local.finish(table, action, relation, !ready));
        ready
    }

    fn in_stream(&self) -> bool {
        matches!(self.request.timing, Timing::Stream)
    }

    fn is_published(&self, table: &Table) -> bool {
        self.request.publisher.route(table).is_some() && (table.is_partitioned() || table.logs_rows())
    }

    /// Whether changes arrive under this table's own name.
    fn is_target(&self, table: &Table) -> bool {
        self.request.publisher.is_target(table)
    }

    fn is_registered(&self, local: &Table) -> bool {
        local.registration(self.request.subscription).is_some()
    }

    fn fix_by(&self, function: &str, more_arguments: &str) -> String {
        sql::call(function, self.request.subscription_name, more_arguments)
    }

    fn published_children(&self, parent: &Table) -> Vec<&'a Table> {
        let forest = self.request.publisher;
        forest.children(parent.oid).filter(|child| forest.route(child).is_some()).collect()
    }
}
