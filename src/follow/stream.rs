//! Following one event, inside the apply transaction. So a new leaf commits with its first rows.

use std::collections::BTreeSet;

use partrep_core::error::{Error, Result};
use partrep_core::follow::{Source, SourceOption, complete_outline};
use partrep_core::model::{Event, Forest, Name, OWN_SCHEMA};
use partrep_core::plan::{Cause, Doubt, Evidence, Function, Request, Statement, TableMap, Timing, Work};

use super::contention;
use super::executor::Executor;
use crate::catalog::{Local, Subscription, trees};
use crate::pg::{Purpose, lock, relation, warn};
use crate::state::{Following, Gap, Mappings, NONE, Note, doubts};

pub fn follow_event(subscription: &Subscription, event: Result<Event>) {
    lock::shared(Purpose::Trees, subscription.oid);
    let Some(following) = Following::of(subscription.oid).filter(|it| it.wanted_source != SourceOption::Catalog) else {
        return;
    };
    let Event { mut changed, complete, truncated, rewritten, mut description, outlines, .. } = match event {
        Ok(event) => event,
        Err(error) => return note_unreadable(subscription, &error),
    };
    let mappings = Mappings::on_demand(subscription.oid, following.on_remove);
    description.publications.retain(|publication| subscription.publications.contains(&publication.name));
    let local_bound = |local| trees::tables(&Local, &[local]).pop()?.bound;
    let completed = outlines.iter().map(|it| complete_outline(it, changed.contains(&it.oid), &mappings, &local_bound));
    description.tables.extend(completed.collect::<Option<Vec<_>>>().into_iter().flatten());
    let is_whole =
        description.tables.len() >= outlines.len() && mappings.add_key_expressions(&mut description.tables).is_empty();
    let Some(Ok(forest)) = is_whole.then(|| Forest::new(description)) else {
        return Gap::note(subscription.oid, &truncated);
    };
    changed.iter().filter_map(|&oid| relation::named(&forest.table(oid)?.name)).for_each(contention::wait_for_maker);
    changed.extend(forest.types.iter().map(|it| it.oid));
    if forest.tables.iter().any(|table| table.definition.is_some()) {
        let _ = Note::ChangedByApply.write(subscription.oid, &());
    }
    let evidence = Evidence { complete, truncated, rewritten, ..Evidence::default() };
    let request = Request::new(&forest, &changed, &Timing::Stream, &evidence);
    let request =
        Request { subscription_name: &subscription.name, two_way: subscription.two_way, ddl: following.ddl, ..request };
    let executor = Executor { subscription, on_remove: following.on_remove, request, source: Source::Stream };
    executor.run_in_apply(executor.plan(&mappings));
}

/// The doubt under this key says that an event could not be read.
pub const UNREAD_EVENT: u32 = NONE;

fn note_unreadable(subscription: &Subscription, error: &Error) {
    warn(error);
    let problem = format!("{}. The publisher's catalogs are read in its place.", error.summary().trim_end_matches('.'));
    let when = Statement::Comment("After upgrading pg_partrep to the publisher's release:".to_owned());
    let work = Work::decide(problem, &[when, Function::Follow.on(&subscription.name)]);
    let doubt = Doubt::new(UNREAD_EVENT, &Name::new(OWN_SCHEMA, "inbox"), Cause::UnreadEvent);
    doubts::record(subscription.oid, Doubt { work, ..doubt });
    Gap::note(subscription.oid, &BTreeSet::new());
}
