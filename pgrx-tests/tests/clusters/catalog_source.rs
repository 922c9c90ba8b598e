//! Following a publisher that has nothing installed.

use partrep_tests::{Mode, Pair, Variant, each_mode, each_variant};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter};

each_variant!(frees_a_stuck_subscription_without_a_restart, and_polling);
fn frees_a_stuck_subscription_without_a_restart(variant: Variant) {
    let pair = subscribed_to_meter(variant);
    let start_times =
        || [&pair.publisher, &pair.subscriber].map(|server| server.value("SELECT pg_postmaster_start_time()"));
    let started = start_times();
    for leaf in 1..=5 {
        pair.publisher.run(&create_leaf_with_rows(leaf));
        pair.publisher.run(&format!("UPDATE meter SET reading = 'pass {leaf}'"));
    }
    pair.publisher.run(&insert_rows(0));
    pair.wait_for_stall();

    pair.follow();
    pair.assert_recovered("meter");
    assert_eq!(pair.subscriber.count("meter"), 60);
    assert_eq!(start_times(), started);
}

each_mode!(needs_only_replication_and_select_and_changes_nothing);
fn needs_only_replication_and_select_and_changes_nothing(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.publisher.run(
        "CREATE ROLE reader LOGIN REPLICATION IN ROLE pg_read_all_data;
         ALTER ROLE reader SET default_transaction_read_only = on",
    );
    pair.disable();
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} user=reader'", pair.publisher.conninfo()));
    pair.enable();
    pair.follow();

    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.publisher.rows("SELECT pubname FROM pg_publication"), ["pub"]);
    pair.publisher.wait_for_rows("SELECT slot_name FROM pg_replication_slots", &["sub"]);
}

each_mode!(an_open_ddl_transaction_does_not_block_it);
fn an_open_ddl_transaction_does_not_block_it(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.follow();
    let holder = pair.publisher.new_session();
    holder.run("BEGIN; LOCK TABLE meter_0");
    pair.publisher.run(&create_leaf(1));
    pair.subscriber.wait_until("to_regclass('meter_1') IS NOT NULL");
    holder.run("ROLLBACK");
    pair.assert_in_step("meter");
}

each_mode!(a_publisher_too_old_for_the_extension);
fn a_publisher_too_old_for_the_extension(mode: Mode) {
    let pair = Pair::configured(Variant::catalog(mode), |publisher| publisher.major(13), |subscriber| subscriber);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
}

#[test]
fn a_level_with_more_leaves_than_one_transaction_can_lock() {
    let few_locks = |cluster: partrep_tests::ClusterBuilder| {
        cluster.set("max_locks_per_transaction", "10").set("max_connections", "10")
    };
    let pair = Pair::configured(Variant::catalog(Mode::Root), |publisher| publisher, few_locks);
    pair.on_both("CREATE TABLE wide (id int) PARTITION BY RANGE (id)");
    pair.subscribe("TABLE wide");
    let leaves = (0..250).map(|leaf| format!("CREATE TABLE wide_{leaf} PARTITION OF level FOR VALUES IN ({leaf});"));
    pair.publisher.run("CREATE TABLE level PARTITION OF wide FOR VALUES FROM (0) TO (250) PARTITION BY LIST (id)");
    pair.publisher.run(&leaves.collect::<String>());
    assert_eq!(pair.follow().len(), 1);
    pair.subscriber.wait_until("count(*) = 251 FROM pg_inherits");
    pair.assert_healthy();
}

#[test]
fn a_leaf_that_comes_and_goes_between_two_fingerprints_goes_here_too() {
    let pair = following_meter(Variant::polling(Mode::Root));
    pair.assert_healthy();
    // After a slow fingerprint the worker takes no other for seconds, but a stall still brings a pass.
    let holder = pair.publisher.new_session();
    holder.run("BEGIN; LOCK pg_event_trigger");
    pair.publisher.run("SELECT pg_current_xact_id()");
    pair.publisher.wait_until(
        "count(*) = 1 FROM pg_stat_activity
         WHERE  wait_event = 'relation' AND query_start < now() - interval '20 ms'",
    );
    holder.run("COMMIT");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    pair.publisher.run("DROP TABLE meter_1");
    pair.assert_recovered("meter");
}
