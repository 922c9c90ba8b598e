//! What users have run into when copying.

use partrep_tests::{Mode, Pair, Variant, each_mode};

use super::interrupted::Gate;
use super::{LEAVES, ROOT, ROWS, assert_copied, call, meter, prepare, prepared};

#[test]
fn plain_to_partitioned() {
    let plain = "CREATE TABLE meter (id int PRIMARY KEY, reading text, total int);";
    let pair = prepared(Variant::catalog(Mode::Leaf), &[plain, ROWS].concat(), &[ROOT, LEAVES].concat(), "TABLE meter");
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    assert_eq!(pair.subscriber.count("meter_2"), 4000);
    pair.publisher.run("UPDATE meter SET id = 45000 WHERE id = 1");
    pair.assert_rows_equal("meter");
}

#[test]
fn partitioned_to_plain() {
    let pair = meter(Variant::catalog(Mode::Root), "CREATE TABLE meter (id int PRIMARY KEY, reading text, total int)");
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
}

// The lock table here has room for far fewer tables than the tree has.
each_mode!(a_wide_tree);
fn a_wide_tree(mode: Mode) {
    let small = |cluster: partrep_tests::ClusterBuilder| cluster.set("max_locks_per_transaction", "10");
    let root = "CREATE TABLE trace (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);";
    let pair = prepare(Pair::configured(Variant::catalog(mode), small, small), root, root, "TABLE trace");
    for day in 0..40 {
        let leaf = |n| {
            format!("CREATE TABLE trace_{day}_{n} PARTITION OF trace_{day} FOR VALUES FROM ({n}0) TO ({}0);", n + 1)
        };
        pair.publisher.run(&format!(
            "CREATE TABLE trace_{day} PARTITION OF trace FOR VALUES IN ({day}) PARTITION BY RANGE (id); {}
             INSERT INTO trace SELECT {day}, n FROM generate_series(0, 399) n",
            (0..50).map(leaf).collect::<String>()
        ));
    }
    // The trigger holds up one leaf, while the others are done.
    pair.subscriber.run(&Gate::sql("trace", "NEW.day = 39 AND NEW.id = 0"));
    let (progress, outcome) = Gate::close(&pair).during_call(|gate| {
        // Several waits, since on a busy machine the whole takes longer than one may.
        pair.subscriber
            .wait_until("count(*) > 1000 FROM pg_inherits JOIN pg_class ON oid = inhrelid AND relkind = 'r'");
        pair.subscriber.wait_until("count(*) > 0 FROM partrep.subscribe_progress");
        pair.subscriber.wait_until("count(*) FILTER (WHERE state = 'done') > 1500 FROM partrep.subscribe_progress");
        gate.wait_for_loader();
        pair.subscriber
            .value("SELECT count(*), min(bytes), max(bytes), count(worker_pid) > 0 FROM partrep.subscribe_progress")
    });
    outcome.unwrap();
    assert_eq!(progress, "1600|8192|8192|t");
    for day in 0..40 {
        pair.oracle().same_placement(&format!("trace_{day}")).unwrap();
    }
    assert_eq!(pair.subscriber.count("pg_class WHERE relkind = 'r' AND relispartition"), 2000);
    pair.assert_healthy();
}
