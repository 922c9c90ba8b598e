//! Several sessions change the same trees at once, while readers run on the subscriber.
//!
//! `PARTREP_SEED` picks the run, and `PARTREP_TRANSACTIONS` sets how many each session tries.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use partrep_tests::{Mode, Pair, Session, Variant, each_mode, from_environment, wait_within};

use crate::inside_apply::{pair_with, streaming_option};

const ROOTS: [&str; 2] = ["a", "b"];
const SESSIONS: u64 = 3;
const TRANSACTIONS: u64 = 40;
const SLOTS: u32 = 4;

/// It often fails, since it does not know what the other sessions have done.
fn operation(random: &mut fastrand::Rng) -> String {
    let (root, slot) = (random.choice(ROOTS).unwrap(), random.u32(..SLOTS));
    let (leaf, low) = (format!("{root}_{slot}"), slot * 20);
    let (bound, note) = (format!("FOR VALUES FROM ({low}) TO ({})", low + 20), random.u32(..));
    let insert =
        format!("INSERT INTO {root} SELECT generate_series({low}, {low} + 19, 3), {note} ON CONFLICT DO NOTHING");
    match random.u32(..16) {
        0..3 => format!("CREATE TABLE {leaf} PARTITION OF {root} {bound}; {insert}"),
        3 => format!("CREATE TABLE {leaf} (LIKE {root}); ALTER TABLE {root} ATTACH PARTITION {leaf} {bound}"),
        4 => format!("ALTER TABLE {root} ATTACH PARTITION {leaf} {bound}"),
        5 => format!("ALTER TABLE {root} DETACH PARTITION {leaf}"),
        6 | 7 => format!("DROP TABLE {leaf}"),
        8 | 9 => format!("TRUNCATE {leaf}; {insert}"),
        10 => format!(
            "ALTER TABLE {leaf} RENAME TO {leaf}_x; UPDATE {leaf}_x SET note = {note}; ALTER TABLE {leaf}_x RENAME TO {leaf}"
        ),
        11 => "INSERT INTO bulk SELECT generate_series(1, 800)".to_owned(),
        12 => format!("DELETE FROM {root} WHERE id % 5 = {slot}"),
        _ => insert,
    }
}

fn run_transactions(session: &Session, seed: u64) -> usize {
    let (mut random, mut done) = (fastrand::Rng::with_seed(seed), 0);
    session.run("SET lock_timeout = '100ms'");
    for _ in 0..from_environment("PARTREP_TRANSACTIONS", TRANSACTIONS) {
        session.run(if random.u32(..4) == 0 { "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1" } else { "BEGIN" });
        for _ in 0..random.u32(1..4) {
            let is_kept =
                session.try_query(&format!("SAVEPOINT s; {}", operation(&mut random))).is_ok() && random.u32(..6) > 0;
            session.run(if is_kept { "RELEASE s" } else { "ROLLBACK TO s" });
            done += usize::from(is_kept);
        }
        if random.u32(..4) == 0 {
            session.run(&format!("PREPARE TRANSACTION '{seed}'"));
            session.run(&format!("COMMIT PREPARED '{seed}'"));
        } else {
            session.run("COMMIT");
        }
    }
    done
}

struct Release<'a>(&'a Pair, &'a AtomicBool);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.1.store(true, Ordering::Relaxed);
        let _ = self.0.publisher.try_query("ALTER SYSTEM RESET synchronous_standby_names");
        let _ = self.0.publisher.try_query("SELECT pg_reload_conf()");
    }
}

fn run(pair: &Pair, seed: u64) {
    let is_over = AtomicBool::new(false);
    let done: usize = thread::scope(|scope| {
        let (reader, is_over, mode) = (pair.subscriber.new_session(), &is_over, pair.variant.mode);
        scope.spawn(move || {
            reader.run("SET lock_timeout = '20s'");
            while !is_over.load(Ordering::Relaxed) {
                let read = reader.try_query("SELECT count(*) FROM a; SELECT pg_sleep(0.01); SELECT count(*) FROM b");
                // It is canceled in a deadlock with apply through a prepared transaction. Two of PostgreSQL's own
                // truncations can also deadlock with it, and in root mode there are none.
                let is_deadlock = |code: &str| code == "57014" || mode == Mode::Leaf && code == "40P01";
                assert!(read.as_ref().err().is_none_or(|it| is_deadlock(&it.sqlstate)), "{read:?}");
                reader.run("SELECT pg_sleep(0.01)");
            }
        });
        let start = |number| {
            let session = pair.publisher.new_session();
            scope.spawn(move || run_transactions(&session, seed * SESSIONS + number))
        };
        let sessions = Vec::from_iter((0..SESSIONS).map(start));
        // Also after a failure, since a synchronous commit would wait for ever.
        let _release = Release(pair, is_over);
        let limit = Duration::from_secs(from_environment("PARTREP_TRANSACTIONS", TRANSACTIONS) * 3 / 2);
        wait_within(limit, "the sessions to end", || {
            sessions.iter().all(|it| it.is_finished()).then_some(()).ok_or_else(String::new)
        });
        sessions.into_iter().map(|session| session.join().expect("a session")).sum()
    });
    assert!(done > 20, "only {done} operations succeeded");
    ROOTS.into_iter().for_each(|root| pair.assert_recovered(root));
    pair.assert_rows_equal("bulk");
}

each_mode!(sessions_with_savepoints_streaming_and_two_phase_end_equal);
fn sessions_with_savepoints_streaming_and_two_phase_end_equal(mode: Mode) {
    let trees =
        ROOTS.map(|root| format!("CREATE TABLE {root} (id int PRIMARY KEY, note int8) PARTITION BY RANGE (id);"));
    let options = format!("two_phase = true, synchronous_commit = on, {}", streaming_option());
    let pair =
        pair_with(Variant::stream(mode), &(trees.concat() + "CREATE TABLE bulk (n int)"), "TABLE a, b, bulk", &options);
    let seed = from_environment("PARTREP_SEED", 1);
    run(&pair, 2 * seed);
    pair.publisher.run("ALTER SYSTEM SET synchronous_standby_names = 'sub'");
    pair.publisher.run("SELECT pg_reload_conf()");
    pair.publisher.wait_until("bool_or(sync_state = 'sync') FROM pg_stat_replication");
    run(&pair, 2 * seed + 1);
    let log = pair.subscriber.log();
    let errors = log.lines().filter(|line| line.contains("logical replication") && line.contains("ERROR:"));
    // After a deadlock, PostgreSQL can start the next worker before the last has let go of its origin.
    let is_of_deadlock = |line: &&str| line.contains("deadlock") || line.contains("is already active");
    assert_eq!(Vec::from_iter(errors.filter(|line| mode == Mode::Root || !is_of_deadlock(line))), [""; 0]);
}
