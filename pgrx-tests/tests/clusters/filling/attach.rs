//! Automatic filling.

use partrep_tests::{Cluster, Mode, Pair, Source, Variant, each_mode, each_source, each_variant};

use super::{assert_nothing_left_behind, attach_filled, snapshots_taken, verify};
use crate::fixtures::{
    METER, bound, create_leaf, create_leaf_with_rows, following_meter, insert_rows, wait_for_complaint,
};

fn set(cluster: &Cluster, setting: &str) {
    cluster.run(&format!("ALTER SYSTEM SET {setting}"));
    cluster.run("SELECT pg_reload_conf()");
}

each_variant!(a_loaded_table_arrives_and_again_when_it_comes_back_changed, and_polling);
fn a_loaded_table_arrives_and_again_when_it_comes_back_changed(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&attach_filled(1, 50));
    pair.publisher.run("UPDATE meter SET reading = E'a\\tb\\\\N\\n' WHERE id = 101; DELETE FROM meter WHERE id = 102");
    pair.assert_in_step("meter");
    assert_eq!(verify(&pair), ["meter_0|t|0|0|0", "meter_1|t|0|0|0"]);
    assert_eq!(pair.subscriber.rows("SELECT relation FROM partrep.history WHERE action = 'fill'"), ["public.meter_1"]);

    pair.publisher.run(&format!(
        "ALTER TABLE meter DETACH PARTITION meter_1;
         UPDATE meter_1 SET reading = NULL WHERE id < 110; DELETE FROM meter_1 WHERE id > 140;
         ALTER TABLE meter ATTACH PARTITION meter_1 {}",
        bound(1)
    ));
    pair.assert_in_step("meter");
    assert_nothing_left_behind(&pair);
}

each_mode!(leaves_share_a_snapshot_and_one_born_empty_needs_none);
fn leaves_share_a_snapshot_and_one_born_empty_needs_none(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    set(&pair.publisher, "log_replication_commands = on");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run(&attach_filled(2, 0));
    pair.assert_in_step("meter");
    assert_eq!(snapshots_taken(&pair), 0);

    pair.publisher.run(&(3..30).map(|leaf| attach_filled(leaf, 5)).collect::<String>());
    pair.assert_in_step("meter");
    assert_eq!(snapshots_taken(&pair), 1);
}

// Field case 16.
each_source!(a_filled_attach_and_an_emptied_leaf);
fn a_filled_attach_and_an_emptied_leaf(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    pair.publisher.run(&attach_filled(3, 50));
    pair.publisher.run("UPDATE meter SET reading = 'later' WHERE id = 301; INSERT INTO meter VALUES (399, 'new')");
    pair.publisher.run("TRUNCATE meter_0");
    if source != Source::Stream {
        let status = wait_for_complaint(&pair, "meter_0");
        assert_eq!(pair.subscriber.count("meter_0"), 10);
        pair.subscriber.run(&status.fix);
    }
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter"), 51);
}

#[test]
fn a_key_reused_after_an_unseen_truncate_frees_itself() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    pair.publisher.run(&format!("TRUNCATE meter_0; {} UPDATE meter SET reading = 'anew' WHERE id > 4", insert_rows(0)));
    pair.assert_recovered("meter");
    assert_nothing_left_behind(&pair);
}

each_source!(a_filter_a_column_list_and_other_columns_here);
fn a_filter_a_column_list_and_other_columns_here(source: Source) {
    partrep_tests::allow_differences();
    let pair = Pair::new(Variant { mode: Mode::Root, source });
    pair.publisher
        .run("CREATE TABLE t (id int PRIMARY KEY, secret text, price numeric, note text) PARTITION BY RANGE (id)");
    pair.subscriber.run(
        "CREATE TABLE t (note text, own int DEFAULT 7, price numeric(9, 2), id bigint PRIMARY KEY) PARTITION BY RANGE (id)",
    );
    pair.subscribe("TABLE t (id, price, note) WHERE (id % 2 = 0)");
    pair.follow();
    pair.subscriber.run("SELECT partrep.accept('sub', 't')");
    pair.publisher.run(
        "CREATE TABLE t_1 (note text, price numeric, secret text, id int NOT NULL);
         INSERT INTO t_1 SELECT 'n' || n, n / 2.0, 's', n FROM generate_series(1, 6) n;
         ALTER TABLE t ATTACH PARTITION t_1 FOR VALUES FROM (0) TO (100)",
    );
    pair.publisher.run("UPDATE t SET id = 8 WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2");
    let expected = ["n4|7|2.00|4", "n6|7|3.00|6", "n1|7|0.50|8"];
    pair.subscriber.wait_for_rows("SELECT * FROM t ORDER BY id", &expected);
    pair.assert_healthy();
    assert_eq!(verify(&pair), ["t_1|t|0|0|0"]);
}

#[test]
fn a_flat_subscriber_and_one_with_its_own_layout() {
    partrep_tests::allow_differences();
    let own_layouts = [
        "CREATE TABLE meter (id int PRIMARY KEY, reading text)",
        "CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF meter FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF meter FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    ];
    for (schema, source) in own_layouts.into_iter().zip([Source::Stream, Source::Catalog]) {
        let pair = Pair::new(Variant { mode: Mode::Root, source });
        pair.publisher.run(&format!("{METER} {}", insert_rows(0)));
        pair.subscriber.run(schema);
        pair.subscribe("TABLE meter");
        pair.follow();
        pair.publisher.run(&attach_filled(1, 50));
        pair.publisher.run("UPDATE meter SET reading = 'later' WHERE id IN (1, 101)");
        pair.assert_rows_equal("meter");
        pair.assert_healthy();
        pair.subscriber.run("DELETE FROM meter WHERE id = 3; INSERT INTO meter VALUES (77, 'own')");
        assert_eq!(verify(&pair), ["meter|f|1|0|1"]);
    }
}

#[test]
fn select_on_the_root_is_enough_and_its_lack_is_reported() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.publisher.run("CREATE ROLE reader LOGIN REPLICATION");
    let conninfo = pair.publisher.conninfo().replace("user=postgres", "user=reader");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{conninfo}'"));
    pair.follow();
    pair.publisher.run(&attach_filled(1, 50));
    let status = pair.wait_for_state("blocked");
    assert!(status.last_error.contains("permission denied") && status.fix.contains("GRANT SELECT"), "{status:?}");

    pair.publisher.run(&format!("{} GRANT SELECT ON meter TO reader", insert_rows(0)));
    pair.assert_in_step("meter");
}

#[test]
fn a_policy_on_the_publisher_is_an_error_and_not_a_short_copy() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.publisher.run(
        "CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON meter TO reader;
         ALTER TABLE meter ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON meter USING (id < 105)",
    );
    let conninfo = pair.publisher.conninfo().replace("user=postgres", "user=reader");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{conninfo}'"));
    pair.follow();
    pair.publisher.run(&attach_filled(1, 50));
    assert!(pair.wait_for_state("blocked").last_error.contains("row-level security"));
    assert_eq!(pair.subscriber.count("meter"), 0);
}

#[test]
fn a_lack_of_slots_is_reported_and_passes() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |own| own.set("max_replication_slots", "2"), |own| own);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run("SELECT pg_create_physical_replication_slot('other')");
    pair.publisher.run(&attach_filled(1, 50));
    let status = pair.wait_for_state("blocked");
    assert!(status.fix.contains("max_replication_slots"), "{status:?}");

    // With one slot free there is none to nudge the publisher with, which leaves the last resort.
    pair.publisher.run("SELECT pg_drop_replication_slot('other')");
    pair.assert_in_step("meter");
    assert_eq!(pair.apply_errors(), 0);
    assert_nothing_left_behind(&pair);
}

#[test]
fn it_says_filling_and_carries_on_after_a_crash_of_either_side() {
    let pair = Pair::configured(Variant::stream(Mode::Leaf), |own| own, |own| own.preload());
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    for (leaf, victim) in [(1, &pair.publisher), (2, &pair.subscriber)] {
        // A slot waits for open transactions.
        let open = pair.publisher.new_session();
        open.run("BEGIN; SELECT pg_current_xact_id()");
        pair.publisher.run(&attach_filled(leaf, 50));
        pair.wait_for_state("filling");
        pair.publisher.wait_until("count(*) = 2 FROM pg_replication_slots");
        victim.crash();
        victim.start();
        drop(open);
        pair.assert_recovered("meter");
        assert_nothing_left_behind(&pair);
    }
}

#[test]
fn from_the_oldest_publisher() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |own| own.major(13), |own| own);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run(&attach_filled(1, 50));
    pair.assert_recovered("meter");
    assert_eq!(verify(&pair), ["meter_0|t|0|0|0", "meter_1|t|0|0|0"]);
}

#[test]
fn changes_find_their_leaf_through_expressions_hashes_and_defaults() {
    let schema = "
        CREATE TABLE t (word text, n int) PARTITION BY LIST (lower(word));
        CREATE TABLE t_a PARTITION OF t FOR VALUES IN ('a', NULL) PARTITION BY HASH (n);
        CREATE TABLE t_a0 PARTITION OF t_a FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE t_a1 PARTITION OF t_a FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE t_rest PARTITION OF t DEFAULT PARTITION BY RANGE (n);
        CREATE TABLE t_low PARTITION OF t_rest FOR VALUES FROM (MINVALUE) TO (5);
        CREATE TABLE t_high PARTITION OF t_rest DEFAULT";
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), schema, "TABLE t");
    pair.install();
    let (blocker, asker) = (pair.subscriber.new_session(), pair.subscriber.new_session());
    // Equal checksums would need no snapshot.
    pair.subscriber.run("INSERT INTO t VALUES ('b', 0), ('b', 5); INSERT INTO t SELECT 'a', generate_series(0, 9)");
    // The changes come after the snapshot and before any comparison.
    blocker.run("BEGIN; LOCK t_a0 IN ROW EXCLUSIVE MODE");
    std::thread::scope(|scope| {
        let wrong = scope.spawn(|| asker.number("SELECT sum(missing + extra) FROM partrep.verify('sub')"));
        pair.subscriber.wait_until("count(*) = 1 FROM pg_locks WHERE NOT granted");
        pair.publisher.run(
            "INSERT INTO t SELECT word, nullif(n, 9) FROM unnest('{A,a,b,NULL}'::text[]) word, generate_series(0, 9) n",
        );
        pair.wait_caught_up();
        blocker.run("COMMIT");
        assert_eq!(wrong.join().expect("a result"), 12);
    });
}

#[test]
fn rows_that_were_truncated_before_apply_delivered_them_are_noticed() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.publisher.run(&create_leaf(1));
    pair.assert_in_step("meter");
    let reader = pair.subscriber.new_session();
    reader.run("BEGIN; LOCK meter_0 IN SHARE MODE");
    pair.publisher.run("INSERT INTO meter VALUES (50)");
    pair.publisher.run(&insert_rows(1));
    pair.publisher.run("TRUNCATE meter_1");

    // The leaf is empty on both sides while apply is held up. The filler has to wait for it, with a snapshot.
    pair.publisher.wait_until(
        "count(*) > 0 FROM pg_stat_activity WHERE application_name = 'pg_partrep' AND state = 'idle in transaction'",
    );
    reader.run("COMMIT");
    pair.subscriber.run(&wait_for_complaint(&pair, "that the publisher lacks").fix);
    pair.assert_in_step("meter");
}
