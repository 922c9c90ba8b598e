//! More than one subscription, or more than two servers.

use partrep_tests::{
    Cluster, ClusterBuilder, Mode, Oracle, Pair, Source, Variant, each_mode, each_variant, major_among, quote_literal,
    wait_for,
};

use super::{follow_with, meter_with_leaves, wait_settled};
use crate::fixtures::{METER, attach_filled, create_leaf, create_leaf_with_rows, insert_rows};

/// A further followed subscription of `subscriber`, to a publication of the same name.
fn link(publisher: &Cluster, subscriber: &Cluster, variant: Variant, name: &str, target: &str, options: &str) {
    let via_root = variant.mode == Mode::Root;
    publisher
        .run(&format!("CREATE PUBLICATION {name} FOR TABLE {target} WITH (publish_via_partition_root = {via_root})"));
    if variant.source == Source::Stream {
        publisher.run("CREATE EXTENSION IF NOT EXISTS pg_partrep; SELECT partrep.publish()");
    }
    let conninfo = quote_literal(&publisher.conninfo());
    subscriber.run(&format!("CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION {name} WITH ({options})"));
    subscriber.run(&format!("CREATE EXTENSION IF NOT EXISTS pg_partrep; SELECT partrep.follow('{name}', 'mirror')"));
    wait_all_ok(subscriber, variant);
}

fn wait_all_ok(subscriber: &Cluster, variant: Variant) {
    // An earlier report may not know of a leaf that apply has just made.
    for _ in 0..2 {
        let now = subscriber.value("SELECT clock_timestamp()");
        subscriber.wait_until(&format!("bool_and(last_checked > '{now}') FROM partrep.status"));
    }
    let sql = "SELECT DISTINCT source, state, last_error FROM partrep.status";
    subscriber.wait_for_rows(sql, &[&format!("{}|ok|", variant.source.name())]);
}

fn assert_equal(a: &Cluster, b: &Cluster) {
    let oracle = Oracle::new(a, b);
    wait_for("equal trees", || oracle.same_tree("meter").and_then(|()| oracle.same_placement("meter")));
}

/// A second publisher, and the pair whose subscriber follows both.
fn two_publishers(variant: Variant) -> (Cluster, Pair) {
    let second = Cluster::new("second publisher");
    second.run(METER);
    let pair = Pair::subscribed(variant, METER, "TABLE meter");
    follow_with(&pair, "mirror");
    link(&second, &pair.subscriber, variant, "second", "meter", "copy_data = true");
    (second, pair)
}

each_variant!(two_publishers_feed_one_tree);
fn two_publishers_feed_one_tree(variant: Variant) {
    partrep_tests::allow_differences();
    let (second, pair) = two_publishers(variant);
    for leaf in 1..4 {
        pair.publisher.run(&create_leaf_with_rows(leaf));
        second.run(&format!("{} INSERT INTO meter VALUES ({leaf}50, 'second')", create_leaf(leaf)));
    }
    pair.subscriber.wait_until("count(*) = 33 FROM meter");
    wait_all_ok(&pair.subscriber, variant);

    pair.publisher.run("DROP TABLE meter_1");
    second.run("INSERT INTO meter VALUES (151, 'still here')");
    wait_settled(&pair);
    pair.subscriber.wait_until("count(*) = 34 FROM meter");
    wait_all_ok(&pair.subscriber, variant);
}

each_variant!(each_of_two_publishers_fills_its_share_of_a_leaf);
fn each_of_two_publishers_fills_its_share_of_a_leaf(variant: Variant) {
    partrep_tests::allow_differences();
    let (second, pair) = two_publishers(variant);
    pair.publisher.run(&attach_filled(1, 10));
    pair.subscriber.wait_until("count(*) = 10 FROM meter");
    second.run(&attach_filled(1, 10).replace("100 + n", "100 + 50 + n"));
    pair.subscriber.wait_until("count(*) = 20 FROM meter");
    wait_all_ok(&pair.subscriber, variant);
    assert_eq!(pair.subscriber.count("meter_1"), 20);
}

#[test]
fn two_subscriptions_share_one_publishers_tree() {
    partrep_tests::allow_differences();
    let variant = Variant::stream(Mode::Root);
    let pair = Pair::subscribed(variant, METER, "TABLE meter WHERE (id % 2 = 0)");
    follow_with(&pair, "mirror");
    link(&pair.publisher, &pair.subscriber, variant, "odd", "meter WHERE (id % 2 = 1)", "copy_data = true");
    for leaf in 1..20 {
        pair.publisher.run(&create_leaf_with_rows(leaf));
    }
    pair.assert_in_step("meter");
    pair.publisher.run("TRUNCATE meter_1; DROP TABLE meter_2");
    wait_settled(&pair);
    wait_all_ok(&pair.subscriber, variant);
    assert_eq!(pair.subscriber.count("meter"), 190);
    assert_eq!(pair.subscriber.count("pg_stat_subscription_stats WHERE apply_error_count > 0"), 0);
}

each_variant!(a_subscriber_publishes_in_turn);
fn a_subscriber_publishes_in_turn(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    let third = ClusterBuilder::new("third").preload().start();
    third.run(&format!("{METER} {} {}", create_leaf(1), create_leaf(2)));
    link(&pair.subscriber, &third, Variant::stream(variant.mode), "onward", "meter", "copy_data = true");
    pair.publisher.run(&create_leaf_with_rows(3));
    pair.publisher.run("DROP TABLE meter_1; ALTER TABLE meter_2 RENAME TO second");
    pair.publisher.run("UPDATE meter SET reading = 'changed'");
    if variant.source == Source::Stream {
        pair.publisher.run(&format!("TRUNCATE meter_3; {}", insert_rows(3)));
    }
    pair.assert_in_step("meter");
    assert_equal(&pair.publisher, &third);
    assert_eq!(third.count("pg_stat_subscription_stats WHERE apply_error_count > 0"), 0);
}

each_mode!(two_servers_follow_each_other);
fn two_servers_follow_each_other(mode: Mode) {
    // `origin = none` came with 16.
    let [a, b] = ["a", "b"].map(|name| ClusterBuilder::new(name).major(major_among(16..)).preload().start());
    let variant = Variant::stream(mode);
    for server in [&a, &b] {
        server.create_extension();
        server.run(METER);
    }
    link(&a, &b, variant, "from_a", "meter", "origin = none, copy_data = false");
    link(&b, &a, variant, "from_b", "meter", "origin = none, copy_data = false");
    for (leaf, maker, other) in [(1, &a, &b), (2, &b, &a)] {
        maker.run(&create_leaf_with_rows(leaf));
        other.wait_until(&format!("to_regclass('meter_{leaf}') IS NOT NULL"));
        other.run(&format!("INSERT INTO meter VALUES ({leaf}50, 'answer')"));
        assert_equal(&a, &b);
    }
    [&a, &b].into_iter().for_each(|server| wait_all_ok(server, variant));
    b.run(&attach_filled(3, 10));
    assert_equal(&a, &b);
    [&a, &b].into_iter().for_each(|server| wait_all_ok(server, variant));
    a.run("DROP TABLE meter_1");
    assert_equal(&a, &b);
    for server in [&a, &b] {
        let now = server.value("SELECT clock_timestamp()");
        server.wait_until(&format!("last_checked > '{now}' AND state = 'ok' FROM partrep.status"));
        assert_eq!((server.count("meter"), server.has_table("meter_1")), (21, false));
        assert_eq!(server.count("pg_stat_subscription_stats WHERE apply_error_count > 0"), 0);
    }
}
