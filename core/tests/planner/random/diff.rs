//! The fixes of a diff mend whatever was done to the subscriber. [`Pair`] itself checks that no
//! fix is refused or loses a row. Each kind of damage leaves out the cases in `known_faults`.

use fastrand::Rng;
use partrep_core::model::{Bound, Column};
use partrep_core::plan::finding::{Finding, FindingKind, Severity};

use super::seeds::for_each_seed;
use super::trees::{self, ANY_TABLE, any_bound, any_table, name_of};
use crate::servers::{Database, Outcome, Pair, SUBSCRIPTION, Source, column, keys, summaries};

/// One command, which may be refused. Returns what it did.
type Damage = fn(&mut Rng, &mut Database) -> Outcome<String>;

fn to_partitions(rng: &mut Rng, db: &mut Database) -> Outcome<String> {
    let table = any_table(rng, db, |table| table.parent.is_some())?;
    let (name, parent) = (name_of(&table), name_of(&db.tables[&table.parent.unwrap()]));
    let (outcome, done) = match rng.u8(..10) {
        0 | 1 => (db.drop(&name), format!("drop {name}")),
        2 => (db.detach(&name), format!("detach {name}")),
        3 => {
            let to = format!("{}.mine{}", table.name.schema, rng.u8(..3));
            (db.rename(&name, &to), format!("rename {name} to {to}"))
        }
        4 => {
            let registered = name_of(&*any_table(rng, db, |it| it.parent.is_some() && !it.registrations.is_empty())?);
            (db.unregister(&registered, SUBSCRIPTION), format!("unregister {registered}"))
        }
        5 => (db.drop(&name).and(db.create_table(&name, None)), format!("replace {name} by a table outside the tree")),
        6 => (db.create("own", &parent, Bound::Default), format!("add a DEFAULT to {parent}")),
        7 => (db.drop_keys("t"), "drop the primary key".to_owned()),
        8 => (db.change(&name, |it| it.unlogged = it.key.is_none()), format!("unlog {name}")),
        _ => (db.drop("t"), "drop t".to_owned()),
    };
    outcome.and(Ok(done))
}

/// A leaf gets a bound that overlaps its own.
fn to_bounds(rng: &mut Rng, db: &mut Database) -> Outcome<String> {
    let leaf = any_table(rng, db, |table| table.parent.is_some() && !table.is_partitioned())?;
    let (name, parent) = (name_of(&leaf), db.tables[&leaf.parent.unwrap()].clone());
    let bound = any_bound(rng, &parent);
    if keys(&bound)? & keys(leaf.bound.as_ref().unwrap())? == 0 {
        return Err("no overlap".to_owned());
    }
    db.detach(&name)?;
    db.attach(&name, &name_of(&parent), bound.clone()).and(Ok(format!("give {name} the bound {bound}")))
}

fn to_columns(rng: &mut Rng, db: &mut Database) -> Outcome<String> {
    any_table(rng, db, |table| !table.registrations.is_empty())?;
    let required = Column { not_null: true, initial_value: Some("0".into()), ..column("extra", "integer") };
    let (outcome, done) = match rng.u8(..7) {
        0 => (db.drop_column("t", "note"), "drop column note"),
        1 => (db.change_column("t", "note", |it| it.type_name = "smallint".into()), "narrow column note"),
        2 => (db.change_column("t", "note", |it| it.generated = true), "generate column note"),
        3 if db.get("t").columns.iter().all(|it| !it.generated) => {
            (db.rename_column("t", "note", "remark"), "rename column note")
        }
        4 => (db.add_column("t", required), "add a NOT NULL column"),
        5 => (db.unregister("t", SUBSCRIPTION), "unregister t"),
        _ => (db.drop_keys("t"), "drop the primary key"),
    };
    outcome.and(Ok(done.to_owned()))
}

/// Half of the subscriptions are followed.
fn equal_pair(rng: &mut Rng) -> Pair {
    let mut pair = trees::equal_pair(rng, ANY_TABLE);
    if rng.bool() {
        pair.follow(Source::Catalog);
        pair.history.push("follow".to_owned());
    }
    pair
}

/// A leaf keeps its wrong bound if the right one could leave its rows with no place.
fn is_left_to_a_person(finding: &Finding, pair: &Pair) -> bool {
    let db = &pair.subscriber.db;
    let local = finding.relation.as_ref().and_then(|name| db.find(name).ok());
    let is_left =
        |it: &Finding| (it.kind, it.severity, &it.relation) == (finding.kind, Severity::Error, &finding.relation);
    finding.kind == FindingKind::BoundMismatch
        && finding.fix.is_none()
        && local.is_some_and(|local| !db.rows_in(local.oid).is_empty())
        && pair.diff().iter().any(is_left)
}

fn assert_fixes_mend(damages: &[Damage]) {
    for_each_seed(equal_pair, |pair, rng| {
        for _ in 0..rng.u8(1..5) {
            let damage = damages[rng.usize(..damages.len())];
            _ = pair.subscriber.db.transaction(|db| damage(rng, db).map(|done| pair.history.push(done)));
        }
        if rng.bool() {
            let note = |done| pair.history.push(format!("on the publisher, {done}"));
            _ = pair.publisher.run(|db| trees::create_partition(rng, db).map(note));
        }
        let findings = pair.diff();
        pair.history.push(format!("diff: {:?}", summaries(&findings)));
        pair.run_fixes(&findings);
        if findings.iter().any(|finding| is_left_to_a_person(finding, pair)) {
            return;
        }
        pair.copy();
        let mut left = pair.diff();
        left.retain(|finding| finding.severity == Severity::Error);
        assert!(left.is_empty(), "errors are left: {:?}", summaries(&left));

        trees::insert_rows(rng, pair);
        pair.apply();
        assert!(pair.stall.is_none(), "apply stalls, though diff finds no error");
    });
}

#[test]
fn equal_trees_have_no_finding() {
    for_each_seed(equal_pair, |pair, _| assert_eq!(summaries(&pair.diff()), crate::NOTHING));
}

#[test]
fn the_fixes_in_order_mend_any_damage_to_partitions() {
    assert_fixes_mend(&[to_partitions]);
}

#[test]
fn the_fixes_in_order_mend_any_damage_to_bounds() {
    assert_fixes_mend(&[to_bounds]);
}

#[test]
fn the_fixes_in_order_mend_any_damage_to_columns() {
    assert_fixes_mend(&[to_columns]);
}

#[test]
#[ignore = "see known_faults"]
fn the_fixes_in_order_mend_damage_of_several_kinds() {
    assert_fixes_mend(&[to_partitions, to_bounds, to_columns]);
}
