//! A leaf that someone else made on the subscriber is used, not replaced.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant};

use crate::fixtures::{
    create_leaf, create_leaf_with_rows, following_meter, insert_rows, registered_tables, subscribed_to_meter,
};

const LEAF_OID: &str = "SELECT 'meter_1'::regclass::oid";

each_variant!(a_leaf_made_ahead_of_the_publisher);
fn a_leaf_made_ahead_of_the_publisher(variant: Variant) {
    let pair = following_meter(variant);
    pair.subscriber.run(&create_leaf(1));
    let oid = pair.subscriber.value(LEAF_OID);
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.value(LEAF_OID), oid);
}

/// The lock stands for that of a leaf's maker, who has committed but not yet sent its invalidations.
#[test]
fn apply_waits_briefly_for_the_lock_on_a_leaf_that_it_adopts() {
    let pair = following_meter(Variant::stream(Mode::Root));
    pair.subscriber.run("ALTER DATABASE postgres SET log_lock_waits = on");
    pair.subscriber.run("ALTER DATABASE postgres SET deadlock_timeout = '10ms'");
    pair.disable();
    pair.enable();
    pair.subscriber.run(&create_leaf(1));
    let (oid, maker) = (pair.subscriber.value(LEAF_OID), pair.subscriber.new_session());
    maker.run("BEGIN; LOCK meter_1");
    pair.publisher.run(&create_leaf(1));
    pair.subscriber.wait_for_log(&format!("still waiting for AccessShareLock on relation {oid} "));
    pair.subscriber.wait_until("EXISTS (SELECT FROM partrep.history WHERE action = 'adopt')");
    maker.run("COMMIT");
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
}

each_source!(a_leaf_made_on_both_sides_before_following);
fn a_leaf_made_on_both_sides_before_following(source: Source) {
    let pair = subscribed_to_meter(Variant { mode: Mode::Leaf, source });
    pair.on_both(&create_leaf(1));
    assert_eq!(registered_tables(&pair), ["meter_0"]);
    let oid = pair.subscriber.value(LEAF_OID);

    pair.follow();
    pair.assert_healthy();
    assert!(registered_tables(&pair).contains(&"meter_1".into()));
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.value(LEAF_OID), oid);
}

each_variant!(an_equal_bound_written_another_way);
fn an_equal_bound_written_another_way(variant: Variant) {
    let pair = Pair::following(variant, "CREATE TABLE t (k numeric) PARTITION BY LIST (k)", "TABLE t");
    pair.subscriber.run("CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (2.00, 1)");
    pair.publisher.run("CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1.0, 2)");
    pair.assert_rows_equal("t");
    pair.wait_for_next_check();
    pair.assert_healthy();
    pair.publisher.run("INSERT INTO t VALUES (1), (2)");
    pair.assert_rows_equal("t");
    assert_eq!(pair.subscriber.count("t_1"), 2);
    assert_eq!(pair.apply_errors(), 0);
}

each_source!(an_equal_bound_under_another_name_serves_in_root_mode);
fn an_equal_bound_under_another_name_serves_in_root_mode(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    pair.subscriber.run("CREATE TABLE mine PARTITION OF meter FOR VALUES FROM (100) TO (200)");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_rows_equal("meter");
    pair.wait_for_next_check();
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("mine"), 10);
    assert!(!pair.subscriber.has_table("meter_1"));
}
