//! Each way of publishing a tree, and what is not published.

use partrep_tests::{Mode, Pair, Variant, each_variant};

use crate::fixtures::{METER, bound, create_leaf_with_rows, following_meter, insert_rows};

each_variant!(tables_in_schema);
fn tables_in_schema(variant: Variant) {
    add_leaves_both_ways(&Pair::following(variant, METER, "TABLES IN SCHEMA public"));
}

each_variant!(all_tables);
fn all_tables(variant: Variant) {
    add_leaves_both_ways(&Pair::following(variant, METER, "ALL TABLES"));
}

fn add_leaves_both_ways(pair: &Pair) {
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run("CREATE TABLE meter_2 (LIKE meter)");
    pair.publisher.run(&format!("ALTER TABLE meter ATTACH PARTITION meter_2 {}", bound(2)));
    pair.publisher.run(&insert_rows(2));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(a_leaf_outside_its_roots_published_schema);
fn a_leaf_outside_its_roots_published_schema(variant: Variant) {
    let pair = Pair::following(variant, METER, "TABLES IN SCHEMA public");
    pair.publisher.run(&format!(
        "CREATE SCHEMA cold; CREATE TABLE cold.meter_1 PARTITION OF meter {}; {}",
        bound(1),
        insert_rows(1)
    ));
    pair.assert_in_step("meter");
}

each_variant!(only_a_middle_level_is_published);
fn only_a_middle_level_is_published(variant: Variant) {
    let pair = Pair::new(variant);
    pair.on_both(METER);
    pair.on_both(&format!("CREATE TABLE meter_1 PARTITION OF meter {} PARTITION BY RANGE (id)", bound(1)));
    pair.subscribe("TABLE meter_1");
    pair.follow();

    pair.publisher.run(&create_leaf_with_rows(2));
    pair.publisher.run(&format!("CREATE TABLE meter_1a PARTITION OF meter_1 {}; {}", bound(1), insert_rows(1)));
    pair.assert_in_step("meter_1");
    assert!(!pair.subscriber.has_table("meter_2"));
}

each_variant!(a_tree_of_another_publication_is_left_alone);
fn a_tree_of_another_publication_is_left_alone(variant: Variant) {
    let pair = following_meter(variant);
    pair.on_both("CREATE TABLE other (k int) PARTITION BY LIST (k)");
    pair.publisher.run("CREATE PUBLICATION other_pub FOR TABLE other");
    pair.publisher.run("CREATE TABLE other_1 PARTITION OF other FOR VALUES IN (1); INSERT INTO other VALUES (1)");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert!(!pair.subscriber.has_table("other_1"));
}

each_variant!(two_publications_in_one_subscription);
fn two_publications_in_one_subscription(variant: Variant) {
    let pair = Pair::new(variant);
    pair.on_both(METER);
    pair.on_both("CREATE TABLE other (k int) PARTITION BY LIST (k)");
    // In the opposite mode, so that each tree has to be handled in its own.
    let via_root = variant.mode == Mode::Leaf;
    pair.publisher
        .run(&format!("CREATE PUBLICATION other_pub FOR TABLE other WITH (publish_via_partition_root = {via_root})"));
    pair.subscribe("TABLE meter");
    pair.subscriber.run("ALTER SUBSCRIPTION sub ADD PUBLICATION other_pub");
    // On 15 an idle apply worker notices late, and meanwhile confirms changes that it was not sent.
    pair.publisher.wait_until(
        "count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'walsender' AND query LIKE 'START%other_pub%'",
    );
    pair.wait_caught_up();
    pair.follow();

    pair.publisher.run("CREATE TABLE other_1 PARTITION OF other FOR VALUES IN (1); INSERT INTO other VALUES (1)");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.assert_in_step("other");
}
