//! What the planner is given, and what it returns.

use std::collections::BTreeSet;

use super::{Finding, Task};
use crate::model::{Forest, Name, Oid, Relation};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub publisher: &'a Forest,
    /// The publisher's tables to plan for. One that the forest lacks has been dropped.
    pub scope: &'a [Oid],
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
        /// The tables that apply has come to and cannot get past, as the stream named them.
        at_stall: Vec<Relation>,
        /// The local table in which apply fails on a duplicate key.
        duplicate_in: Option<Name>,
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

    /// Apply has looked at each table before its first row, and so has skipped none of a table that is new to us.
    pub nothing_skipped: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In an order in which they can run.
    pub tasks: Vec<Task>,
    pub findings: Vec<Finding>,
    /// A finding under which apply would skip rows without a word.
    pub stop: Option<Finding>,
}

impl<'a> Request<'a> {
    /// A request that no person made, for a one-way subscription that has a worker. Its name is left empty.
    pub fn new(publisher: &'a Forest, scope: &'a [Oid], timing: &'a Timing, evidence: &'a Evidence) -> Self {
        let (subscription_name, asked, native_copy, two_way) = Default::default();
        Self { publisher, scope, subscription_name, timing, evidence, asked, native_copy, two_way }
    }

    /// The scope of a whole plan: every published table, and every mapped one that has been dropped.
    pub fn whole_scope(publisher: &Forest, mapped: impl Iterator<Item = Oid>) -> Vec<Oid> {
        let dropped = mapped.filter(|&oid| publisher.table(oid).is_none());
        publisher.tables.iter().map(|table| table.oid).chain(dropped).collect()
    }
}
