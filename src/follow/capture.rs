//! The publisher's end of the stream: turning DDL into events.

use std::time::Duration;

use itertools::Itertools;
use partrep_core::error::Error;
use partrep_core::model::{Event, FORMAT, Forest, Oid};

use super::stream;
use crate::catalog::{Local, STREAM_PUBLICATION, oids, to_json, trees};
use crate::pg::{Command, OrRaise, Touch, Value, cache, ddl, heap, lock, raise, relation, settings, spi, warn, xact};
use crate::state::{NONE, Publishing, outbox, store};

/// Writers queue behind the lock that adding a trigger takes.
const TRIGGER_LOCK_WAIT: Duration = Duration::from_millis(200);
const TRIGGER_LOCK_FAILURES: usize = 5;

pub fn start(all_tables: bool) {
    spi::execute("LOCK TABLE partrep.outbox IN SHARE UPDATE EXCLUSIVE MODE");
    let all_tables = all_tables || allows_all_tables();
    if let Some(name) = publication_for_all_tables().filter(|_| !all_tables) {
        let message = format!("cannot publish tree changes while publication \"{name}\" is FOR ALL TABLES");
        let hint = "Call partrep.publish(all_tables => true) once every subscriber has pg_partrep. Until then, follow() reads the catalogs.";
        raise(would_reach_everyone(&message).hint(hint));
    }
    store::put(NONE, NONE, &Publishing { all_tables });
    if !trees::capture(&Local).publishing {
        spi::execute("ALTER TABLE partrep.outbox SET LOGGED");
        if spi::query("SELECT 1 FROM pg_publication WHERE pubname = $1", &[&STREAM_PUBLICATION]).is_empty() {
            // Naming the table would break a restore, which creates it unlogged.
            spi::execute(&format!(
                "CREATE PUBLICATION {STREAM_PUBLICATION} FOR TABLES IN SCHEMA partrep WITH (publish = 'insert')"
            ));
        }
        switch_triggers("ENABLE ALWAYS");
    }
    if !trees::capture(&Local).publishing {
        let error = error!(DUPLICATE_OBJECT, "publication \"{STREAM_PUBLICATION}\" exists for another purpose");
        raise(error.hint("Rename it: pg_partrep needs that name."));
    }
    watch_all_truncates();
}

/// The publication stays, since dropping it would stall every follower.
pub fn stop() {
    switch_triggers("DISABLE");
    spi::execute("ALTER TABLE partrep.outbox SET UNLOGGED");
    store::remove::<Publishing>(NONE, NONE);
}

fn switch_triggers(how: &str) {
    for trigger in ["partrep_ddl_start", "partrep_ddl_end"] {
        spi::execute(&format!("ALTER EVENT TRIGGER {trigger} {how}"));
    }
}

fn allows_all_tables() -> bool {
    store::get::<Publishing>(NONE, NONE).is_some_and(|publishing| publishing.all_tables)
}

fn publication_for_all_tables() -> Option<String> {
    spi::query("SELECT pubname FROM pg_publication WHERE puballtables", &[]).pop()
}

fn would_reach_everyone(message: &str) -> Error {
    error!(NOT_IN_PREREQUISITE_STATE, "{message}")
        .detail("Such a publication would send table partrep.outbox, and stall every subscriber that lacks it.")
}

/// At the end of a DDL command, in its transaction.
pub fn send_changes(command: &Command) {
    let touches = ddl::take_touches();
    if command.changes_publication {
        if publication_for_all_tables().is_some() && !allows_all_tables() {
            let message = "cannot create a publication FOR ALL TABLES while tree changes are published";
            let hint = "Call partrep.publish(all_tables => true) if every subscriber has pg_partrep, or else partrep.unpublish().";
            raise(would_reach_everyone(message).hint(hint));
        }
        watch_all_truncates();
    }
    let (mut changed, mut linked, mut parents) = (Vec::from_iter(command.altered_leaf), Vec::new(), Vec::new());
    for touch in touches {
        match touch {
            Touch::Altered(table) => changed.push(table),
            Touch::Linked { table, parent } => {
                linked.push(table);
                parents.push(parent);
            }
            Touch::Dropped { table, parent } => {
                changed.push(table);
                parents.extend(parent);
            }
            Touch::SchemaRenamed(schema) => {
                let sql =
                    "SELECT oid::int8 AS oid FROM pg_class WHERE relnamespace = $1::oid AND relkind IN ('r', 'p')";
                let tables = oids(&Local, sql, &[&schema]);
                // A running sender would otherwise go on using the old name.
                tables.iter().copied().for_each(relation::invalidate);
                changed.extend(tables);
            }
        }
    }
    let has_children = |&oid: &Oid| cache::CatalogSnapshot::LATEST.table(oid).is_some_and(|it| it.cached.has_children);
    let moved = if linked.iter().any(has_children) { trees::with_descendants(&Local, &linked) } else { linked.clone() };
    let changed = changed.iter().chain(&moved).copied().sorted().dedup().collect();
    let Some((mut event, forest)) = describe(changed, &parents) else { return };
    let moved: Vec<_> = moved.iter().filter_map(|&oid| forest.table(oid)).collect();
    for table in &moved {
        let detached = linked.contains(&forest.root(table).oid);
        if if detached { !command.ends_pending_detach } else { relation::has_no_pages(table.oid) } {
            event.complete.insert(table.oid);
        }
    }
    watch_truncates(&forest, moved.iter().map(|table| table.oid));
    send(&event);
    stream::expect_echoes(&forest, &moved);
}

/// Before a leaf is truncated.
pub fn send_truncate(leaf: Oid) {
    let described = relation::is_logged(outbox()).then(|| describe(vec![leaf], &[])).flatten();
    if let Some((event, _)) = described.filter(|(_, forest)| is_sent_as_ancestor(forest, leaf)) {
        send(&Event { truncated: [leaf].into(), ..event });
    }
}

/// `None` if no subscriber can care. A dropped table may once have been a published leaf.
fn describe(changed: Vec<Oid>, parents: &[Oid]) -> Option<(Event, Forest)> {
    if changed.is_empty() {
        return None;
    }
    let description = trees::describe_change(&Local, &changed, parents);
    let forest = Forest::new(description.clone()).or_raise();
    let matters = forest.tables.iter().any(|table| forest.route(table).is_some())
        || changed.iter().any(|&oid| forest.table(oid).is_none());
    let (complete, truncated) = Default::default();
    matters.then_some((Event { format: FORMAT, changed, complete, truncated, description }, forest))
}

fn send(event: &Event) {
    heap::insert_and_delete(outbox(), vec![Value::Bytes(to_json(event).into_bytes())]);
}

fn is_sent_as_ancestor(forest: &Forest, leaf: Oid) -> bool {
    forest.table(leaf).is_some_and(|table| table.logs_rows() && forest.is_routed(table))
}

fn watch_all_truncates() {
    let names = spi::query("SELECT pubname FROM pg_publication WHERE pubviaroot", &[]);
    let forest = trees::published(&Local, &names, &[]);
    watch_truncates(&forest, forest.tables.iter().map(|table| table.oid));
}

/// A leaf that is left out is watched by its file node, which costs its followers a comparison.
fn watch_truncates(forest: &Forest, tables: impl Iterator<Item = Oid>) {
    let lacks_trigger = |&oid: &Oid| forest.table(oid).is_some_and(|table| !table.reports_truncate);
    let leaves: Vec<_> = tables.filter(lacks_trigger).filter(|&oid| is_sent_as_ancestor(forest, oid)).collect();
    let (mut left, mut failures) = (leaves.len(), 0);
    // Each takes one lock, where a new table takes several.
    for &leaf in leaves.iter().take(4 * lock::table_budget()) {
        let add = || ddl::add_truncate_trigger(leaf);
        if lock::try_for_trigger(leaf) {
            xact::temp_context(add);
        } else if failures == TRIGGER_LOCK_FAILURES {
            continue;
        } else if xact::subtransaction(|| settings::with_lock_timeout(TRIGGER_LOCK_WAIT, add)).is_err() {
            failures += 1;
            continue;
        }
        left -= 1;
    }
    if left > 0 {
        let error = error!(LOCK_NOT_AVAILABLE, "could not lock {left} leaves to watch them for TRUNCATE");
        warn(&error.hint("Call partrep.publish() again."));
    }
}
