//! The shadow against a model of the publisher and of apply, with so little memory that all spills.

use fastrand::Rng;

use super::row::Key;
use super::*;
use crate::model::message::Datum;

impl File for Vec<u8> {
    fn read(&mut self, at: u64, into: &mut [u8]) {
        into.copy_from_slice(&self[at as usize..][..into.len()]);
    }

    fn write(&mut self, at: u64, from: &[u8]) {
        self.resize(self.len().max(at as usize + from.len()), 0);
        self[at as usize..][..from.len()].copy_from_slice(from);
    }
}

pub(super) const RESOURCES: Resources =
    Resources { memory: 4096, create_file: || Box::new(Vec::new()), allow_cancel: || {} };
const LEAF: u32 = 7;

type Rows = Vec<Vec<u8>>;

fn random_row(rng: &mut Rng, id: u32) -> Vec<u8> {
    format!("{id}\t{}\t{}", rng.u8(..2), "x".repeat(60 * rng.usize(..2))).into_bytes()
}

fn find(rows: &Rows, key: &Key, line: &[u8]) -> Option<usize> {
    let id = |line| row::fields(line).next();
    rows.iter().position(|own| if key.is_whole_row() { own == line } else { id(own) == id(line) })
}

/// As the apply worker does it: a change that finds no row is skipped.
fn apply(rows: &mut Rows, key: &Key, change: &Change) {
    if change.kind == Kind::Insert {
        rows.push(change.new.clone());
    } else if let Some(old) = find(rows, key, &change.old).map(|at| rows.swap_remove(at)) {
        rows.extend((change.kind == Kind::Update).then(|| row::merged(&old, &change.new)));
    }
}

fn random_change(rng: &mut Rng, publisher: &Rows, key: &Key) -> Change {
    loop {
        let (old, id) = (publisher[rng.usize(..publisher.len())].clone(), rng.u32(..300));
        let (kind, new) = match rng.u8(..4) {
            0 => (Kind::Insert, random_row(rng, id)),
            1 => (Kind::Delete, Vec::new()),
            2 => (Kind::Update, format!("{id}\t0\t\\U").into_bytes()),
            _ => (Kind::Update, row::merged(&old, b"\\U\t1\t\\U")),
        };
        if key.is_whole_row()
            || find(publisher, key, &new).is_none_or(|at| kind == Kind::Update && publisher[at] == old)
        {
            return Change { commit: 0, kind, old, new };
        }
    }
}

fn compare(shadow: &mut Shadow, local: &Rows, key: &Key, policy: &Policy) -> (Counts, Doomed) {
    let mut rows = LocalRows::new(RESOURCES, key.clone());
    (0..).zip(local).for_each(|(block, line)| rows.push(line, Place { table: LEAF, block, offset: 1, xmin: 2 }));
    shadow.compare(rows, policy)
}

fn surplus(rows: &Rows, others: &Rows) -> u64 {
    let mut others = others.clone();
    rows.iter().filter(|line| find(&others, &Key(None), line).map(|at| others.swap_remove(at)).is_none()).count() as u64
}

#[test]
fn a_repair_among_changes_ends_equal() {
    for seed in 0..40 {
        let (rng, key) = (&mut Rng::with_seed(seed), Key((seed % 2 == 0).then(|| vec![0])));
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
        let policy = Policy { insert: true, replace: true, clear_way: true, delete_extra_in: [LEAF].into() };
        let (counts, mut doomed) = compare(&mut shadow, &local, &key, &policy);
        assert_eq!(counts.missing + counts.different, surplus(&publisher, &local), "seed {seed}");
        assert_eq!(counts.extra + counts.different, surplus(&local, &publisher), "seed {seed}");
        for place in doomed.take(usize::MAX).iter().rev() {
            local.remove(place.block as usize);
        }

        shadow.begin_filling();
        while shadow.wanted() > 0 {
            let mut window = Window::default();
            for _ in 0..rng.usize(..8) {
                let change = random_change(rng, &publisher, &key);
                [&mut publisher, &mut local].into_iter().for_each(|rows| apply(rows, &key, &change));
                shadow.apply(&change).unwrap();
                shadow.widen(&mut window, &change);
            }
            let (end, mut lines) = (shadow.end(), Vec::new());
            shadow.take_wanted(&window, end, 1000, &mut lines);
            local.extend(lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(<[u8]>::to_vec));
        }
        assert_eq!((surplus(&publisher, &local), surplus(&local, &publisher)), (0, 0), "seed {seed}");
    }
}

#[test]
fn a_row_that_may_not_be_replaced_is_not_inserted_beside_the_other() {
    let key = Key(Some(vec![0]));
    let mut shadow = Shadow::new(RESOURCES, key.clone());
    [b"1\ta", b"2\tb"].iter().for_each(|line| shadow.push(*line));
    let policy = Policy { insert: true, ..Policy::default() };
    let (counts, doomed) = compare(&mut shadow, &vec![b"1\tx".to_vec(), b"3\tc".to_vec()], &key, &policy);
    assert_eq!(counts, Counts { missing: 1, different: 1, extra: 1, kept: 1 });
    let (end, mut lines) = (shadow.end(), Vec::new());
    shadow.take_wanted(&Window::default(), end, 1000, &mut lines);
    assert_eq!((doomed.is_empty(), lines.as_slice()), (true, &b"2\tb\n"[..]));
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
    let mut arrivals = Arrivals::new(RESOURCES, Key(Some(vec![0])), vec![vec![0], vec![1]]);
    for (kind, old, new) in [(Kind::Delete, "1\t\\N", ""), (Kind::Insert, "", "1\ta"), (Kind::Insert, "", "2\t\\N")] {
        arrivals.note(&Change { commit: 0, kind, old: old.into(), new: new.into() });
    }
    let found = ["1\ta", "2\tb", "3\ta", "4\t\\N"].map(|line| arrivals.collision(line.as_bytes()));
    assert_eq!(found, [None, Some(Collision::SameKey), Some(Collision::OtherIndex), None]);
}
