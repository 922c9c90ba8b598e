//! The subscriber's end of the stream: joining it, leaving it, and following one event.

use partrep_core::error::Error;
use partrep_core::follow::Source;
use partrep_core::model::{Event, Forest, Name, OWN_SCHEMA, Table};
use partrep_core::plan::{Backlog, Evidence, Function, Mapping, Request, Statement, Timing, Work};
use partrep_core::sql::identifier;

use super::executor::Executor;
use crate::catalog::{STREAM_PUBLICATION, Subscription};
use crate::pg::{Purpose, lock, raise, relation, role, spi, subscription, warn, xact};
use crate::state::{Following, Mappings, NONE, outbox, store, table_map};

/// Whether apply could insert into the outbox, which a superuser owns.
pub fn can_receive(subscription: &Subscription) -> bool {
    let sql = "SELECT relowner FROM pg_class WHERE oid = $1::oid AND has_table_privilege($2::oid, oid, 'INSERT')";
    let owner = spi::query(sql, &[&outbox(), &subscription.owner]).pop();
    let owner = owner.and_then(|owner| owner.parse().ok());
    owner.is_some_and(|owner| subscription.runs_as_owner || role::can_become(subscription.owner, owner))
}

/// Whether the subscription is still set up to bring events.
pub fn is_joined(subscription: &Subscription) -> bool {
    subscription.lists_stream() && subscription.is_registered(outbox())
}

/// The slot must be past the creation of our publication, or decoding fails for ever.
pub fn join(subscription: &Subscription, following: &mut Following) {
    if !subscription.lists_stream() {
        alter_publications(subscription, "ADD");
    }
    if !subscription.is_registered(outbox()) {
        subscription::register(subscription.oid, outbox(), false);
        following.registered_outbox = true;
    }
    following.source = Source::Stream;
    following.store();
}

pub fn leave(subscription: &Subscription, following: &mut Following) {
    if subscription.lists_stream() && subscription.publications.len() > 1 {
        alter_publications(subscription, "DROP");
    }
    if std::mem::take(&mut following.registered_outbox) {
        subscription::unregister(subscription.oid, outbox());
    }
    following.source = Source::Catalog;
    following.store();
}

/// A refresh would forget the leaves whose rows are still queued.
fn alter_publications(subscription: &Subscription, verb: &str) {
    let name = identifier(&subscription.name);
    let sql = format!("ALTER SUBSCRIPTION {name} {verb} PUBLICATION {STREAM_PUBLICATION} WITH (refresh = false)");
    role::as_superuser(|| spi::execute(&sql));
}

/// Runs inside the apply transaction, so a new leaf commits with its first rows.
pub fn follow_event(subscription: &Subscription, json: &[u8]) {
    lock::shared(Purpose::Trees, subscription.oid);
    let Some(following) = Following::of(subscription.oid).filter(|following| following.source == Source::Stream) else {
        return;
    };
    let parsed = Event::parse(json).and_then(|Event { changed, complete, truncated, mut description, .. }| {
        description.publications.retain(|publication| subscription.publications.contains(&publication.name));
        Ok((changed, Evidence { complete, truncated, ..Evidence::default() }, Forest::new(description)?))
    });
    let (changed, evidence, forest) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return leave_to_catalogs(subscription, &error),
    };
    // A leaf that another transaction has just made is visible before its invalidations are sent, and until then the
    // planner and apply would see its parent without it. It stays locked for that long, so it is opened first.
    let existing = changed.iter().filter_map(|&oid| relation::named(&forest.table(oid)?.name));
    existing.for_each(|local| _ = xact::step(|| relation::has_no_pages(local)));
    let request = Request::new(&forest, &changed, &Timing::Stream, &evidence);
    let request = Request { subscription_name: &subscription.name, two_way: subscription.two_way, ..request };
    let executor = Executor { subscription, on_remove: following.on_remove, request, source: Source::Stream };
    let plan = executor.plan(&Mappings::on_demand(subscription.oid, following.on_remove));
    if let Some(finding) = plan.stop {
        raise(finding.to_error());
    }
    executor.run_in_stream(plan.tasks);
}

/// The backlog entry under this key says that an event could not be read.
pub const UNREAD_EVENT: u32 = NONE;

fn leave_to_catalogs(subscription: &Subscription, error: &Error) {
    warn(error);
    let problem = format!("{}. The publisher's catalogs are read in its place.", error.summary().trim_end_matches('.'));
    let when = Statement::Comment("After upgrading pg_partrep to the publisher's release:".to_owned());
    let work = Work::decide(problem, &[when, Function::Follow.on(&subscription.name)]);
    let relation = Name::new(OWN_SCHEMA, "outbox");
    table_map::queue(subscription.oid, Backlog { remote_oid: UNREAD_EVENT, relation, work });
}

/// With two-way replication, the other server's event for its copy of a new leaf is not sent back,
/// but the rows that it writes there are. So the leaf is registered before it exists there.
pub fn expect_echoes(forest: &Forest, tables: &[&Table]) {
    let leaves: Vec<_> = tables.iter().filter(|table| table.parent.is_some() && table.logs_rows()).collect();
    if leaves.is_empty() {
        return;
    }
    for two_way in Subscription::all().iter().filter(|subscription| subscription.two_way) {
        let is_unregistered = |table: &Table| table.registration(two_way.oid).is_none();
        for leaf in leaves.iter().filter(|leaf| forest.lineage(leaf).all(is_unregistered)) {
            if store::of_local::<Mapping>(two_way.oid, forest.root(leaf).oid).is_some_and(|root| root.published) {
                subscription::register(two_way.oid, leaf.oid, false);
            }
        }
    }
}
