//! Seeded runs under hostile writes. `PARTREP_TORTURE_RUNS` says how many for each variant, and
//! `PARTREP_TORTURE_SEED` which is the first.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use partrep_tests::{Pair, Session, Source, Variant, each_variant, from_environment, wait_for};

use super::assert_nothing_left_behind;

/// Each run attaches a leaf of `keyed` and of `bag` under a new `leaf` number. `body` is stored out of line.
const SCHEMA: &str = "
    CREATE TABLE keyed (leaf int, id int, code int, n int, body text, PRIMARY KEY (leaf, id), UNIQUE (leaf, code))
        PARTITION BY LIST (leaf);
    CREATE TABLE bag (leaf int, kind int, n int, body text) PARTITION BY LIST (leaf);
    ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
    ALTER TABLE bag ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
    CREATE TABLE keyed_0 PARTITION OF keyed FOR VALUES IN (0);
    CREATE TABLE bag_0 PARTITION OF bag FOR VALUES IN (0);
    ALTER TABLE bag_0 REPLICA IDENTITY FULL;
    CREATE TABLE ballast (id int, filler text)";
const IDS: u32 = 600;
const TABLES: [&str; 2] = ["keyed", "bag"];

each_variant!(ends_equal);
fn ends_equal(variant: Variant) {
    let prepared = ("max_prepared_transactions", "4");
    let pair = Pair::configured(
        variant,
        |own| own.set_all(&[prepared, ("logical_decoding_work_mem", "64kB")]),
        |own| own.set_all(&[prepared, ("maintenance_work_mem", "1MB")]),
    );
    pair.on_both(SCHEMA);
    let options = if variant.source == Source::Stream { "two_phase = on, streaming = off" } else { "streaming = on" };
    pair.subscribe_with("TABLE keyed, bag, ballast", options);
    pair.follow();
    let first = from_environment("PARTREP_TORTURE_SEED", 1);
    for seed in first..first + from_environment("PARTREP_TORTURE_RUNS", 1) {
        eprintln!("seed {seed}");
        run(&pair, seed, &mut Rng::with_seed(seed * 4 + variant.mode as u64 * 2 + variant.source as u64));
    }
    assert_nothing_left_behind(&pair);
}

/// Stops the other threads, also when an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn run(pair: &Pair, leaf: u64, rng: &mut Rng) {
    // From the catalogs a leaf comes too late for its first change. Made ahead, it is adopted.
    if pair.variant.source != Source::Stream {
        pair.subscriber.run(&format!(
            "CREATE TABLE keyed_{leaf} PARTITION OF keyed FOR VALUES IN ({leaf});
             CREATE TABLE bag_{leaf} PARTITION OF bag FOR VALUES IN ({leaf});
             ALTER TABLE bag_{leaf} REPLICA IDENTITY FULL"
        ));
    }
    pair.publisher.run(&format!(
        "CREATE TABLE keyed_{leaf} (LIKE keyed INCLUDING ALL); CREATE TABLE bag_{leaf} (LIKE bag INCLUDING ALL);
         ALTER TABLE bag_{leaf} REPLICA IDENTITY FULL;
         INSERT INTO keyed_{leaf} SELECT {leaf}, n, n, 0, repeat(n::text, CASE WHEN n % 20 = 2 THEN 2500 ELSE 20 END)
         FROM generate_series(0, {IDS}, 2) n;
         INSERT INTO bag_{leaf} SELECT {leaf}, n % 40, n % 2, repeat('b', CASE WHEN n % 40 = 1 THEN 2500 ELSE 1 END)
         FROM generate_series(1, 200) n;
         ALTER TABLE keyed ATTACH PARTITION keyed_{leaf} FOR VALUES IN ({leaf});
         ALTER TABLE bag ATTACH PARTITION bag_{leaf} FOR VALUES IN ({leaf})"
    ));
    let (stop, two_phase) = (AtomicBool::new(false), pair.variant.source == Source::Stream);
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for writer in 0..2 {
            let (session, mut rng, stop) = (pair.publisher.new_session(), rng.fork(), &stop);
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    transact(&session, writer, leaf, two_phase, &mut rng);
                }
            });
        }
        kill_some(pair, rng);
        wait_for("the fill", || match differences(pair, "NULL") {
            none if none.is_empty() => Ok(()),
            some => {
                let waits = pair.subscriber.rows("SELECT backend_type, wait_event FROM pg_stat_activity");
                Err(format!("{some:?} {waits:?}"))
            }
        });
        pair.subscriber.wait_until("pending = 0 FROM partrep.status");
        assert_eq!(differences(pair, "NULL"), [""; 0], "a false difference");

        // No writer touches these three rows.
        pair.publisher.run(&format!("INSERT INTO keyed VALUES ({leaf}, -1, -1, 0, ''), ({leaf}, -2, -2, 0, '')"));
        pair.subscriber.wait_until(&format!("count(*) = 2 FROM keyed_{leaf} WHERE id < 0"));
        pair.subscriber.run(&format!(
            "DELETE FROM keyed_{leaf} WHERE id = -1; UPDATE keyed_{leaf} SET n = 1 WHERE id = -2;
             INSERT INTO keyed VALUES ({leaf}, -3, -3, 0, '')"
        ));
        assert_eq!(differences(pair, "'keyed'"), [format!("keyed_{leaf}|1|1|1|")]);

        // And these are the busy ones. No drift here can stop apply.
        let share = rng.u32(1..6);
        for damage in [
            format!(
                "LOCK keyed IN EXCLUSIVE MODE; DELETE FROM keyed WHERE id % {share} = 0 AND id >= 0;
                 UPDATE keyed SET body = 'wrong' WHERE id % 20 = 2"
            ),
            format!(
                "LOCK bag IN EXCLUSIVE MODE; DELETE FROM bag WHERE hashtext(ctid::text) % {share} = 0;
                 INSERT INTO bag SELECT * FROM bag WHERE kind < 3"
            ),
        ] {
            // Apply locks leaves in another order, so this gives way before either is found deadlocked.
            let damage = format!("SET LOCAL lock_timeout = '200ms'; {damage}");
            wait_for("the locks", || pair.subscriber.try_query(&damage).map_err(|error| error.message));
        }
        let session = pair.subscriber.new_session();
        let repair = scope.spawn(move || {
            for table in TABLES {
                while let Err(error) = session.try_query(&format!("SELECT partrep.resync('sub', '{table}', true)")) {
                    assert!(error.mentions("ended before"), "{error:#?}");
                }
            }
        });
        kill_some(pair, rng);
        repair.join().expect("a repair");
        assert_eq!(differences(pair, "NULL"), [""; 0], "after resync");
    });
    for table in TABLES {
        pair.assert_in_step(table);
    }
    assert_eq!(pair.apply_errors(), 0);
    pair.publisher.run(&format!("DROP TABLE keyed_{leaf}, bag_{leaf}; TRUNCATE keyed, bag, ballast"));
    pair.assert_trees_equal("keyed");
    pair.wait_for_next_check();
    pair.assert_healthy();
}

fn differences(pair: &Pair, relation: &str) -> Vec<String> {
    pair.subscriber.rows(&format!(
        "SELECT relation, missing, different, extra, detail FROM partrep.verify('sub', {relation}) WHERE equal IS NOT TRUE"
    ))
}

fn kill_some(pair: &Pair, rng: &mut Rng) {
    for _ in 0..rng.u32(0..4) {
        thread::sleep(Duration::from_millis(rng.u64(..200)));
        let victim = rng.choice(["pg_partrep (filler|resync)", "logical replication (apply )?worker"]).expect("one");
        pair.subscriber
            .run(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type ~ '{victim}'"));
    }
}

/// One transaction. A statement that fails on a key or a lock is a subtransaction that rolls back.
fn transact(session: &Session, writer: u32, leaf: u64, two_phase: bool, rng: &mut Rng) {
    session.run("BEGIN; SET LOCAL lock_timeout = '5ms'");
    let (is_long, is_prepared) = (rng.u32(..40) == 0, rng.u32(..8) == 0);
    // Stock apply waits for ever on a duplicate that one of its own prepared transactions has changed.
    let with_bag = !(is_prepared && two_phase);
    if is_long {
        session.run("INSERT INTO ballast SELECT n, repeat('x', 200) FROM generate_series(1, 400) n");
    }
    for _ in 0..rng.u32(1..if is_long { 30 } else { 4 }) {
        if let Err(error) = session.try_query(&format!("SAVEPOINT s; {}; RELEASE s", statement(leaf, with_bag, rng))) {
            assert!(["23505", "55P03", "40001", "40P01"].contains(&error.sqlstate.as_str()), "{error:#?}");
            session.run("ROLLBACK TO s; RELEASE s");
        }
    }
    // PostgreSQL 18.6 itself crashes on a streamed transaction with a savepoint that is rolled back.
    let ending = if is_long || rng.u32(..10) > 0 { "COMMIT" } else { "ROLLBACK" };
    let linger = Duration::from_millis(rng.u64(..if is_long { 100 } else { 3 }));
    if is_prepared {
        session.run(&format!("PREPARE TRANSACTION 'writer {writer}'"));
        thread::sleep(linger);
        session.run(&format!("{ending} PREPARED 'writer {writer}'"));
    } else {
        thread::sleep(linger);
        session.run(ending);
    }
    thread::sleep(Duration::from_millis(rng.u64(..10)));
}

fn statement(new_leaf: u64, with_bag: bool, rng: &mut Rng) -> String {
    let (leaf, other) = if rng.u32(..5) > 0 { (new_leaf, 0) } else { (0, new_leaf) };
    let range = if rng.bool() { 6 } else { IDS };
    let (id, value, kind) = (rng.u32(..range), rng.u32(..range), rng.u32(..range.min(40)));
    let keyed = format!("leaf = {leaf} AND id = {id}");
    let bag = format!("leaf = {leaf} AND ctid = (SELECT ctid FROM bag WHERE leaf = {leaf} AND kind = {kind} LIMIT 1)");
    match rng.u32(..if with_bag { 14 } else { 9 }) {
        0..3 => format!("UPDATE keyed SET n = n + 1 WHERE {keyed}"),
        3 => format!("UPDATE keyed SET id = {value} WHERE {keyed}"),
        4 => format!("UPDATE keyed SET code = {value} WHERE {keyed}"),
        5 => format!("UPDATE keyed SET leaf = {other} WHERE {keyed}"),
        6 => format!("DELETE FROM keyed WHERE {keyed}"),
        7 => format!("INSERT INTO keyed VALUES ({leaf}, {id}, {value}, 0, repeat('i', {}))", 1 + id % 2 * 2500),
        8 => format!("UPDATE keyed SET n = n + 1 WHERE leaf = {leaf} AND id BETWEEN {id} AND {id} + 20"),
        9 => format!("UPDATE bag SET n = 1 - n WHERE {bag}"),
        10 => format!("UPDATE bag SET kind = {} WHERE {bag}", value % 40),
        11 => format!("UPDATE bag SET leaf = {other} WHERE {bag}"),
        12 => format!("DELETE FROM bag WHERE {bag}"),
        _ => format!("INSERT INTO bag VALUES ({leaf}, {kind}, 0, 'b')"),
    }
}
