//! What the planner is given, and what it returns.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Ddl, Finding, Task};
use crate::model::{Forest, Name, Oid, Relation};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub publisher: &'a Forest,
    /// The publisher's tables, types and sequences to plan for. One that the forest lacks has been dropped.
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
    pub ddl: Ddl,
    /// The plan is for a diff, which has its own checks of types, indexes and missing tables.
    pub previews: bool,
    /// Nothing has to be left to another worker, or there is none.
    pub builds_at_once: bool,
    /// The forest has every table, type and sequence that is published or followed.
    pub is_whole: bool,
    /// Apply is at the Relation messages of the timing's `at_stall`, so a table is to be as they show it.
    pub is_at_message: bool,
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
    /// The event's command has given rows new values.
    pub rewritten: bool,
    /// Each new leaf comes with an event, so a table that nothing has told of is no leaf.
    pub has_events: bool,
    /// The roots of the trees that have a fill queued.
    pub filling: BTreeSet<Oid>,
    /// The error with which apply refuses a value. It is empty if apply is stuck for a cause that is not known.
    pub refusal: Option<String>,
    /// Apply is stuck on a row that breaks a constraint, or for a cause that is not known.
    pub may_break_constraint: bool,
    /// The local table and column in which apply is stuck on a NULL.
    pub null_in: Option<(Name, String)>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In an order in which they can run.
    pub tasks: Vec<Task>,
    pub findings: Vec<Finding>,
    /// A finding under which apply would skip rows without a word.
    pub stop: Option<Finding>,
    /// Another pass will find more to do once these tasks have run.
    pub again: bool,
    /// Something waits for a lock, a fill or a build, whose end no catalog may show.
    pub is_incomplete: bool,
}

impl Timing {
    /// What the stream had met when apply got stuck.
    pub fn at_stall(&self) -> &[Relation] {
        if let Self::Catalog { at_stall, .. } = self { at_stall } else { &[] }
    }
}

impl<'a> Request<'a> {
    /// A request that no person made, for a one-way subscription that has a worker. Its name is left empty.
    pub fn new(publisher: &'a Forest, scope: &'a [Oid], timing: &'a Timing, evidence: &'a Evidence) -> Self {
        let (subscription_name, asked, native_copy, two_way, ddl) = Default::default();
        let (previews, builds_at_once, is_whole, is_at_message) = Default::default();
        Self {
            publisher,
            scope,
            subscription_name,
            timing,
            evidence,
            asked,
            native_copy,
            two_way,
            ddl,
            previews,
            builds_at_once,
            is_whole,
            is_at_message,
        }
    }

    /// The scope of a whole plan: all that is described, and all that is mapped and has been dropped.
    pub fn whole_scope(publisher: &Forest, mapped: impl Iterator<Item = Oid>) -> Vec<Oid> {
        let others = publisher.types.iter().map(|it| it.oid).chain(publisher.sequences.iter().map(|it| it.oid));
        publisher.tables.iter().map(|table| table.oid).chain(others).chain(mapped).unique().collect()
    }
}
