//! Carries out one task, each statement with the rights that it calls for.

use std::time::Duration;

use partrep_core::error::Result;
use partrep_core::follow::Source;
use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Action, Build, Mapping, Queued, Role, Shared, SharedObject, Step, Task, script};
use partrep_core::sql::{identifier, identifiers};

use super::babelfish;
use crate::catalog::{Subscription, apply_settings};
use crate::pg::{raise, relation, role, settings, spi, subscription as pg_subscription, xact};
use crate::state::{StandIn, doubts, history, store, table_map};

/// Readers queue behind a lock that is waited for, so waits are short and repeated.
pub const DDL_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// After an error nothing of the task is left. `source` is for the history.
pub fn run_task(subscription: &Subscription, source: Source, task: &Task, lock_wait: Duration) -> Result<()> {
    let run = || {
        let (name, done) = (&subscription.name, run_steps(subscription, &task.steps, task));
        if task.action != Action::Remember {
            let statements = Vec::from_iter(done.iter().flat_map(|step| step.statements(name)));
            history::add(
                name,
                task.action,
                &task.relation,
                (!statements.is_empty()).then(|| script(&statements)),
                source,
            );
        }
    };
    if !task.changes_tables() {
        xact::temp_context(run);
        return Ok(());
    }
    // As in the apply worker, foreign keys and ordinary triggers stay out of it.
    let settings = [("session_replication_role", "replica"), ("client_min_messages", "warning")];
    let run = || settings::with(&settings, || pg_subscription::under_origin(|| xact::temp_context(run)));
    let run = || apply_settings::with_time_zone(subscription.owner, run);
    xact::subtransaction(|| settings::with_lock_timeout(lock_wait, run))
}

/// Returns those that have run.
fn run_steps<'s>(subscription: &Subscription, steps: &'s [Step], task: &Task) -> Vec<&'s Step> {
    steps.iter().flat_map(|step| run_step(subscription, step, task)).collect()
}

fn run_first_of<'s>(subscription: &Subscription, ways: &'s [Vec<Step>], task: &Task) -> Vec<&'s Step> {
    let mut first_error = None;
    for way in ways {
        match xact::subtransaction(|| run_steps(subscription, way, task)) {
            Ok(done) => return done,
            Err(error) if error.is_temporary() => raise(error),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    first_error.map_or_else(Vec::new, |error| raise(error))
}

fn run_step<'s>(subscription: &Subscription, step: &'s Step, task: &Task) -> Vec<&'s Step> {
    let own = subscription.oid;
    match step {
        Step::FirstOf(ways) => return run_first_of(subscription, ways, task),
        Step::RememberShared(shared) => {
            let (oid, name) = shared.identity();
            let made = || {
                relation::type_named(name)
                    .filter(|_| matches!(shared.published, SharedObject::Type(_)))
                    .or_else(|| relation::named(name))
            };
            store::put(own, oid, &Shared { local: shared.local.or_else(made), ..*shared.clone() });
        }
        Step::ForgetShared { remote_oid } => store::remove::<Shared>(own, *remote_oid),
        Step::Build(build) => store::put(own, build.remote_oid, &**build),
        Step::EndBuild { remote_oid } => store::remove::<Build>(own, *remote_oid),
        Step::Sql { role: Role::SubscriptionOwner, statement } => {
            babelfish::without_use(statement, || {
                _ = role::run_as(subscription.owner, || spi::execute(&statement.to_string()))
            });
        }
        Step::Sql { role: Role::Named(owner), statement } => {
            babelfish::without_use(statement, || {
                as_owner(subscription, owner, task, || _ = spi::execute(&statement.to_string()))
            });
        }
        // A reader or a foreign key can keep TRUNCATE out, but not DELETE.
        Step::Empty { table, owner } => as_owner(subscription, owner, task, || {
            xact::subtransaction(|| spi::execute(&format!("TRUNCATE {table}")))
                .unwrap_or_else(|_| spi::execute(&format!("DELETE FROM {table}")));
        }),
        // A two-way publisher registers its new leaves as they are attached.
        Step::Register { table, .. } if subscription.is_registered(existing(table)) => {}
        Step::Register { table, copy } => pg_subscription::register(own, existing(table), *copy),
        Step::Unregister { table } => pg_subscription::unregister(own, existing(table)),
        Step::Remember { mapping, made } => {
            let local = made.as_ref().map(existing).or(mapping.local);
            table_map::remember(own, &Mapping { local, ..*mapping.clone() });
        }
        Step::Forget { remote_oid } => store::remove::<Mapping>(own, *remote_oid),
        Step::Queue(doubt) => doubts::record(own, doubt.clone()),
        Step::StandIn { table } => StandIn::store(own, existing(table), None),
        Step::Dequeue { remote_oid } => store::remove::<Queued>(own, *remote_oid),
    }
    vec![step]
}

/// An owner who may not use a schema is lent that right, which no other transaction sees.
fn as_owner(subscription: &Subscription, owner: &str, task: &Task, body: impl FnOnce()) {
    let role = acting_as(subscription, owner);
    let is_closed =
        |schema: &&String| relation::schema_named(schema).is_some_and(|schema| !role::may_use(role, schema));
    let closed = identifiers(task.schemas.iter().filter(is_closed));
    let change_usage = |verb: &str, preposition: &str| {
        if !closed.is_empty() {
            let statement = format!("{verb} USAGE ON SCHEMA {closed} {preposition} {}", identifier(owner));
            role::run_as(subscription.owner, || spi::execute(&statement));
        }
    };
    change_usage("GRANT", "TO");
    role::run_as(role, body);
    change_usage("REVOKE", "FROM");
}

/// A table's owner, if the subscription's may act as that role.
pub fn acting_as(subscription: &Subscription, owner: &str) -> Oid {
    let role = role::named(owner);
    if !role::can_become(subscription.owner, role) {
        let name = &subscription.name;
        let error =
            error!(INSUFFICIENT_PRIVILEGE, "the owner of subscription \"{name}\" cannot act as role \"{owner}\"");
        raise(error.hint("Grant it that role, which owns the table."));
    }
    role
}

fn existing(name: &Name) -> Oid {
    relation::named(name).unwrap_or_else(|| raise(error!(UNDEFINED_OBJECT, "table {name} does not exist")))
}
