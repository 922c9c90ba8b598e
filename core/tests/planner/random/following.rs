//! The planner follows whatever the publisher does. [`Pair`] itself checks that no statement is
//! refused, and that no task loses a row unless the publisher has truncated it or `mirror` drops it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;
use partrep_core::model::{Strategy, Table};
use partrep_core::plan::OnRemove;

use super::seeds::for_each_seed;
use super::trees::{
    self, ANY_TABLE, Allows, any_bound, any_table, assert_no_row_is_missing, assert_trees_match, free_name, name_of,
};
use crate::servers::{Database, Outcome, Pair, Source, actions, column, summaries};

/// One command, which may be refused. Returns what it did.
fn any_ddl(rng: &mut Rng, db: &mut Database) -> Outcome<String> {
    let table = any_table(rng, db, |table| table.name.name != "t");
    let name = table.clone().map(|table| name_of(&table));
    match rng.u8(..12) {
        0..4 => trees::create_partition(rng, db),
        4 | 5 => db.detach(&name.clone()?).and(Ok(format!("detach {}", name?))),
        6 => db.drop(&name.clone()?).and(Ok(format!("drop {}", name?))),
        7 | 8 => {
            let loose = name_of(&*any_table(rng, db, |table| table.parent.is_none() && table.name.name != "t")?);
            let parent = any_table(rng, db, Table::is_partitioned)?;
            let bound = any_bound(rng, &parent);
            db.attach(&loose, &name_of(&parent), bound.clone())?;
            Ok(format!("attach {loose} to {} {bound}", parent.name))
        }
        9 | 10 => {
            let to = free_name(rng, db)?;
            db.rename(&name.clone()?, to).and(Ok(format!("rename {} to {to}", name?)))
        }
        _ => {
            // To tables outside the tree too, so that they can still be attached.
            let new = column(&format!("c{}", db.next_oid() % 1000), "text");
            let roots: Vec<_> = db.tables.values().filter(|it| it.parent.is_none()).map(|it| name_of(it)).collect();
            roots.iter().try_for_each(|root| db.add_column(root, new.clone()))?;
            Ok(format!("add column {}", new.name))
        }
    }
}

/// No level is attached while a local DEFAULT has rows that the published tree lacks: see `known_faults`.
fn run(pair: &mut Pair, allows: Allows, ddl: impl FnOnce(&mut Database) -> Outcome<String>) {
    let (before, local) = (pair.publisher.db.clone(), &pair.subscriber.db);
    let published = before.rows_in(before.get("t").oid);
    let has_extra_rows = (local.rows.iter())
        .any(|(leaf, row)| !published.contains(row) && local.lineage(*leaf).any(|table| table.is_default()));
    let is_new_level = |table: &Table| {
        table.is_partitioned() && table.attached_by > before.tables.get(&table.oid).and_then(|it| it.attached_by)
    };
    let allows = |table: &Table| allows(table) && !(has_extra_rows && is_new_level(table));
    _ = pair.publisher.run(|db| trees::within(db, &allows, ddl).map(|done| pair.history.push(done)));
}

/// Under the same name, with the same bound or another.
fn create_again(rng: &mut Rng, pair: &mut Pair, allows: Allows) {
    let Ok(table) = any_table(rng, &pair.publisher.db, |table| table.parent.is_some()) else { return };
    let (name, parent) = (name_of(&table), pair.publisher.db.tables[&table.parent.unwrap()].clone());
    let bound = table.bound.clone().filter(|_| rng.bool()).unwrap_or_else(|| any_bound(rng, &parent));
    let done = format!("create {name} in {} {bound}", parent.name);
    run(pair, allows, |db| db.drop(&name).and(Ok(format!("drop {name}"))));
    run(pair, allows, |db| db.create(&name, &name_of(&parent), bound).and(Ok(done)));
}

fn change_publisher(rng: &mut Rng, pair: &mut Pair, allows: Allows) {
    match rng.u8(..12) {
        0 => create_again(rng, pair, allows),
        1 => {
            let table = any_table(rng, &pair.publisher.db, |_| true).unwrap();
            pair.history.push(format!("truncate {}", table.name));
            pair.publisher.truncate(table.oid);
        }
        2..5 => trees::insert_rows(rng, pair),
        _ => run(pair, allows, |db| any_ddl(rng, db)),
    }
}

fn following(source: Source, options: &[OnRemove], allows: Allows) -> impl Fn(&mut Rng) -> Pair {
    move |rng| {
        let mut pair = trees::equal_pair(rng, allows);
        pair.subscriber.on_remove = options[rng.usize(..options.len())];
        pair.follow(source);
        pair.history.retain(|line| !line.starts_with(' '));
        pair.history.push(format!("follow with {}", pair.subscriber.on_remove));
        pair
    }
}

fn assert_settles_in_step(pair: &mut Pair) {
    pair.history.push("settle".to_owned());
    pair.settle();
    assert!(pair.stall.is_none(), "apply stays stalled");
    assert_trees_match(pair);
    assert_no_row_is_missing(pair);
    let plan = pair.plan();
    assert!(plan.tasks.is_empty(), "a further plan has tasks: {:?}", plan.tasks);
    assert!(plan.findings.is_empty(), "a further plan has findings: {:?}", summaries(&plan.findings));
}

const REMOVING: [OnRemove; 2] = [OnRemove::Detach, OnRemove::Mirror];

#[test]
fn events_alone_keep_the_trees_equal_and_never_stall_apply() {
    for_each_seed(following(Source::Stream, &REMOVING, ANY_TABLE), |pair, rng| {
        for _ in 0..10 {
            (0..rng.u8(1..6)).for_each(|_| change_publisher(rng, pair, ANY_TABLE));
            pair.apply();
            assert!(pair.stall.is_none(), "apply stalls");
            assert_trees_match(pair);
            assert_eq!(actions(&pair.plan()), crate::NOTHING, "the events left work to the worker");
            assert_settles_in_step(pair);
            let [published, local] = [&pair.publisher.db, &pair.subscriber.db].map(|db| db.values("t"));
            assert_eq!(local, published);
        }
    });
}

#[test]
fn polling_after_each_change_keeps_the_trees_equal() {
    for_each_seed(following(Source::Catalog, &REMOVING, ANY_TABLE), |pair, rng| {
        for _ in 0..25 {
            change_publisher(rng, pair, ANY_TABLE);
            assert_settles_in_step(pair);
        }
    });
}

fn assert_polling_catches_up(pair: &mut Pair, rng: &mut Rng, allows: Allows) {
    for _ in 0..5 {
        for _ in 0..rng.u8(2..10) {
            change_publisher(rng, pair, allows);
            match rng.u8(..8) {
                0 => _ = pair.pass(),
                1 => _ = pair.apply_one(),
                _ => {}
            }
        }
        assert_settles_in_step(pair);
    }
}

/// There is no DEFAULT and no hash, and in leaf mode no table takes a name that another has had.
#[test]
fn polling_catches_up_with_simple_trees_however_apply_lags() {
    let is_simple = |table: &Table| !table.is_default() && table.key.iter().all(|key| key.strategy != Strategy::Hash);
    for_each_seed(following(Source::Catalog, &REMOVING, &is_simple), |pair, rng| {
        let first_holders = pair.publisher.db.tables.values().map(|table| (table.name.clone(), table.oid));
        let (holders, via_root) = (RefCell::new(BTreeMap::from_iter(first_holders)), pair.publication().via_root);
        let is_first =
            |table: &Table| *holders.borrow_mut().entry(table.name.clone()).or_insert(table.oid) == table.oid;
        assert_polling_catches_up(pair, rng, &|table| is_simple(table) && (via_root || is_first(table)));
    });
}

#[test]
#[ignore = "see known_faults"]
fn polling_catches_up_with_any_tree_however_apply_lags() {
    for_each_seed(following(Source::Catalog, &REMOVING, ANY_TABLE), |pair, rng| {
        assert_polling_catches_up(pair, rng, ANY_TABLE)
    });
}

#[test]
fn an_archive_keeps_every_partition_attached() {
    for source in [Source::Stream, Source::Catalog] {
        for_each_seed(following(source, &[OnRemove::Keep], ANY_TABLE), |pair, rng| {
            let tree = |pair: &Pair| pair.subscriber.db.subtree(pair.subscriber.db.get("t").oid);
            for _ in 0..15 {
                let before = tree(pair);
                change_publisher(rng, pair, ANY_TABLE);
                pair.settle();
                let after = tree(pair);
                assert!(before.iter().all(|oid| after.contains(oid)), "a partition has left the tree");
            }
        });
    }
}
