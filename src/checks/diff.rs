//! Reads both sides for a diff.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use partrep_core::checks::diff::{self, ColumnRule, Denial, LocalState, Probe};
use partrep_core::model::{Bound, Description, Forest, Oid, Table};
use partrep_core::plan::{Finding, Mapping, OnRemove, Place, Queued};

use crate::catalog::{
    Local, LocalTables, Publisher, Server, Subscription, Wanted, apply_monitor, as_table_owner, definitions, extras,
    oids, rows, trees,
};
use crate::pg::{OrRaise, allow_cancel, partition, raise, relation, role, spi};
use crate::state::{Following, Mappings, store, table_map};

/// A subscription and its table map.
type Mapped<'a> = (&'a Subscription, &'a [Mapping]);

/// The worst first. It changes nothing.
pub fn diff(subscription: &Subscription, publisher: &Publisher) -> Vec<Finding> {
    let mappings = table_map::mappings_of_publisher(subscription.oid, &publisher.identity());
    compare(publisher, &subscription.publications, Some((subscription, &mappings)))
}

/// Without a subscription, a publication that does not exist is an error.
pub fn compare(publisher: &Publisher, publications: &[String], subscribed: Option<Mapped>) -> Vec<Finding> {
    let mapped: Vec<_> = subscribed.iter().flat_map(|it| it.1).map(|mapping| mapping.remote_oid).collect();
    let mut known = Vec::new();
    let wanted = Wanted { publications, also: &mapped, ..Wanted::default() };
    let tables =
        trees::whole_trees(publisher, &wanted, &mut || known.extend(subscribed.into_iter().flat_map(known_trees)));
    let (extras, found) = (extras(publisher, &tables), trees::publications(publisher, Some(publications), None));
    let mut description = Description { extras, ..Description::new(publisher.version(), found, tables) };
    definitions::add_every(publisher, &mut description);
    let missing = trees::missing_publications(publications, &description.publications);
    if let Some(name) = missing.first().filter(|_| subscribed.is_none()) {
        let error = error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist on the publisher");
        raise(error.hint("Check the name, and the connection's database."));
    }
    run(description, known, Some(publisher), subscribed)
}

/// The same with no connection.
pub fn compare_with(description: Description) -> Vec<Finding> {
    run(description, Vec::new(), None, None)
}

fn run(remote: Description, mut local: Vec<Table>, publisher: Option<&Publisher>, own: Option<Mapped>) -> Vec<Finding> {
    let forest = Forest::new(remote).or_raise();
    let (subscription, mappings) = (own.map(|it| it.0), own.map_or(&[][..], |it| it.1));
    // Most partitions come with the tree of their root's name, so few names have to be looked up.
    add_namesakes(&mut local, forest.tables.iter().filter(|table| table.parent.is_none()));
    add_namesakes(&mut local, forest.tables.iter().filter(|table| table.parent.is_some()));
    let caller = spi::query("SELECT current_user", &[]).pop().unwrap_or_default();
    let owner = subscription.map_or_else(role::current, |subscription| subscription.owner);
    let owners = local.iter().map(|table| &table.owner).unique().map(|name| role::named(name));
    let probe =
        Prober { publisher, subscription, owner, is_all_superuser: owners.chain([owner]).all(role::is_superuser) };
    let extras = if forest.extras.is_empty() { Default::default() } else { extras(&Local, &local) };
    let oid = subscription.map_or(store::NONE, |subscription| subscription.oid);
    let following = Following::of(oid);
    let table_map = Mappings::of(mappings.to_vec(), oid, following.as_ref().map_or(OnRemove::Keep, |it| it.on_remove));
    let backlog = &store::all::<Queued>(oid).into_iter().map(|queued| queued.doubt).collect::<Vec<_>>();
    let known = local.iter().map(|table| table.oid).sorted_unstable().collect();
    let mut server = LocalTables::new(owner, &table_map);
    server.preload(local);
    let missing = subscription.map(|it| trees::missing_publications(&it.publications, &forest.publications));
    let subscribed = subscription.zip(missing.as_ref()).map(|(subscription, missing_publications)| diff::Subscribed {
        oid,
        name: &subscription.name,
        followed: following.is_some(),
        binary: subscription.binary,
        two_way: subscription.two_way,
        missing_publications,
        mappings,
        backlog,
    });
    diff::diff(&forest, subscribed, LocalState { server: &server, probe: &probe, tables: known, extras, caller })
}

/// The trees that hold a table which the subscription lists or remembers.
fn known_trees((subscription, mappings): Mapped) -> Vec<Table> {
    let mut members = oids(&Local, include_str!("sql/listed_trees.sql"), &[&subscription.oid]);
    let tops = mappings.iter().filter(|it| it.parent.is_none() || it.place != Place::Mirrored);
    members.extend(tops.filter_map(|mapping| mapping.local));
    trees::local_trees(&members)
}

/// Adds the trees that hold the names of these published tables.
fn add_namesakes<'a>(tables: &mut Vec<Table>, published: impl Iterator<Item = &'a Table>) {
    let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
    let unread = published.filter(|table| !names.contains(&table.name)).inspect(|_| allow_cancel());
    let members: Vec<_> = unread.filter_map(|table| relation::named(&table.name)).collect();
    if !members.is_empty() {
        let read: HashSet<_> = tables.iter().map(|table| table.oid).collect();
        tables.extend(trees::local_trees(&members).into_iter().filter(|table| !read.contains(&table.oid)));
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
        as_table_owner(parent, || partition::condition(parent.oid, bound)).ok()
    }

    fn column_rules(&self, tables: &[Oid], column: &str) -> Vec<ColumnRule> {
        rows(&Local, include_str!("sql/column_rules.sql"), &[&tables, &column])
    }

    fn denials(&self, writes: &[(Oid, Oid)]) -> Vec<Denial> {
        if self.is_all_superuser {
            return Vec::new();
        }
        let as_owner = self.subscription.map_or(Local.version() < 160000, |subscription| subscription.runs_as_owner);
        let (tables, targets): (Vec<_>, Vec<_>) = writes.iter().copied().unzip();

        rows(&Local, include_str!("sql/denials.sql"), &[&tables, &targets, &self.owner, &as_owner])
    }

    fn is_enum(&self, type_name: &str) -> bool {
        let sql = "SELECT oid FROM pg_type WHERE typtype = 'e' AND format_type(oid, NULL) = $1";
        type_name.contains('.') && !spi::query(sql, &[&type_name]).is_empty()
    }

    fn complete_leaves(&self, leaves: &[Oid], or_queued: bool) -> BTreeSet<Oid> {
        // The slot lags. Unless apply has failed, the rows went somewhere, perhaps into a leaf since dropped.
        let stopped =
            self.subscription.filter(|subscription| or_queued && apply_monitor::status(subscription.oid).errors > 0);
        self.publisher.map(|publisher| publisher.complete_leaves(leaves, stopped)).unwrap_or_default()
    }
}
