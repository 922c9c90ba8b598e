//! The builder: a worker that makes the indexes and constraints of large tables, while apply goes on.

use std::time::Duration;

use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::follow::Problem;
use partrep_core::model::Oid;
use partrep_core::plan::Build;

use super::slots;
use super::steps::{DDL_LOCK_TIMEOUT, acting_as};
use crate::catalog::Subscription;
use crate::pg::{
    Assignment, Purpose, SessionLock, Worker, lock, log, process, raise, relation, role, settings, spi, xact,
};
use crate::state::{Following, history, relations, store};

const BUILDER: Worker = Worker { function: "partrep_builder_main", kind: "pg_partrep builder", restart: false };
const PAUSE_FOR_LOCK: Duration = Duration::from_millis(500);

worker_main!("partrep_builder_main", |Assignment { subscription, .. }| build_all(subscription));

fn next(subscription: Oid) -> Option<Build> {
    store::all::<Build>(subscription).into_iter().find(|build| build.failure.is_none())
}

/// Returns what keeps it from starting, if anything does.
pub fn start_if_due(subscription: Oid) -> Option<Problem> {
    next(subscription)?;
    drop(SessionLock::try_acquire(Purpose::Builder, subscription)?);
    let error = slots::start_or_ask(&BUILDER, subscription).err()?;
    Some(Problem::from_error(&error.context("could not start building an index or a constraint"), ""))
}

fn build_all(oid: Oid) {
    let Ok(Some(_lock)) = xact::step(|| SessionLock::try_acquire(Purpose::Builder, oid)) else { return };
    let read = || {
        relations::is_installed().then(|| Following::of(oid))??;
        Subscription::with_oid(oid).zip(next(oid))
    };
    while let Ok(Some((subscription, build))) = xact::step(read) {
        let builder = Builder { subscription: &subscription, build: &build };
        let outcome = builder.run();
        if let Err(error) = &outcome {
            log(&error.clone().context(format!("could not make {} for {}", build.what, build.local.1)));
            let _ = builder.in_transaction(&build.undo, false);
        }
        if builder.conclude(outcome).is_err() {
            return;
        }
    }
}

struct Builder<'a> {
    subscription: &'a Subscription,
    build: &'a Build,
}

impl Builder<'_> {
    fn is_stored(&self) -> bool {
        store::get::<Build>(self.subscription.oid, self.build.remote_oid).as_ref() == Some(self.build)
    }

    /// Returns the table's owner. Raises if the planner has withdrawn the build, or its statements would miss the table.
    fn check(&self, must_be_stored: bool) -> Oid {
        let (table, name) = &self.build.local;
        if relation::named(name) != Some(*table) || must_be_stored && !self.is_stored() {
            raise(error!(SERIALIZATION_FAILURE, "table {name} has changed meanwhile"));
        }
        acting_as(self.subscription, &self.build.owner)
    }

    fn run(&self) -> Result<()> {
        self.in_transaction(&self.build.undo, true)?;
        for index in &self.build.indexes {
            // The server evaluates an index as the table's owner, whoever asks for it.
            xact::outside_transaction(index, || _ = self.check(true))?;
        }
        self.build.transactions.iter().try_for_each(|sql| self.in_transaction(sql, true))?;
        xact::step(|| _ = self.check(true))
    }

    /// Readers queue behind a lock that is waited for, so waits are short and repeated.
    fn in_transaction(&self, sql: &str, must_be_stored: bool) -> Result<()> {
        let quiet = [("session_replication_role", "replica"), ("client_min_messages", "warning")];
        let run = || {
            let owner = self.check(must_be_stored);
            settings::with(&quiet, || {
                role::run_as(owner, || settings::with_lock_timeout(DDL_LOCK_TIMEOUT, || spi::execute(sql)))
            });
        };
        loop {
            match xact::transaction(run) {
                Err(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => process::pause(PAUSE_FOR_LOCK),
                outcome => return outcome,
            }
        }
    }

    /// After a failure that may pass, the planner queues it again.
    fn conclude(&self, outcome: std::result::Result<(), Error>) -> Result<()> {
        let (oid, build) = (self.subscription.oid, self.build);
        xact::transaction(|| {
            lock::exclusive(Purpose::Trees, oid);
            match outcome.clone() {
                _ if !self.is_stored() => {}
                Err(error) if !error.sqlstate.starts_with("40") => {
                    store::put(
                        oid,
                        build.remote_oid,
                        &Build { failure: Some(Error { detail: None, ..error }), ..build.clone() },
                    );
                }
                _ => store::remove::<Build>(oid, build.remote_oid),
            }
            if outcome.is_ok() {
                history::add_for(
                    self.subscription,
                    "define",
                    &build.local.1,
                    Some(format!("-- {} was built", build.what)),
                );
            }
        })
    }
}
