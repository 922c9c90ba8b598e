//! Reads both sides for a diff.

use std::collections::{BTreeSet, HashSet};

use partrep_core::checks::diff::{self, ColumnRule, Denial, LocalState, Probe};
use partrep_core::follow::{Backlog, Place, Record};
use partrep_core::model::{Bound, Description, Forest, Oid, Table};
use partrep_core::plan::finding::Finding;

use crate::catalog::extras::extras;
use crate::catalog::publisher::Publisher;
use crate::catalog::subscriber::{LocalTables, Memory};
use crate::catalog::subscription::Subscription;
use crate::catalog::wide::{self, Wanted};
use crate::catalog::{Local, STREAM_PUBLICATION, Server, oid_array, oids, rows, trees};
use crate::pg::error::{OrRaise, allow_cancel, raise};
use crate::pg::{partition, relation, role, spi, xact};

/// A subscription, with what is stored about it.
#[derive(Clone, Copy)]
pub struct Subscribed<'a> {
    pub subscription: &'a Subscription,
    pub followed: bool,
    pub memory: &'a dyn Memory,
    pub records: &'a [Record],
    pub backlog: &'a [Backlog],
}

struct NoMemory;

impl Memory for NoMemory {}

/// The findings between a publisher and this database. Without a subscription, a publication that
/// does not exist is an error.
pub fn compare(publisher: &Publisher, publications: &[String], subscribed: Option<Subscribed>) -> Vec<Finding> {
    let recorded: Vec<_> = subscribed.iter().flat_map(|it| it.records).map(|record| record.publisher).collect();
    let mut known = Vec::new();
    let wanted = Wanted { publications, also: &recorded, ..Wanted::default() };
    let tables = wide::trees(publisher, &wanted, &mut || known.extend(subscribed.into_iter().flat_map(known_trees)));
    let description = Description {
        extras: extras(publisher, &tables),
        ..Description::new(publisher.version(), trees::publications(publisher, Some(publications), None), tables)
    };
    let exists =
        |name: &String| name == STREAM_PUBLICATION || description.publications.iter().any(|it| it.name == *name);
    let missing: Vec<_> = publications.iter().filter(|name| !exists(name)).cloned().collect();
    if let Some(name) = missing.first().filter(|_| subscribed.is_none()) {
        let message = format!("publication \"{name}\" does not exist on the publisher");
        raise(error!(UNDEFINED_OBJECT, "{message}").hint("Check the name, and the connection's database."));
    }
    run(description, known, Some(publisher), subscribed, &missing)
}

/// The same with no connection.
pub fn compare_with(description: Description) -> Vec<Finding> {
    run(description, Vec::new(), None, None, &[])
}

fn run(
    description: Description,
    mut tables: Vec<Table>,
    publisher: Option<&Publisher>,
    subscribed: Option<Subscribed>,
    missing_publications: &[String],
) -> Vec<Finding> {
    let forest = Forest::new(description).or_raise();
    let subscription = subscribed.map(|it| it.subscription);
    // Most partitions come with the tree of their root's name, so few names have to be looked up.
    add_namesakes(&mut tables, forest.tables().iter().filter(|table| table.parent.is_none()));
    add_namesakes(&mut tables, forest.tables().iter().filter(|table| table.parent.is_some()));
    let caller = spi::query("SELECT current_user", &[]).pop().unwrap_or_default();
    let owner = subscription.map_or_else(role::current, |subscription| subscription.owner);
    let probe = Prober {
        publisher,
        subscription,
        owner,
        is_all_superuser: role::is_superuser(owner) && owners(&tables).all(role::is_superuser),
    };
    let local_extras = if forest.extras().is_empty() { Default::default() } else { extras(&Local, &tables) };
    let server = LocalTables::new(owner, subscribed.map_or(&NoMemory, |it| it.memory));
    let subscribed = subscribed.map(|Subscribed { subscription, followed, records, backlog, .. }| diff::Subscribed {
        oid: subscription.oid,
        name: &subscription.name,
        followed,
        binary: is_binary(subscription),
        two_way: subscription.two_way,
        missing_publications,
        records,
        backlog,
    });
    diff::diff(&forest, subscribed, LocalState { tables, extras: local_extras, caller }, &server, &probe)
}

fn owners(tables: &[Table]) -> impl Iterator<Item = Oid> {
    tables.iter().map(|table| table.owner.as_str()).collect::<HashSet<_>>().into_iter().map(role::named)
}

fn is_binary(subscription: &Subscription) -> bool {
    let sql = "SELECT oid FROM pg_subscription WHERE oid = $1::oid AND subbinary";
    !spi::query(sql, &[&subscription.oid]).is_empty()
}

/// The trees that hold a table which the subscription lists or remembers.
fn known_trees(Subscribed { subscription, records, .. }: Subscribed) -> Vec<Table> {
    let mut members = oids(&Local, include_str!("sql/listed_trees.sql"), &[&subscription.oid]);
    members.extend(
        records.iter().filter(|it| it.parent.is_none() || it.place != Place::Mirrored).filter_map(|it| it.local),
    );
    wide::local_trees(&members)
}

/// Adds the trees that hold the names of these published tables.
fn add_namesakes<'a>(tables: &mut Vec<Table>, published: impl Iterator<Item = &'a Table>) {
    let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
    let unread = published.filter(|table| !names.contains(&table.name)).inspect(|_| allow_cancel());
    let members: Vec<_> = unread.filter_map(|table| relation::named(&table.name)).collect();
    if !members.is_empty() {
        let read: HashSet<_> = tables.iter().map(|table| table.oid).collect();
        tables.extend(wide::local_trees(&members).into_iter().filter(|table| !read.contains(&table.oid)));
    }
}

struct Prober<'a> {
    publisher: Option<&'a Publisher>,
    subscription: Option<&'a Subscription>,
    /// Of the subscription, or whoever would create it.
    owner: Oid,
    is_all_superuser: bool,
}

impl Probe for Prober<'_> {
    fn condition(&self, parent: &Table, bound: &Bound) -> Option<String> {
        xact::subtransaction(|| role::run_as(role::named(&parent.owner), || partition::condition(parent.oid, bound)))
            .ok()
    }

    fn column_rules(&self, tables: &[Oid], column: &str) -> Vec<ColumnRule> {
        rows(&Local, include_str!("sql/column_rules.sql"), &[&oid_array(tables.iter().copied()), &column])
    }

    fn denials(&self, writes: &[(Oid, Oid)]) -> Vec<Denial> {
        if self.is_all_superuser {
            return Vec::new();
        }
        let as_owner = self.subscription.map_or(Local.version() < 160000, |subscription| subscription.runs_as_owner);
        let (tables, targets) = (oid_array(writes.iter().map(|it| it.0)), oid_array(writes.iter().map(|it| it.1)));

        rows(&Local, include_str!("sql/denials.sql"), &[&tables, &targets, &self.owner, &as_owner])
    }

    fn is_enum(&self, type_name: &str) -> bool {
        let sql = "SELECT oid FROM pg_type WHERE typtype = 'e' AND format_type(oid, NULL) = $1";
        type_name.contains('.') && !spi::query(sql, &[&type_name]).is_empty()
    }

    fn complete_leaves(&self, leaves: &[Oid], or_queued: bool) -> BTreeSet<Oid> {
        // The slot lags. Unless apply has failed, the rows went somewhere, perhaps into a leaf since dropped.
        let stopped = self.subscription.filter(|subscription| or_queued && subscription.progress().errors > 0);
        self.publisher.map(|publisher| publisher.complete_leaves(leaves, stopped)).unwrap_or_default()
    }
}
