//! Random trees, and whether two trees match.

use std::rc::Rc;

use fastrand::Rng;
use partrep_core::model::{Bound, Key, Oid, Strategy, Table};

use crate::servers::{Database, Mode, Outcome, Pair, SUBSCRIPTION, hash, key, keys, list, range};

/// Few keys and few names, so that bounds and names are often used again.
const KEYS: u32 = 12;
const NAMES: [&str; 10] = ["p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "s.p0", "s.p1"];

/// Which tables a test may have.
pub type Allows<'a> = &'a dyn Fn(&Table) -> bool;

pub const ANY_TABLE: Allows = &|_| true;

fn any<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>) -> Outcome<T> {
    rng.choice(Vec::from_iter(items)).ok_or_else(|| "nothing to choose from".to_owned())
}

pub fn any_table(rng: &mut Rng, db: &Database, test: impl Fn(&Table) -> bool) -> Outcome<Rc<Table>> {
    any(rng, db.tables.values().filter(|table| test(table)).cloned())
}

pub fn free_name(rng: &mut Rng, db: &Database) -> Outcome<&'static str> {
    any(rng, NAMES.into_iter().filter(|name| !db.has(name)))
}

pub fn name_of(table: &Table) -> String {
    table.name.to_string()
}

pub fn any_key(rng: &mut Rng, column: &str) -> Key {
    key([Strategy::Range, Strategy::Range, Strategy::List, Strategy::Hash][rng.usize(..4)], column)
}

pub fn any_bound(rng: &mut Rng, parent: &Table) -> Bound {
    let (from, modulus) = (2 * rng.u32(..KEYS / 2), 2 << rng.u32(..2));
    match parent.key.as_ref().expect("a partitioned table").strategy {
        Strategy::Hash => hash(modulus, rng.u32(..modulus)),
        _ if rng.u8(..5) == 0 => Bound::Default,
        Strategy::Range => range(from, from + modulus),
        Strategy::List => list(&[from + 1, from, (from + 2) % KEYS][..rng.usize(2..4)]),
    }
}

/// A leaf or an empty level, below `t` or outside it. Returns what it did.
pub fn create_partition(rng: &mut Rng, db: &mut Database) -> Outcome<String> {
    let parent = any_table(rng, db, Table::is_partitioned)?;
    let (name, bound) = (free_name(rng, db)?, any_bound(rng, &parent));
    let key = (rng.u8(..4) == 0 && db.lineage(parent.oid).count() < 3).then(|| any_key(rng, "b"));
    let done =
        format!("create {name} in {} {bound} {}", parent.name, key.as_ref().map(Key::to_string).unwrap_or_default());
    db.create_like(name, &name_of(&parent), key)?;
    db.attach(name, &name_of(&parent), bound).map(|()| done)
}

/// Tries a few rows, of which some will fit.
pub fn insert_rows(rng: &mut Rng, pair: &mut Pair) {
    for _ in 0..4 {
        let root = any_table(rng, &pair.publisher.db, |table| table.parent.is_none()).unwrap();
        let (a, b) = (rng.u32(..KEYS), rng.u32(..KEYS));
        if pair.publisher.insert(root.oid, a, b).is_ok() {
            let leaf = &pair.publisher.db.tables[&pair.publisher.db.rows.last().expect("a row").0];
            pair.history.push(format!("insert ({a}, {b}) into {}", leaf.name));
        }
    }
}

/// Runs DDL, unless it leaves a table that the test does not allow.
pub fn within(
    db: &mut Database,
    allows: Allows,
    ddl: impl FnOnce(&mut Database) -> Outcome<String>,
) -> Outcome<String> {
    let done = ddl(db)?;
    if db.tables.values().all(|table| allows(table)) { Ok(done) } else { Err("not allowed".to_owned()) }
}

/// The same tree on both sides, with the same rows.
pub fn equal_pair(rng: &mut Rng, allows: Allows) -> Pair {
    let (mode, seed) = (if rng.bool() { Mode::Root } else { Mode::Leaf }, rng.u64(..));
    let tree = |db: &mut Database| {
        let rng = &mut Rng::with_seed(seed);
        while !db.has("t") {
            let root = |db: &mut Database| db.create_table("t", Some(any_key(rng, "a"))).and(Ok(String::new()));
            _ = db.transaction(|db| within(db, allows, root).map(drop));
        }
        for _ in 0..rng.u8(1..8) {
            _ = db.transaction(|db| within(db, allows, |db| create_partition(rng, db)).map(drop));
        }
        Ok(())
    };
    let mut pair = Pair::of(mode, tree, tree);
    insert_rows(rng, &mut pair);
    insert_rows(rng, &mut pair);
    pair.apply();
    pair.history.insert(0, format!("{mode:?} mode: {}", pair.outline()));
    pair
}

/// The two `t` have the same keys and bounds. Tables whose names are sent have those names, and only they are registered.
#[track_caller]
pub fn assert_trees_match(pair: &Pair) {
    let (theirs, ours, forest) = (&pair.publisher.db, &pair.subscriber.db, pair.publisher.everything());
    let mut twins: Vec<(Oid, Oid)> = vec![(theirs.get("t").oid, ours.get("t").oid)];
    while let Some((published, local)) = twins.pop() {
        let (published, local) = (&theirs.tables[&published], &ours.tables[&local]);
        let (name, is_sent) = (&published.name, forest.is_target(published));
        assert_eq!(local.key, published.key, "the key of {name}");
        assert!(!is_sent || local.name == *name, "{name} is called {}", local.name);
        assert_eq!(local.registration(SUBSCRIPTION).is_some(), is_sent, "whether {name} is registered");
        let by_keys = |db: &Database, parent| {
            let partition = |table: &Rc<Table>| (table.bound.as_ref().map(keys), table.oid);
            let mut partitions: Vec<_> = db.children(parent).iter().map(partition).collect();
            partitions.sort();
            partitions.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
        };
        let (published, local) = (by_keys(theirs, published.oid), by_keys(ours, local.oid));
        assert!(published.0 == local.0, "the partitions of {name} have other bounds");
        twins.extend(published.1.into_iter().zip(local.1));
    }
}

#[track_caller]
pub fn assert_no_row_is_missing(pair: &Pair) {
    let [published, local] = [&pair.publisher.db, &pair.subscriber.db].map(|db| db.rows_in(db.get("t").oid));
    let missing: Vec<_> = published.iter().filter(|row| !local.contains(row)).collect();
    assert!(missing.is_empty(), "rows are missing: {missing:?}, with backlog {:?}", pair.subscriber.queued());
}
