//! One pass over a publisher's catalogs: read, plan, and run what apply has come far enough for.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use partrep_core::follow::{Barrier, Source, Waitlist};
use partrep_core::model::message::Relation;
use partrep_core::model::{Forest, OWN_SCHEMA, Oid, Table};
use partrep_core::plan::finding::Finding;
use partrep_core::plan::{Action, Evidence, Request, Timing};
use partrep_core::plan::{Mapping, OnRemove, Place};

use crate::catalog::STREAM_PUBLICATION;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscription::Subscription;
use crate::catalog::trees;
use crate::checks::diff;
use crate::follow::execute::{Executor, Outcome, TaskResult};
use crate::follow::stand_in;
use crate::pg::error::OrRaise;
use crate::pg::lock::{self, Purpose};
use crate::pg::{process, xact};
use crate::state::history;
use crate::state::table_map::{self, Mappings};
use partrep_core::checks::diff::with_fixes_of_diff;
use partrep_core::plan::TableMap;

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
    /// Apply has gone on failing there, after all else that could be done.
    pub last_resort: bool,
    /// Nobody has been watching: a leaf that is missing may have been here before, or had a forerunner.
    pub was_away: bool,
}

pub struct Survey {
    pub steps: Vec<TaskResult>,
    pub findings: Vec<Finding>,
    pub publishing: bool,
    /// The subscription's publications that the publisher does not have.
    pub missing_publications: Vec<String>,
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

    pub fn lock(&self) {
        lock::exclusive(Purpose::Trees, self.subscription.oid);
    }

    /// The lock comes before the read, so that no event that is applied can be newer than the read.
    pub fn act(&self, sightings: &mut Sightings) -> Survey {
        self.lock();
        let survey = self.run(sightings, true);
        let done = |step: &&TaskResult| matches!(step.outcome, Outcome::Done);
        let is_open = |step: &TaskResult| {
            !done(&step) && matches!(step.task.action, Action::Create | Action::Attach | Action::Adopt)
        };
        let any_open = survey.steps.iter().any(is_open);
        if survey.steps.iter().filter(done).any(|step| step.task.redirects_rows()) || sightings.was_away && any_open {
            table_map::doubt_births(self.subscription.oid);
        } else if !any_open {
            table_map::trust_births(self.subscription.oid);
        }
        sightings.was_away = false;
        history::trim();
        survey
    }

    /// For a user, who gets one pass: first finds out how far apply can come. With
    /// `is_stuck`, it does so even if no step depends on it.
    pub fn prepare(&self, is_stuck: bool) -> Sightings {
        let mut sightings = Sightings::default();
        let is_urgent = |step: &TaskResult| step.task.waiting || step.task.changes_tables();
        if !self.look(&mut sightings).steps.iter().any(is_urgent) && !is_stuck {
            return sightings;
        }
        let deadline = Instant::now() + PATIENCE;
        let mut read = Barrier::new(&self.publisher.position(self.subscription));
        loop {
            let position = self.publisher.position(self.subscription);
            if read.is_passed(&position) {
                // The rows of a leaf that is missing all the same went into a table that may be gone.
                return Sightings { was_away: self.caller == Caller::Alone, ..sightings };
            }
            if Instant::now() > deadline {
                return sightings;
            }
            let progress = self.subscription.progress();
            if progress.pid.is_none() && progress.errors == 0 && !is_stuck {
                return sightings;
            }
            // This fails if apply has just taken the slot again.
            let peek = || self.publisher.tables_at_stall(self.subscription, position.applied);
            if let Some(Ok(met)) = progress.pid.is_none().then(|| xact::subtransaction(peek)) {
                return Sightings { at_stall: met, ..sightings };
            }
            process::pause(Duration::from_millis(10));
        }
    }

    fn run(&self, sightings: &mut Sightings, acting: bool) -> Survey {
        let Subscription { oid, name, publications, .. } = self.subscription;
        let capture = trees::capture(self.publisher);
        if acting {
            table_map::adopt_publisher(*oid, name, &capture.identity);
        }
        let mappings = table_map::mappings_of_publisher(*oid, &capture.identity);
        let mapped: Vec<Oid> = mappings.iter().map(|mapping| mapping.remote_oid).collect();
        let mappings = Mappings::of(mappings, *oid, self.on_remove);
        let forest = Forest::new(trees::describe(self.publisher, publications, &mapped)).or_raise();
        let position = self.publisher.position(self.subscription);

        let scope = Request::whole_scope(&forest, mapped.into_iter());
        let timing = Timing::Catalog {
            // If apply is stuck on an event, trying its steps here finds the cause, or gets past it.
            early: self.source == Source::Catalog
                || sightings.at_stall.last().is_some_and(|met| met.name.schema == OWN_SCHEMA),
            passed: sightings.waitlist.passed(&forest, &position),
            at_stall: sightings.at_stall.clone(),
            last_resort: sightings.last_resort,
        };
        let request = Request {
            publisher: &forest,
            scope: &scope,

            subscription_name: name,
            timing: &timing,
            evidence: &self.evidence(&forest, &mappings, sightings.was_away),
            asked: self.caller != Caller::Worker,
            native_copy: self.caller == Caller::Alone,
            two_way: self.subscription.two_way,
        };
        let executor =
            Executor { subscription: self.subscription, on_remove: self.on_remove, request, source: Source::Catalog };
        let plan = executor.plan(&mappings);
        sightings.waitlist.replace(plan.tasks.iter().map(|task| task.table), &forest, &position);
        let steps =
            if acting { executor.run(plan.tasks) } else { plan.tasks.into_iter().map(TaskResult::not_run).collect() };

        if acting {
            stand_in::set_end(*oid, &position);
        }

        let exists = |name: &&String| {
            *name == STREAM_PUBLICATION || forest.publications().iter().any(|found| found.name == **name)
        };
        let missing_publications = publications.iter().filter(|name| !exists(name)).cloned().collect();
        let mut findings = plan.findings;
        if !findings.is_empty() {
            with_fixes_of_diff(&mut findings, &diff::diff(self.subscription, self.publisher));
        }
        Survey { steps, findings, publishing: capture.publishing, missing_publications }
    }

    fn evidence(&self, forest: &Forest, mappings: &Mappings, was_away: bool) -> Evidence {
        let is_new = |oid| mappings.mapping(oid).is_none_or(|mapping| mapping.dropped);
        let new: Vec<_> = forest.tables().iter().filter(|table| table.parent.is_some() && is_new(table.oid)).collect();
        let leaves: Vec<_> = new.iter().filter(|table| table.logs_rows()).map(|table| table.oid).collect();
        let parents: BTreeSet<_> = new.iter().filter_map(|table| table.parent).collect();
        // The rows of a leaf that was born in its tree are all to come, unless another table took
        // them, or the tree was not published then.
        let has_left = |mapping: &Mapping| {
            let stays = forest
                .table(mapping.remote_oid)
                .is_some_and(|table| mapping.is_current(table) && mapping.name == table.name);
            !stays && matches!(mapping.place, Place::Mirrored | Place::Staged)
        };
        let was_published =
            |table: &&Table| mappings.mapping(forest.root(table).oid).is_some_and(|root| root.published);
        let trust_births = !was_away
            && !table_map::are_births_in_doubt(self.subscription.oid)
            && !mappings.loaded().any(has_left)
            && (self.caller == Caller::Alone
                || new.iter().filter(|table| forest.route(table).is_some()).all(was_published));
        Evidence {
            complete: self.publisher.complete_leaves(&leaves, trust_births.then_some(self.subscription)),
            unused_defaults: self.publisher.unused_defaults(&Vec::from_iter(parents)),
            truncated: BTreeSet::new(),
        }
    }
}
