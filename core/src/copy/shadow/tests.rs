//! The shadow against a model of the publisher and of apply, with so little memory that all spills.

use fastrand::Rng;

use std::rc::Rc;

use super::collision::Collision;
use super::row::RowKey;
use super::*;
use crate::model::message::Datum;
use crate::model::{Bound, Description, Forest, Key, Kind, Name, Publication, Strategy, Table};

impl File for Vec<u8> {
    fn read(&mut self, at: u64, into: &mut [u8]) {
        into.copy_from_slice(&self[at as usize..][..into.len()]);
    }

    fn write(&mut self, at: u64, from: &[u8]) {
        self.resize(self.len().max(at as usize + from.len()), 0);
        self[at as usize..][..from.len()].copy_from_slice(from);
    }
}

pub(crate) const RESOURCES: Resources =
    Resources { memory: 4096, create_file: || Box::new(Vec::new()), allow_cancel: || {} };
const LEAF: u32 = 7;

/// A published root 1 with the leaves 2 and 3.
pub fn forest() -> Forest {
    let table = |oid| Table { oid, name: Name::new("s", &format!("t{oid}")), ..Table::default() };
    let key = Some(Key { strategy: Strategy::List, parts: Vec::new(), expressions: None });
    let leaf = |oid| Table { parent: Some(1), bound: Some(Bound::Default), ..table(oid) };
    let tables = vec![Table { kind: Kind::Partitioned, key, ..table(1) }, leaf(2), leaf(3)];
    Forest::new(Description::new(150000, vec![Publication { all_tables: true, ..Publication::default() }], tables))
        .unwrap()
}

/// A leaf of the publisher, and a local one with ten times its OID.
pub fn group(source: u32) -> LeafGroup {
    let local = Rc::new(Table { oid: 10 * source, ..Table::default() });
    LeafGroup { sources: vec![source], whole: true, leaves: vec![local.clone()], local, ..LeafGroup::default() }
}

type Rows = Vec<Vec<u8>>;

fn random_row(rng: &mut Rng, id: u32) -> Vec<u8> {
    format!("{id}\t{}\t{}", rng.u8(..2), "x".repeat(60 * rng.usize(..2))).into_bytes()
}

fn find(rows: &Rows, key: &RowKey, line: &[u8]) -> Option<usize> {
    let id = |line| row::fields(line).next();
    rows.iter().position(|own| if key.is_whole_row() { own == line } else { id(own) == id(line) })
}

/// As the apply worker does it: a change that finds no row is skipped.
fn apply(rows: &mut Rows, key: &RowKey, change: &Change) {
    if change.kind == ChangeKind::Insert {
        rows.push(change.new.clone());
    } else if let Some(old) = find(rows, key, &change.old).map(|at| rows.swap_remove(at)) {
        rows.extend((change.kind == ChangeKind::Update).then(|| row::merged(&old, &change.new)));
    }
}

fn random_change(rng: &mut Rng, publisher: &Rows, key: &RowKey) -> Change {
    loop {
        let (old, id) = (publisher[rng.usize(..publisher.len())].clone(), rng.u32(..300));
        let (kind, new) = match rng.u8(..4) {
            0 => (ChangeKind::Insert, random_row(rng, id)),
            1 => (ChangeKind::Delete, Vec::new()),
            2 => (ChangeKind::Update, format!("{id}\t0\t\\U").into_bytes()),
            _ => (ChangeKind::Update, row::merged(&old, b"\\U\t1\t\\U")),
        };
        if key.is_whole_row()
            || find(publisher, key, &new).is_none_or(|at| kind == ChangeKind::Update && publisher[at] == old)
        {
            return Change { commit: 0, kind, old, new };
        }
    }
}

fn compare(shadow: &mut Shadow, local: &Rows, key: &RowKey, policy: &RepairPolicy) -> (Differences, Repairs) {
    let mut rows = LocalRows::new(RESOURCES, key.clone());
    (0..).zip(local).for_each(|(block, line)| rows.push(line, RowVersion { table: LEAF, block, offset: 1, xmin: 2 }));
    shadow.compare(rows, policy)
}

fn surplus(rows: &Rows, others: &Rows) -> u64 {
    let mut others = others.clone();
    rows.iter().filter(|line| find(&others, &RowKey(None), line).map(|at| others.swap_remove(at)).is_none()).count()
        as u64
}

#[test]
fn a_repair_among_changes_ends_equal() {
    for seed in 0..40 {
        let (rng, key) = (&mut Rng::with_seed(seed), RowKey((seed % 2 == 0).then(|| vec![0])));
        let ids = if key.is_whole_row() { 60 } else { 300 };
        let mut publisher: Rows = (0..250).map(|id| random_row(rng, id % ids)).collect();
        let mut shadow = Shadow::new(RESOURCES, key.clone());
        publisher.iter().for_each(|line| shadow.push(line));
        for _ in 0..rng.usize(..60) {
            let change = random_change(rng, &publisher, &key);
            apply(&mut publisher, &key, &change);
            shadow.apply(&change).unwrap();
        }
        assert_eq!(shadow.rows(), publisher.len() as u64);

        let mut local: Rows = publisher.iter().filter(|_| rng.u64(..8) < seed % 9).cloned().collect();
        local.iter_mut().step_by(9).for_each(|line| line.push(b'!'));
        local.extend((0..rng.u32(..5)).map(|id| random_row(rng, if key.is_whole_row() { id } else { 1000 + id })));
        let policy = RepairPolicy {
            insert: true,
            replace: true,
            delete_same_key: true,
            delete_extra_in: [LEAF].into(),
            only_if_missing: false,
        };
        let (counts, Repairs { to_delete, to_update }) = compare(&mut shadow, &local, &key, &policy);
        assert_eq!(counts.missing + counts.different, surplus(&publisher, &local), "seed {seed}");
        assert_eq!(counts.extra + counts.different, surplus(&local, &publisher), "seed {seed}");
        let all = |mut rows: WrongRows| {
            Vec::from_iter(std::iter::from_fn(|| (!rows.is_empty()).then(|| rows.take_batch())).flatten())
        };
        let updates = all(to_update);
        assert_eq!(updates.len() as u64, counts.different, "seed {seed}");
        updates.into_iter().for_each(|(version, line)| local[version.block as usize] = line);
        for (version, _) in all(to_delete).iter().rev() {
            local.remove(version.block as usize);
        }

        shadow.begin_filling();
        while shadow.missing > 0 {
            let mut held_back = ReplayableKeys::default();
            for _ in 0..rng.usize(..8) {
                let change = random_change(rng, &publisher, &key);
                [&mut publisher, &mut local].into_iter().for_each(|rows| apply(rows, &key, &change));
                shadow.apply(&change).unwrap();
                held_back.extend(shadow.keys_of(&change));
            }
            let (end, mut lines) = (shadow.end(), Vec::new());
            shadow.take_missing(&held_back, end, 1000, &mut lines);
            local.extend(lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(<[u8]>::to_vec));
        }
        assert_eq!((surplus(&publisher, &local), surplus(&local, &publisher)), (0, 0), "seed {seed}");
    }
}

#[test]
fn a_row_that_may_not_be_replaced_is_not_inserted_beside_the_other() {
    let key = RowKey(Some(vec![0]));
    let mut shadow = Shadow::new(RESOURCES, key.clone());
    [b"1\ta", b"2\tb"].iter().for_each(|line| shadow.push(*line));
    let policy = RepairPolicy { insert: true, ..RepairPolicy::default() };
    let (counts, repairs) = compare(&mut shadow, &vec![b"1\tx".to_vec(), b"3\tc".to_vec()], &key, &policy);
    assert_eq!(counts, Differences { missing: 1, different: 1, extra: 1, kept: 1, rounded: 0 });
    let (end, mut lines) = (shadow.end(), Vec::new());
    shadow.take_missing(&ReplayableKeys::default(), end, 1000, &mut lines);
    assert_eq!(
        (repairs.to_delete.is_empty() && repairs.to_update.is_empty(), lines.as_slice()),
        (true, &b"2\tb\n"[..])
    );
}

#[test]
fn any_value_survives_a_line() {
    let value: Vec<u8> = (1..=255).chain(*b"\\N").collect();
    let line = row::of_tuple(&[Datum::Text(&value), Datum::Null, Datum::Text(b""), Datum::Unchanged]);
    assert_eq!((row::fields(&line).count(), line.contains(&b'\n')), (4, false));
    assert_eq!(row::converted(&line, |at, own| (at == 0 && own == value).then(|| b"\t".to_vec())), b"\\t\t\\N\t\t\\U");
}

#[test]
fn only_a_row_that_is_still_there_when_its_value_arrives_collides() {
    let mut pending = PendingChanges::new(RESOURCES, RowKey(Some(vec![0])), vec![vec![0], vec![1]]);
    let mut queue = ChangeQueue::new(RESOURCES, 1);
    let changes = [
        (ChangeKind::Insert, "", "4\t\\N"),
        (ChangeKind::Delete, "1\t\\N", ""),
        (ChangeKind::Insert, "", "1\ta"),
        (ChangeKind::Insert, "", "2\t\\N"),
        (ChangeKind::Opaque, "", ""),
        (ChangeKind::Insert, "", "4\t\\N"),
    ];
    for (commit, (kind, old, new)) in (0..).zip(changes) {
        queue.push(0, &Change { commit, kind, old: old.into(), new: new.into() });
    }
    // The first change is applied already, and the last comes after a TRUNCATE.
    pending.read(&mut queue, 0, 1..9);
    let found = ["1\ta", "2\tb", "3\ta", "4\t\\N"].map(|line| pending.collision(line.as_bytes()));
    assert_eq!(found, [None, Some(Collision::SameKey), Some(Collision::OtherIndex), None]);
}
