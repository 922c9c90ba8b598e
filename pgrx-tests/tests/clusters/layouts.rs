//! A subscriber that is laid out its own way stays so.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, following_meter};

each_source!(a_flat_table);
fn a_flat_table(source: Source) {
    keeps_its_layout(source, "CREATE TABLE meter (id int PRIMARY KEY, reading text)");
}

each_source!(another_strategy);
fn another_strategy(source: Source) {
    keeps_its_layout(
        source,
        "CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF meter FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF meter FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    );
}

each_source!(wider_ranges_of_the_same_key);
fn wider_ranges_of_the_same_key(source: Source) {
    keeps_its_layout(
        source,
        "CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY RANGE (id);
         CREATE TABLE first_thousand PARTITION OF meter FOR VALUES FROM (0) TO (1000)",
    );
}

fn keeps_its_layout(source: Source, subscriber_schema: &str) {
    let pair = Pair::new(Variant { mode: Mode::Root, source });
    pair.publisher.run(METER);
    pair.subscriber.run(subscriber_schema);
    pair.subscribe("TABLE meter");
    pair.follow();

    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_rows_equal("meter");
    pair.wait_for_next_check();
    pair.assert_healthy();
    assert!(!pair.subscriber.has_table("meter_0"));
    assert!(!pair.subscriber.has_table("meter_1"));
    assert_eq!(pair.apply_errors(), 0);
}

each_variant!(an_extra_leaf_beside_the_mirrored_ones);
fn an_extra_leaf_beside_the_mirrored_ones(variant: Variant) {
    partrep_tests::allow_differences();
    let pair = following_meter(variant);
    pair.subscriber.run(&create_leaf_with_rows(7));
    pair.publisher.run(&create_leaf(1));
    pair.publisher.run("INSERT INTO meter VALUES (100, 'published')");
    pair.subscriber.wait_for_rows(
        "SELECT tableoid::regclass::text, count(*) FROM meter GROUP BY 1 ORDER BY 1",
        &["meter_1|1", "meter_7|10"],
    );
    pair.assert_healthy();
}
