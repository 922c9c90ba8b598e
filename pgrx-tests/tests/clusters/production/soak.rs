//! Memory and history as leaves come and go. `PARTREP_SOAK_SECONDS` makes the run longer.
//!
//! PostgreSQL's caches keep about 1 kB in a process for each table that it has dropped. So a process
//! that runs DDL is compared with a control, which runs the same statements without the extension.

use std::thread;
use std::time::{Duration, Instant};

use partrep_tests::{ClusterBuilder, Mode, Pair, Session, Source, Variant, each_source, from_environment};

use super::faults::preloaded;
use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, follow_with};

const LEAVES_PER_ROUND: u32 = 50;
const WARM_UP_ROUNDS: u32 = 4;
const MEASURED_ROUNDS: u32 = 11;
/// A long run has this many rounds, spread over its length.
const ROUNDS_IN_A_SOAK: u32 = 400;
/// For each round: three quarters of a kilobyte for each leaf.
const ALLOWED_STEADY_GROWTH_KB: i64 = LEAVES_PER_ROUND as i64 * 3 / 4;
const ALLOWED_TOTAL_GROWTH_KB: i64 = 4096;
/// By default malloc keeps megabytes that were freed, and a leak fills those before the process grows.
const RETURN_FREED_MEMORY: &str =
    "glibc.malloc.mmap_threshold=4096:glibc.malloc.trim_threshold=0:glibc.malloc.top_pad=0";

each_source!(memory_is_flat_and_history_bounded_as_leaves_come_and_go);
fn memory_is_flat_and_history_bounded_as_leaves_come_and_go(source: Source) {
    let length = Duration::from_secs(from_environment("PARTREP_SOAK_SECONDS", 0));
    let on_stream = source == Source::Stream;
    let tuned = |server: ClusterBuilder| server.environment("GLIBC_TUNABLES", RETURN_FREED_MEMORY);
    let pair = Pair::configured(Variant { mode: Mode::Leaf, source }, tuned, |server| tuned(server).preload());
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    follow_with(&pair, "mirror");
    pair.publisher.run("CREATE DATABASE control");
    let control = pair.publisher.new_session_as("postgres", "control");
    control.run(&format!("{METER} CREATE PUBLICATION pub FOR TABLE meter"));
    let for_each_leaf = |statement: fn(u32) -> String, leaves_afterwards: u32| {
        for sql in (1..=LEAVES_PER_ROUND).map(statement) {
            pair.publisher.run(&sql);
            control.run(&sql);
        }
        pair.subscriber
            .wait_until(&format!("count(*) = {leaves_afterwards} FROM pg_tables WHERE tablename ~ '^meter_[1-9]'"));
        pair.wait_caught_up();
    };
    let round = || {
        // From the catalogs, rows in a new leaf would start a fill, which may restart apply.
        for_each_leaf(if on_stream { create_leaf_with_rows } else { create_leaf }, LEAVES_PER_ROUND);
        for_each_leaf(|leaf| format!("DROP TABLE meter_{leaf}"), 0);
        // A worker that is still busy holds memory that it will free.
        pair.wait_for_next_check();
    };
    (0..WARM_UP_ROUNDS).for_each(|_| round());

    let own_pid = |session: &Session| session.number("SELECT pg_backend_pid()");
    let apply = pair.subscriber.number("SELECT pid FROM pg_stat_subscription");
    let pids = [pair.worker_pid(), own_pid(&pair.publisher), apply, own_pid(&control)];
    let (mut sizes, start, mut rounds) = (vec![pids.map(private_memory_kb)], Instant::now(), 0);
    while rounds < MEASURED_ROUNDS || start.elapsed() < length {
        round();
        rounds += 1;
        sizes.push(pids.map(private_memory_kb));
        thread::sleep((length * rounds / ROUNDS_IN_A_SOAK).saturating_sub(start.elapsed()));
    }

    let [worker, publisher, apply, control] = std::array::from_fn(|at| Growth::of(sizes.iter().map(|size| size[at])));
    let mut leaking = Vec::new();
    // Apply also keeps an entry for every table that it was ever sent, which adds a third.
    let applying_ddl = Growth { total_kb: control.total_kb * 4 / 3, steady_kb: control.steady_kb * 4 / 3 };
    for (name, growth, expected) in [
        // Its caches grow too, but at no more than half the control's pace in a short run.
        ("worker", worker, Growth { steady_kb: control.steady_kb / 2, ..control }),
        ("publisher", publisher, control),
        ("apply", apply, if on_stream { applying_ddl } else { Growth::default() }),
    ] {
        let figures = format!("{name}: {growth:?}, expected {expected:?}");
        println!("{figures}");
        if growth.steady_kb > expected.steady_kb + ALLOWED_STEADY_GROWTH_KB
            || growth.total_kb > expected.total_kb + ALLOWED_TOTAL_GROWTH_KB
        {
            leaking.push(figures);
        }
    }
    assert!(leaking.is_empty(), "these processes leak: {leaking:?}");

    pair.assert_in_step("meter");
    let steps = 3 * (WARM_UP_ROUNDS + rounds) * LEAVES_PER_ROUND;
    pair.subscriber.wait_until(&format!("count(*) = {} FROM partrep.history", steps.min(10_000)));
    pair.subscriber.wait_until("count(*) < 10 FROM partrep.stored_state");
}

#[derive(Clone, Copy, Debug, Default)]
struct Growth {
    total_kb: i64,
    /// The median or the mean growth in a round, whichever is less. A leak raises both. A hash table that doubles raises
    /// only the mean, and memory that is taken in most rounds and returned in others only the median.
    steady_kb: i64,
}

impl Growth {
    fn of(sizes_kb: impl Iterator<Item = i64>) -> Self {
        let sizes = Vec::from_iter(sizes_kb);
        let mut gains = Vec::from_iter(sizes.windows(2).map(|pair| pair[1] - pair[0]));
        gains.sort_unstable();
        let total_kb = gains.iter().sum();
        Self { total_kb, steady_kb: gains[gains.len() / 2].min(total_kb / gains.len() as i64) }
    }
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
