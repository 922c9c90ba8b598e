//! One call of `cutover`, in order.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use partrep_core::error::Result;
use partrep_core::follow::{CutoverRow, CutoverState, WayBack};
use partrep_core::model::{Column, Forest, Identity, Name, SequenceDefinition, Table};
use partrep_core::plan::alteration::NewColumn;
use partrep_core::sql::identifier;

use super::checks::{self, Writes};
use super::leftovers;
use crate::catalog::{Local, Publisher, Server, Subscription, apply_monitor, definitions, trees};
use crate::follow::control;
use crate::follow::sequences;
use crate::follow::steps::acting_as;
use crate::pg::{Address, raise, relation, role, settings, spi, xact};
use crate::state::following;
use crate::state::sequences::{Copied, Value};

pub fn run(subscription: &Subscription, dry_run: bool) -> Vec<CutoverRow> {
    let publisher = &Publisher::connect(&subscription.address());
    let writes = Writes::watch(subscription, publisher);
    let forest = &trees::published(publisher, &subscription.publications, &[]);
    let published = published_sequences(publisher, forest);
    let names = published.iter().map(|it| &it.name).collect_vec();
    let values = sequences::values(publisher, &names);

    let mut rows = vec![checks::schema(subscription, publisher)];
    let (left, way_back) = (leftovers::list(publisher, forest), way_back(subscription, publisher, forest));
    let pairs = published
        .iter()
        .zip(&values)
        .filter_map(|(it, value)| Some((sequences::counterpart(subscription.oid, it)?, value)));
    let pairs = pairs.collect_vec();
    let unset = pairs.iter().filter_map(|(own, value)| Some((own, obstacle(subscription, own, value)?)));
    let unset = unset.map(|(own, cause)| CutoverRow::check("sequences", Some(cause)).about(&own.name)).collect_vec();
    rows.extend(if unset.is_empty() { vec![CutoverRow::check("sequences", None)] } else { unset });
    // Apply raises doubts too, so these are read once it has caught up.
    let tables = forest.tables.iter().filter(|it| forest.route(it).is_some()).map(|it| it.oid).collect_vec();
    rows.extend(checks::rows(subscription, publisher));
    rows.splice(..0, writes.check(&tables, || sequences::values(publisher, &names) != values));
    if rows.iter().any(|row| row.state == CutoverState::Failed) {
        return [rows, left].concat();
    }

    let copied = Copied::of(subscription.oid);
    let state = if dry_run { CutoverState::Planned } else { CutoverState::Done };
    for (own, &value) in pairs.iter().filter_map(|(own, value)| Some((own, value.as_ref().ok()?))) {
        let here = (!dry_run).then(|| sequences::set(subscription, &copied, own, value).0).filter(|it| *it != value.0);
        let stays = here.map(|here| format!(" This one is further, and stays at {here}.")).unwrap_or_default();
        let detail = Some(format!("The publisher's is at {}.{stays}", value.0));
        rows.push(CutoverRow { detail, ..CutoverRow::new("set sequence", state).about(&own.name) });
    }
    if !dry_run {
        end(subscription);
    }
    rows.push(CutoverRow::new("end subscription", state).about(&subscription.name));
    [rows, left, way_back].concat()
}

/// Those of the published tables, and all others in their schemas.
fn published_sequences(publisher: &Publisher, forest: &Forest) -> Vec<SequenceDefinition> {
    let tables = forest.tables.iter().filter(|table| forest.route_within(table).is_some()).collect_vec();
    let listed = forest.publications.iter().flat_map(|it| &it.schemas);
    let schemas: BTreeSet<_> = tables.iter().map(|table| &table.name.schema).chain(listed).collect();
    let schemas = forest.publications.iter().all(|it| !it.all_tables).then(|| schemas.into_iter().collect());
    let all =
        definitions::sequences(publisher, Some(&tables.iter().map(|table| table.oid).collect_vec()), &[], schemas);
    all.into_iter().sorted_by(|one, other| one.name.cmp(&other.name)).collect()
}

/// Why the sequence cannot be set. Setting one is not undone with the transaction, so this is asked of all beforehand.
fn obstacle(subscription: &Subscription, own: &SequenceDefinition, value: &Result<Value>) -> Option<String> {
    match value {
        Err(error) => Some(format!("It could not be read on the publisher: {}.", error.message)),
        Ok((value, _))
            if *value > own.options.max && own.options.increment > 0
                || *value < own.options.min && own.options.increment < 0 =>
        {
            Some(format!("The publisher's value {value} is past its limit here."))
        }
        Ok(_) => xact::subtransaction(|| acting_as(subscription, &own.owner)).err().map(|error| error.summary()),
    }
}

fn way_back(subscription: &Subscription, publisher: &Publisher, forest: &Forest) -> Vec<CutoverRow> {
    let tops = forest.tables.iter().filter(|it| forest.route(it).is_some() && it.is_publishable());
    let tops =
        tops.filter(|it| forest.lineage(it).nth(1).is_none_or(|parent| forest.route(parent).is_none())).collect_vec();
    let own = trees::tables(&Local, &tops.iter().filter_map(|table| relation::named(&table.name)).collect_vec());
    let own = own.into_iter().map(|table| (table.name.clone(), table)).collect::<HashMap<_, _>>();
    let mut own_columns = Vec::new();
    let with_columns = |table: &&Table| -> Option<(Name, Option<Vec<String>>)> {
        let (own, published) = (own.get(&table.name)?, forest.root(table));
        let columns = own.columns.iter().filter(|it| !it.generated);
        let (common, others): (Vec<_>, Vec<_>) = columns.partition(|it| published.column(&it.name).is_some());
        let is_uncovered = |it: &Table| {
            let mut key = it.identity_index().into_iter().flat_map(|index| &index.columns);
            it.identity == Identity::Full || key.any(|name| published.column(name).is_none())
        };
        let is_listed = !others.is_empty() && !trees::local_forest(&[own.oid]).tables.iter().any(is_uncovered);
        let new = |it: &Column| NewColumn {
            name: it.name.clone(),
            type_name: it.type_name.clone(),
            collation: None,
            generation: None,
        };
        own_columns.extend(others.into_iter().filter(|_| !is_listed).map(|it| (own.name.clone(), new(it))));
        Some((own.name.clone(), is_listed.then(|| common.iter().map(|it| it.name.clone()).collect())))
    };
    let tables = &tops.iter().filter_map(with_columns).collect_vec();
    let theirs: HashSet<_> = leftovers::stored_tables(publisher).into_iter().map(|(_, name, _)| name).collect();
    let is_other = |(_, name, kind): &(_, String, String)| kind == "unpublished table" && !theirs.contains(name);
    let sql = "SELECT string_agg(key || '=' || CASE WHEN value ~ '^[\\w./:-]+$' THEN value ELSE quote_literal(value) END, ' ')
        FROM (VALUES ('host', host(inet_server_addr())), ('port', current_setting('port')),
                     ('dbname', current_database()::text), ('user', session_user::text)) parts(key, value)";
    WayBack {
        subscription: &subscription.name,
        publications: &forest.publications,
        tables,
        own_columns: &own_columns,
        has_other_tables: leftovers::stored_tables(&Local).iter().any(is_other),
        conninfo: &Local.query(sql, &[]).concat(),
        can_publish: settings::value("wal_level").as_deref() == Some("logical"),
    }
    .rows()
}

/// As `DROP SUBSCRIPTION` does, but inside a transaction. The slot goes only when that is about to commit.
fn end(subscription: &Subscription) {
    let (oid, name) = (subscription.oid, identifier(&subscription.name));
    control::unfollow(oid);
    following::forget(oid);
    let statements = format!(
        "ALTER SUBSCRIPTION {name} DISABLE; ALTER SUBSCRIPTION {name} SET (slot_name = NONE); DROP SUBSCRIPTION {name}"
    );
    role::as_superuser(|| spi::execute(&statements));
    if let Some(slot) = subscription.slot.clone() {
        let address = subscription.address();
        // A rollback to a savepoint may have brought it back.
        xact::before_commit(move || _ = Subscription::with_oid(oid).is_none().then(|| drop_slot(&address, &slot)));
    }
}

fn drop_slot(address: &Address, slot: &str) {
    let publisher = Publisher::connect(address);
    let sql = "SELECT CASE WHEN active THEN 'busy' ELSE pg_drop_replication_slot(slot_name)::text END
        FROM pg_replication_slots WHERE slot_name = $1";
    let is_gone = || (publisher.query(sql, &[&slot]).concat() != "busy").then_some(());
    if apply_monitor::wait(settings::publisher_timeout(), is_gone).is_none() {
        raise(
            error!(OBJECT_IN_USE, "replication slot \"{slot}\" is still in use on the publisher")
                .hint("Call this again."),
        );
    }
}
