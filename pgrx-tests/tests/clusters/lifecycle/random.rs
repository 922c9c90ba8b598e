//! Random DDL among writes, and the real pg_partman among writes.
//!
//! `PARTREP_OPERATIONS` sets the length of the random run, and `PARTREP_SEED` its seed.

use partrep_tests::{Pair, Source, Variant, each_variant, from_environment};

use super::{assert_converges, follow_with};

use crate::fixtures::assert_fixes_make_equal;
use crate::workload::{self, Workload};

each_variant!(ddl_among_writes);
fn ddl_among_writes(variant: Variant) {
    let seed = from_environment("PARTREP_SEED", 6);
    let pair = Pair::subscribed(variant, workload::SCHEMA, "TABLE item");
    follow_with(&pair, if seed.is_multiple_of(2) { "mirror" } else { "detach" });
    let mut workload = Workload::new(seed, variant);
    // Each stall costs the catalog source a restart of apply, so it gets shorter bursts.
    let (operations, burst) = if variant.source == Source::Stream { (300, 100) } else { (40, 5) };
    for done in 1..=from_environment("PARTREP_OPERATIONS", operations) {
        pair.publisher.run(&workload.next_transaction());
        if done.is_multiple_of(burst) {
            assert_converges(&pair, "item");
        }
    }
    assert_converges(&pair, "item");
}

each_variant!(unsent_changes_among_ddl_lag_and_readers, needs_preload);
fn unsent_changes_among_ddl_lag_and_readers(variant: Variant) {
    let seed = from_environment("PARTREP_SEED", 6);
    let schema = format!("{}; CREATE TABLE rest PARTITION OF item DEFAULT", workload::SCHEMA);
    let pair = Pair::subscribed(variant, &schema, "TABLE item");
    follow_with(&pair, if seed.is_multiple_of(2) { "mirror" } else { "detach" });
    let (mut workload, mut rng) = (Workload::new(seed, variant), fastrand::Rng::with_seed(seed));
    let reader = pair.subscriber.new_session();
    for round in 0..from_environment("PARTREP_OPERATIONS", 30) / 5 {
        let delay = rng.u8(..4);
        eprintln!("delay {delay}");
        match delay {
            0 => pair.disable(),
            1 => reader.run("BEGIN; TABLE item"),
            _ => {}
        }
        for _ in 0..4 {
            // The DEFAULT's rows would keep a new leaf out.
            let transaction = workload.next_transaction();
            eprintln!("{transaction}");
            pair.publisher.run(&format!("DELETE FROM rest WHERE id < 1000; {transaction}"));
            let id = rng.u32(..1100);
            pair.publisher.run(&format!("INSERT INTO item (id) VALUES ({id}), ({id} / 5) ON CONFLICT DO NOTHING"));
        }
        match delay {
            0 => pair.enable(),
            1 => reader.run("COMMIT"),
            _ => {}
        }
        change_unsent(&pair, &mut rng, 2000 + round);
        assert_fixes_make_equal(&pair, "item");
    }
}

/// Something after which rows may differ, though the stream says nothing of it. `id` is a new key.
fn change_unsent(pair: &Pair, rng: &mut fastrand::Rng, id: u64) {
    let leaves = pair.publisher.rows("SELECT relid FROM pg_partition_tree('item') WHERE isleaf");
    let (leaf, insert) = (&leaves[rng.usize(..leaves.len())], format!("INSERT INTO item (id) VALUES ({id})"));
    let (here, there) = match rng.u8(..9) {
        0 => (String::new(), "VACUUM FULL item".to_owned()),
        1 => (
            String::new(),
            format!("ALTER TABLE {leaf} DISABLE TRIGGER ALL; TRUNCATE {leaf}; ALTER TABLE {leaf} ENABLE TRIGGER ALL"),
        ),
        2 => (String::new(), format!("ALTER TABLE rest SET UNLOGGED; {insert}; ALTER TABLE rest SET LOGGED")),
        3 => (
            String::new(),
            format!("ALTER PUBLICATION pub DROP TABLE item; {insert}; ALTER PUBLICATION pub ADD TABLE item"),
        ),
        4 => (String::new(), "ALTER TABLE item ALTER note TYPE text USING note || '!'".to_owned()),
        5 => ("TRUNCATE rest".to_owned(), insert),
        6 => (insert.clone(), insert),
        7 => ("DELETE FROM rest WHERE id % 2 = 0".to_owned(), "UPDATE rest SET note = 'seen'".to_owned()),
        _ => ("SELECT partrep.unfollow('sub')".to_owned(), format!("TRUNCATE {leaf}")),
    };
    eprintln!("here: {here}; there: {there}");
    pair.subscriber.run(&here);
    pair.publisher.run(&there);
    if here.contains("unfollow") {
        pair.follow();
    }
}

each_variant!(pg_partman_premakes_drains_and_retires);
fn pg_partman_premakes_drains_and_retires(variant: Variant) {
    let pair = Pair::configured(variant, |publisher| publisher.major(15), |subscriber| subscriber);
    pair.on_both("CREATE TABLE event (at timestamptz PRIMARY KEY, note text) PARTITION BY RANGE (at)");
    pair.subscribe("TABLE event");
    follow_with(&pair, "mirror");
    pair.publisher.run(
        "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         SELECT partman.create_parent('public.event', 'at', 'native', 'daily', p_premake => 2)",
    );
    let write = |from: i32, to: i32| {
        pair.publisher.run(&format!(
            "INSERT INTO event SELECT clock_timestamp() + n * interval '6 hours' FROM generate_series({from} * 4, {to} * 4) n;
             UPDATE event SET note = 'seen' WHERE note IS NULL AND at < now()"
        ));
    };
    // Beyond the leaves on both sides, so into the DEFAULT.
    write(-5, 5);
    pair.assert_in_step("event");
    while pair.publisher.number("SELECT partman.partition_data_time('public.event')") > 0 {
        write(0, 1);
    }
    pair.assert_in_step("event");
    assert_eq!(pair.subscriber.count("event_default"), 0);

    pair.publisher.run("ALTER SYSTEM SET log_statement = 'all'");
    pair.publisher.run("SELECT pg_reload_conf()");
    let tables = pair.subscriber.count("pg_tables WHERE tablename LIKE 'event%'");
    pair.publisher.run("UPDATE partman.part_config SET retention = '1 day', retention_keep_table = false, premake = 1");
    pair.publisher.run("SELECT partman.run_maintenance()");
    write(0, 2);
    pair.assert_in_step("event");
    pair.subscriber.wait_until(&format!("count(*) < {tables} FROM pg_tables WHERE tablename LIKE 'event%'"));
    pair.wait_for_next_check();
    assert!(
        variant.source != Source::Stream || !pair.publisher.log().contains("REPEATABLE READ"),
        "a comparison has begun"
    );
}
