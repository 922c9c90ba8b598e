//! One pass over a publisher's catalogs: read, plan, and run what apply has come far enough for.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use partrep_core::finding::Finding;
use partrep_core::follow::{OnRemove, Source, Waitlist};
use partrep_core::model::{Forest, Oid};
use partrep_core::pgoutput::Relation;
use partrep_core::plan::{Evidence, Request, Timing};

use super::execute::{Executor, Outcome, Step};
use super::history;
use super::memory::{self, Records};
use crate::catalog::STREAM_PUBLICATION;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscriber::Memory;
use crate::catalog::subscription::Subscription;
use crate::catalog::trees;
use crate::pg::error::OrRaise;
use crate::pg::lock::{self, Purpose};
use crate::pg::{process, xact};

/// How long a call from a user waits for apply to catch up with the catalogs.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub subscription: &'a Subscription,
    pub publisher: &'a Publisher,
    pub on_remove: OnRemove,
    /// On the stream, a step is left to its event until apply has gone by without it.
    pub source: Source,
    pub caller: Caller,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// `sync` of a subscription that has no worker.
    Alone,
    /// The first `follow`. A leaf that is missing now may have been here before, and been dropped.
    FirstFollow,
    /// A user, beside the worker.
    User,
    Worker,
}

/// What passes learn of apply's progress, for the next to use.
#[derive(Default)]
pub struct Sightings {
    pub waitlist: Waitlist,
    /// What the stream had met when apply got stuck.
    pub at_stall: Vec<Relation>,
}

pub struct Survey {
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    pub publishing: bool,
    /// The subscription's publications that the publisher does not have.
    pub missing_publications: Vec<String>,
    pub forest: Forest,
}

impl Survey {
    pub fn has(&self, test: impl Fn(&Outcome) -> bool) -> bool {
        self.steps.iter().any(|step| test(&step.outcome))
    }
}

impl Pass<'_> {
    /// Plans, and changes nothing.
    pub fn look(&self, sightings: &mut Sightings) -> Survey {
        self.run(sightings, false)
    }

    /// The lock comes before the read, so that no event that is applied can be newer than the read.
    pub fn act(&self, sightings: &mut Sightings) -> Survey {
        lock::exclusive(Purpose::Trees, self.subscription.oid);
        let survey = self.run(sightings, true);
        history::trim();
        survey
    }

    /// For a user, who gets one pass: first finds out how far apply can come.
    pub fn prepare(&self) -> Sightings {
        let mut sightings = Sightings::default();
        if !self.look(&mut sightings).steps.iter().any(|step| step.task.waiting || step.task.changes_tables()) {
            return sightings;
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let position = self.publisher.position(self.subscription);
            if sightings.waitlist.all_passed(&position) || Instant::now() > deadline {
                return sightings;
            }
            let progress = self.subscription.progress();
            if progress.pid.is_none() {
                if progress.errors > 0 {
                    sightings.at_stall =
                        xact::attempt(|| self.publisher.tables_at_stall(self.subscription, position.applied))
                            .unwrap_or_default();
                }
                return sightings;
            }
            process::pause(Duration::from_millis(10));
        }
    }

    fn run(&self, sightings: &mut Sightings, acting: bool) -> Survey {
        let Subscription { oid, name, publications, .. } = self.subscription;
        let capture = trees::capture(self.publisher);
        if acting {
            memory::adopt_publisher(*oid, name, &capture.identity);
        }
        let records = memory::records_of_publisher(*oid, &capture.identity);
        let recorded: Vec<Oid> = records.iter().map(|record| record.publisher).collect();
        let records = Records::of(records, *oid, self.on_remove);
        let forest = Forest::new(trees::describe(self.publisher, publications, &recorded)).or_raise();
        let position = self.publisher.position(self.subscription);

        let dropped = recorded.into_iter().filter(|&oid| forest.table(oid).is_none());
        let scope: Vec<Oid> = forest.tables().iter().map(|table| table.oid).chain(dropped).collect();
        let is_met = |met: &&Relation| forest.table(met.oid).is_some_and(|table| table.name == met.name);
        let timing = Timing::Catalog {
            early: self.source == Source::Catalog,
            passed: sightings.waitlist.passed(&forest, &position),
            reached: sightings.at_stall.iter().filter(is_met).map(|met| met.oid).collect(),
        };
        let request = Request {
            publisher: &forest,
            scope: &scope,
            subscription: *oid,
            subscription_name: name,
            timing: &timing,
            evidence: &self.evidence(&forest, &records),
            asked: self.caller != Caller::Worker,
            native_copy: self.caller == Caller::Alone,
            two_way: self.subscription.two_way,
        };
        let executor =
            Executor { subscription: self.subscription, on_remove: self.on_remove, request, source: Source::Catalog };
        let plan = executor.plan(&records);
        sightings.waitlist.replace(plan.tasks.iter().map(|task| task.table), &forest, &position);
        let steps = if acting { executor.run(plan.tasks) } else { plan.tasks.into_iter().map(Step::not_run).collect() };

        let exists = |name: &&String| {
            *name == STREAM_PUBLICATION || forest.publications().iter().any(|found| found.name == **name)
        };
        let missing_publications = publications.iter().filter(|name| !exists(name)).cloned().collect();
        Survey { steps, findings: plan.findings, publishing: capture.publishing, missing_publications, forest }
    }

    fn evidence(&self, forest: &Forest, records: &Records) -> Evidence {
        let is_new = |oid| records.record(oid).is_none_or(|record| record.dropped);
        let new: Vec<_> = forest.tables().iter().filter(|table| table.parent.is_some() && is_new(table.oid)).collect();
        let leaves: Vec<_> = new.iter().filter(|table| table.logs_rows()).map(|table| table.oid).collect();
        let parents: BTreeSet<_> = new.iter().filter_map(|table| table.parent).collect();
        let slot = self.subscription.slot.as_deref().filter(|_| self.caller != Caller::FirstFollow);
        Evidence {
            complete: self.publisher.complete_leaves(&leaves, slot),
            unused_defaults: self.publisher.unused_defaults(&Vec::from_iter(parents)),
            truncated: BTreeSet::new(),
        }
    }
}
