//! Filling and verifying one large leaf, beside PostgreSQL's own table sync.
//!
//! A fill is timed through `resync`, which is the same work without the follower's poll interval.
//! That includes its worker and its slot. Table sync is timed only from the start of its copy.

use std::thread;
use std::time::Duration;

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, median_of, seconds, side_by_side};

const ROWS: u32 = 1_000_000;
const ROUNDS: usize = 3;
const LONGEST_HOLD_SECONDS: f64 = 0.2;
const SCHEMA: &str = "
    CREATE TABLE sale (id bigint PRIMARY KEY, at timestamptz, amount numeric, note text) PARTITION BY RANGE (id);
    CREATE TABLE sale_1 PARTITION OF sale FOR VALUES FROM (0) TO (MAXVALUE)";

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    let pair = loaded_pair();
    let [fill, table_sync] = side_by_side(ROUNDS, [&|| time_fill(&pair), &|| time_table_sync(&pair)]);
    let verify = median_of(ROUNDS, || seconds(|| assert_verified(&pair)));

    let memory = pair.publisher.number("SELECT pg_relation_size('sale_1') / 10 / 1024");
    for setting in [&format!("maintenance_work_mem = {memory}"), "log_lock_waits = on", "deadlock_timeout = 5"] {
        pair.subscriber.run(&format!("ALTER SYSTEM SET {setting}"));
    }
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.subscriber.run("DELETE FROM sale WHERE id % 4 = 0; UPDATE sale SET note = 'wrong' WHERE id % 20 = 1");
    let peak = peak_memory_of_a_repair_under_writes(&pair);

    vec![
        Measurement::new("Filling a quiet leaf of 1,000,000 rows", Unit::Seconds, fill)
            .against("table sync", table_sync)
            .target(Target::RatioAtMost(1.0)),
        Measurement::new("Verifying that leaf", Unit::Seconds, verify)
            .against("table sync", table_sync)
            .target(Target::RatioAtMost(0.2)),
        Measurement::new("Longest hold of apply while repairing it under writes", Unit::Seconds, longest_hold(&pair))
            .target(Target::AtMost(LONGEST_HOLD_SECONDS)),
        Measurement::new("Peak memory of that repair's worker", Unit::Bytes, peak)
            .against("maintenance_work_mem, a tenth of the leaf", memory as f64 * 1024.0)
            .target(Target::RatioAtMost(1.0)),
    ]
}

fn loaded_pair() -> Pair {
    // A checkpoint or a vacuum would fall on one contender.
    let quiet = [("max_wal_size", "8GB"), ("autovacuum", "off")];
    let [publisher, subscriber] =
        ["publisher", "subscriber"].map(|name| ClusterBuilder::untuned(name).set_all(&quiet).start());
    let pair = Pair { subscriber, publisher, variant: Variant::catalog(Mode::Leaf) };
    pair.on_both(SCHEMA);
    pair.publisher.run(&format!(
        "INSERT INTO sale SELECT n, '2030-01-01'::timestamptz + n * interval '1 s', n / 100.0, repeat(md5(n::text), 3)
         FROM generate_series(1, {ROWS}) n"
    ));
    pair.publisher.run("VACUUM FREEZE sale");
    pair.publisher.run("CHECKPOINT");
    pair.subscribe_with("TABLE sale", "copy_data = false");
    pair.install();
    pair
}

fn empty(pair: &Pair) {
    pair.subscriber.run("TRUNCATE sale");
    pair.subscriber.run("CHECKPOINT");
}

fn time_fill(pair: &Pair) -> f64 {
    empty(pair);
    seconds(|| assert_eq!(pair.subscriber.number("SELECT inserted FROM partrep.resync('sub', 'sale')"), ROWS.into()))
}

fn time_table_sync(pair: &Pair) -> f64 {
    empty(pair);
    pair.subscriber.run("DELETE FROM pg_subscription_rel");
    pair.subscriber.run("ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
    pair.subscriber.wait_until("srsubstate <> 'i' FROM pg_subscription_rel");
    let elapsed = seconds(|| pair.subscriber.wait_until("srsubstate <> 'd' FROM pg_subscription_rel"));
    pair.wait_caught_up();
    elapsed
}

fn assert_verified(pair: &Pair) {
    assert_eq!(pair.subscriber.value("SELECT equal FROM partrep.verify('sub')"), "t");
}

fn peak_memory_of_a_repair_under_writes(pair: &Pair) -> f64 {
    let (session, mut peak, mut id) = (pair.subscriber.new_session(), 0.0_f64, 1);
    thread::scope(|scope| {
        let repair = scope.spawn(|| session.run("SELECT partrep.resync('sub', 'sale')"));
        while !repair.is_finished() {
            id = (id + 7919) % ROWS;
            pair.publisher.run(&format!("UPDATE sale SET amount = amount + 1 WHERE id = {id}"));
            for pid in pair.subscriber.rows("SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_partrep resync'")
            {
                peak = peak.max(Process(pid.parse().expect("a pid")).private_bytes_if_running().unwrap_or(0.0));
            }
            thread::sleep(Duration::from_millis(5));
        }
    });
    assert_verified(pair);
    assert_eq!(pair.apply_errors(), 0);
    peak
}

/// From what `log_lock_waits` has logged.
fn longest_hold(pair: &Pair) -> f64 {
    let log = pair.subscriber.log();
    let waits = log.lines().filter(|line| line.contains("logical replication") && line.contains(" acquired "));
    let milliseconds = waits.filter_map(|line| line.rsplit_once(" after ")?.1.strip_suffix(" ms")?.parse::<f64>().ok());
    milliseconds.reduce(f64::max).expect("apply has waited") / 1e3
}
