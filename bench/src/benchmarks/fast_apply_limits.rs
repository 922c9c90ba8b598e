//! What fast apply must not cost: the latency of a subscriber that has caught up, and memory and locks for many leaves.

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, median, seconds, side_by_side};

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    let ([few_bytes, few_locks], [bytes, locks]) = (peaks(1000), peaks(10_000));
    vec![
        latency(),
        Measurement::new("apply's peak memory at 10000 leaves", Unit::Bytes, bytes[1]).against("stock", bytes[0]),
        Measurement::new("apply's peak memory at 10000 leaves: our share", Unit::Bytes, bytes[1] - bytes[0])
            .against("at 1000 leaves", few_bytes[1] - few_bytes[0]),
        Measurement::new("apply's most locks at 10000 leaves: our share", Unit::Count, locks[1] - locks[0])
            .against("at 1000 leaves", few_locks[1] - few_locks[0]),
    ]
}

/// `t` has one id for each leaf. It has two levels, since PostgreSQL takes minutes to make one of 10,000.
fn pair(leaves: u32) -> Pair {
    let server = |name| ClusterBuilder::untuned(name).set("wal_retrieve_retry_interval", "50ms").preload();
    let server = |name| server(name).set("max_locks_per_transaction", "256").set("autovacuum", "off").start();
    let pair = Pair {
        subscriber: server("subscriber"),
        publisher: server("publisher"),
        variant: Variant::catalog(Mode::Root),
    };
    pair.on_both("CREATE TABLE t (id int, n serial, PRIMARY KEY (id, n)) PARTITION BY RANGE (id)");
    for first in (0..leaves).step_by(100) {
        let bound = format!("FOR VALUES FROM ({first}) TO ({})", first + 100);
        pair.on_both(&format!("CREATE TABLE level_{first} PARTITION OF t {bound} PARTITION BY LIST (id)"));
        let leaf = |n| format!("CREATE TABLE t_{n} PARTITION OF level_{first} FOR VALUES IN ({n});");
        pair.on_both(&String::from_iter((first..first + 100).map(leaf)));
    }
    pair.subscribe_with("TABLE t", "copy_data = false");
    pair.install();
    pair
}

/// Returns with a new apply worker that has caught up.
fn choose(pair: &Pair, is_ours: bool) -> Process {
    pair.disable();
    pair.subscriber.run(match is_ours {
        true => "SELECT partrep.follow('sub', fast_apply => true); SELECT partrep.accept('sub', 't')",
        false => "SELECT partrep.unfollow(subscription) FROM partrep.status",
    });
    pair.enable();
    pair.publisher.run("INSERT INTO t VALUES (0)");
    pair.wait_caught_up();
    Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE pid IS NOT NULL"))
}

fn latency() -> Measurement {
    let pair = pair(100);
    pair.publisher.run("ALTER SYSTEM SET synchronous_standby_names = 'sub'");
    pair.publisher.run("SET synchronous_commit = local; SELECT pg_reload_conf()");
    pair.subscriber.run("ALTER SUBSCRIPTION sub SET (synchronous_commit = local)");
    let commits = |is_ours| {
        choose(&pair, is_ours);
        pair.publisher.wait_until("bool_or(sync_state = 'sync') FROM pg_stat_replication");
        let writer = pair.publisher.new_session();
        writer.run("SET synchronous_commit = remote_apply");
        median((0..2000).map(|n| seconds(|| writer.run(&format!("INSERT INTO t VALUES ({})", n % 100)))))
    };
    let [stock, ours] = side_by_side(5, [&|| commits(false), &|| commits(true)]);
    let measurement = Measurement::new("a commit that waits for apply", Unit::Seconds, ours).against("stock", stock);
    measurement.target(Target::RatioAtMost(1.02))
}

/// Memory and locks, each of stock and of ours, for a backlog of transactions that write to every leaf.
fn peaks(leaves: u32) -> [[f64; 2]; 2] {
    let pair = pair(leaves);
    let [stock, ours] = [false, true].map(|is_ours| {
        let (apply, holder) = (choose(&pair, is_ours), pair.subscriber.new_session());
        holder.run("BEGIN; LOCK t_0 IN SHARE MODE");
        for _ in 0..10 {
            pair.publisher.run(&format!("INSERT INTO t SELECT n % {leaves} FROM generate_series(0, 29999) n"));
        }
        let (caught_up, mut peaks) = (format!("SELECT {}", pair.caught_up_condition()), [0.0_f64; 2]);
        holder.run("COMMIT");
        while pair.publisher.value(&caught_up) != "t" {
            let locks = pair.subscriber.count(&format!("pg_locks WHERE pid = {}", apply.0));
            peaks = [peaks[0].max(apply.private_bytes()), peaks[1].max(locks as f64)];
        }
        peaks
    });
    [0, 1].map(|at| [stock[at], ours[at]])
}
