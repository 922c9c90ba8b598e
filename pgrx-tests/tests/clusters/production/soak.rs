//! Memory and history as leaves come and go. `PARTREP_SOAK_SECONDS` sets the length of the run.
//!
//! PostgreSQL's caches keep about 1 kB in a process for each table that it has dropped. So the
//! processes that run DDL are held to a control: the same statements in a database without us.

use std::thread;
use std::time::{Duration, Instant};

use partrep_tests::{Mode, Session, Variant, from_environment};

use super::faults::preloaded;
use crate::fixtures::{METER, create_leaf, insert_rows};

const LEAVES_PER_ROUND: u32 = 50;
const WARM_UP_ROUNDS: u32 = 4;
/// A long run has this many rounds, spread over its length.
const ROUNDS_IN_A_SOAK: u32 = 400;
const ALLOWED_GROWTH_KB: i64 = 4096;

#[test]
fn memory_is_flat_and_history_bounded_as_leaves_come_and_go() {
    let length = Duration::from_secs(from_environment("PARTREP_SOAK_SECONDS", 0));
    let pair = preloaded(Variant::stream(Mode::Leaf), METER, "TABLE meter");
    pair.publisher.run("CREATE DATABASE control");
    let control = pair.publisher.new_session_as("postgres", "control");
    control.run(&format!("{METER} CREATE PUBLICATION pub FOR TABLE meter"));
    let round = || {
        for leaf in 1..=LEAVES_PER_ROUND {
            let sql = format!("{} {} DROP TABLE meter_{leaf}", create_leaf(leaf), insert_rows(leaf));
            pair.publisher.run(&sql);
            control.run(&sql);
        }
        pair.wait_caught_up();
    };
    (0..WARM_UP_ROUNDS).for_each(|_| round());

    let own_pid = |session: &Session| session.number("SELECT pg_backend_pid()");
    let apply = pair.subscriber.number("SELECT pid FROM pg_stat_subscription");
    let pids = [pair.worker_pid(), own_pid(&pair.publisher), apply, own_pid(&control)];
    let (before, start, mut rounds) = (pids.map(private_memory_kb), Instant::now(), WARM_UP_ROUNDS);
    while rounds < 2 * WARM_UP_ROUNDS || start.elapsed() < length {
        round();
        rounds += 1;
        thread::sleep((length * (rounds - WARM_UP_ROUNDS) / ROUNDS_IN_A_SOAK).saturating_sub(start.elapsed()));
    }
    let [worker, publisher, apply, control] = std::array::from_fn(|at| private_memory_kb(pids[at]) - before[at]);
    let leaves = rounds * LEAVES_PER_ROUND;
    println!("{leaves} leaves; kB gained: worker {worker}, publisher {publisher}, apply {apply}, control {control}");
    assert!(worker < ALLOWED_GROWTH_KB);
    assert!(publisher < control + ALLOWED_GROWTH_KB);
    // Apply also keeps an entry for every table that it was ever sent, a third as large again.
    assert!(apply < control * 4 / 3 + ALLOWED_GROWTH_KB);

    pair.assert_in_step("meter");
    pair.subscriber.wait_until(&format!("count(*) = {} FROM partrep.history", (3 * leaves).min(10_000)));
    assert!(pair.subscriber.count("partrep.stored_state") < 10);
}

fn private_memory_kb(pid: i64) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("a running process");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("a line for anonymous memory");
    line.trim_end_matches("kB").trim().parse().expect("a size")
}

#[test]
fn history_is_trimmed_though_the_tree_ends_as_it_was() {
    let pair = preloaded(Variant::stream(Mode::Leaf), METER, "TABLE meter");
    pair.subscriber.run(
        "CREATE OR REPLACE FUNCTION partrep.read_history()
         RETURNS TABLE (at timestamptz, subscription text, action text, relation text, statement text, source text)
         LANGUAGE sql AS $$ SELECT now() - n * interval '1 s', 'sub', 'old', '', '', '' FROM generate_series(1, 10001) n $$;
         REFRESH MATERIALIZED VIEW partrep.stored_history",
    );
    pair.subscriber.wait_until("count(*) = 10000 FROM partrep.history");
    pair.assert_healthy();
    pair.publisher.run(&format!("{} DROP TABLE meter_1", create_leaf(1)));
    pair.subscriber.wait_until("count(*) = 10000 AND bool_or(action = 'drop') FROM partrep.history");
}
