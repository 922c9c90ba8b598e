//! A subscriber that is laid out its own way stays so.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant};

use crate::fixtures::{
    METER, assert_fix_makes_equal, create_leaf, create_leaf_with_rows, follow_with, following_meter,
};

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

const COLUMNS: &str =
    "CREATE TYPE size AS ENUM ('s', 'm', 'l', 'xl'); CREATE TABLE t (a int, b int, word text, size size, at timestamp)";

/// Each leaf of `t` is named `leaf_N`, and has rows.
const EVERY_KIND_OF_BOUND: &str = "PARTITION BY RANGE (a, b);
    CREATE TABLE leaf_0 PARTITION OF t FOR VALUES FROM (MINVALUE, MINVALUE) TO (1, 3);
    CREATE TABLE leaf_1 PARTITION OF t FOR VALUES FROM (1, 3) TO (2, MAXVALUE);
    CREATE TABLE by_word PARTITION OF t FOR VALUES FROM (2, MAXVALUE) TO (4, MINVALUE) PARTITION BY LIST (word);
    CREATE TABLE leaf_2 PARTITION OF by_word FOR VALUES IN ('it''s', NULL);
    CREATE TABLE leaf_3 PARTITION OF by_word DEFAULT;
    CREATE TABLE by_hash PARTITION OF t FOR VALUES FROM (4, MINVALUE) TO (5, MINVALUE) PARTITION BY HASH (b);
    CREATE TABLE leaf_4 PARTITION OF by_hash FOR VALUES WITH (modulus 3, remainder 0);
    CREATE TABLE leaf_5 PARTITION OF by_hash FOR VALUES WITH (modulus 3, remainder 1);
    CREATE TABLE by_text PARTITION OF by_hash FOR VALUES WITH (modulus 3, remainder 2) PARTITION BY HASH (word);
    CREATE TABLE leaf_6 PARTITION OF by_text FOR VALUES WITH (modulus 2, remainder 0);
    CREATE TABLE leaf_7 PARTITION OF by_text FOR VALUES WITH (modulus 2, remainder 1);
    CREATE TABLE by_size PARTITION OF t DEFAULT PARTITION BY RANGE (size);
    CREATE TABLE leaf_8 PARTITION OF by_size FOR VALUES FROM ('m') TO ('xl');
    CREATE TABLE leaf_9 PARTITION OF by_size DEFAULT";

fn flat_subscriber(source: Source, partitions: &str, on_remove: &str) -> Pair {
    let pair = Pair::new(Variant { mode: Mode::Root, source });
    pair.publisher.run(&format!(
        "{COLUMNS} {partitions};
         INSERT INTO t SELECT nullif(a, 6), nullif(b, 9), word, size FROM generate_series(0, 6) a, generate_series(0, 9) b,
             unnest(ARRAY['it''s', 'é', 'x', 'yz', NULL]) word, unnest(enum_range(NULL::size)) size"
    ));
    pair.subscriber.run(COLUMNS);
    pair.subscribe("TABLE t");
    follow_with(&pair, on_remove);
    pair.assert_healthy();
    pair
}

#[test]
fn a_flat_table_loses_the_rows_of_a_truncated_leaf_and_no_others() {
    let pair = flat_subscriber(Source::Stream, EVERY_KIND_OF_BOUND, "detach");
    for leaf in 0..10 {
        assert!(pair.publisher.count(&format!("leaf_{leaf}")) > 0);
        pair.publisher.run(&format!(
            "CREATE TEMP TABLE half ON COMMIT DROP AS SELECT * FROM leaf_{leaf} WHERE b % 2 = 0 OR word = 'x';
             TRUNCATE leaf_{leaf}; INSERT INTO t TABLE half"
        ));
        pair.wait_caught_up();
        assert_eq!(pair.oracle().same_rows("t"), Ok(()), "leaf_{leaf}");
    }
    pair.assert_healthy();
}

#[test]
fn a_truncated_default_leaves_the_rows_that_were_accepted() {
    partrep_tests::allow_differences();
    let pair = flat_subscriber(Source::Stream, EVERY_KIND_OF_BOUND, "detach");
    let retained = pair.publisher.count("leaf_2");
    pair.publisher.run("ALTER TABLE by_word DETACH PARTITION leaf_2");
    pair.subscriber.run("SELECT partrep.accept('sub', 't')");
    pair.publisher.run("TRUNCATE leaf_3");
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("t WHERE a = 3 AND b IS NOT NULL AND coalesce(word = 'it''s', true)"), retained);
}

const THREE_RANGES: &str = "PARTITION BY RANGE (coalesce(a, 0)); CREATE TABLE leaf_0 PARTITION OF t FOR VALUES FROM (0) TO (2);
    CREATE TABLE leaf_1 PARTITION OF t FOR VALUES FROM (2) TO (4); CREATE TABLE leaf_2 PARTITION OF t FOR VALUES FROM (4) TO (9)";

#[test]
fn a_truncation_whose_bound_cannot_be_written_here_is_left_to_a_person() {
    let pair = flat_subscriber(Source::Stream, THREE_RANGES, "mirror");
    pair.publisher.run("TRUNCATE leaf_1");
    assert_fix_makes_equal(&pair, "has 400 rows", "t");
}

each_source!(on_remove_decides_about_the_rows_of_a_removed_leaf_in_a_flat_table);
fn on_remove_decides_about_the_rows_of_a_removed_leaf_in_a_flat_table(source: Source) {
    let pair = Pair::new(Variant { mode: Mode::Root, source });
    pair.publisher.run(&(METER.to_owned() + &String::from_iter((1..5).map(create_leaf_with_rows))));
    pair.subscriber.run("CREATE TABLE meter (id int PRIMARY KEY, reading text)");
    pair.subscribe("TABLE meter");
    follow_with(&pair, "detach");
    pair.assert_healthy();
    pair.publisher.run("DROP TABLE meter_1");
    assert_fix_makes_equal(&pair, "has 10 rows that the publisher lacks", "meter");

    follow_with(&pair, "mirror");
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_2");
    pair.assert_rows_equal("meter");
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'delete_rows'"), 1);

    partrep_tests::allow_differences();
    follow_with(&pair, "keep");
    pair.publisher.run("DROP TABLE meter_3");
    pair.wait_caught_up();
    pair.wait_for_next_check();
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(a_removed_leaf_is_noticed_in_a_layout_of_our_own, needs_preload);
fn a_removed_leaf_is_noticed_in_a_layout_of_our_own(variant: Variant) {
    let pair = Pair::new(variant);
    pair.on_both(&format!("{METER} {}", create_leaf(1)));
    pair.publisher.run(&(create_leaf_with_rows(2) + &crate::fixtures::insert_rows(1)));
    let name = if variant.mode == Mode::Root { "wide" } else { "meter_2" };
    pair.subscriber.run(&format!("CREATE TABLE {name} PARTITION OF meter FOR VALUES FROM (200) TO (999)"));
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.assert_healthy();
    pair.publisher.run("DROP TABLE meter_1");
    assert_fix_makes_equal(&pair, "meter", "meter");
    pair.publisher.run("DROP TABLE meter_2");
    assert_fix_makes_equal(&pair, "meter", "meter");
}

#[test]
fn equal_bounds_in_another_order_are_a_layout_of_our_own() {
    for (theirs, ours) in [
        ("CREATE DOMAIN word AS text COLLATE \"und-x-icu\"", "CREATE DOMAIN word AS text COLLATE \"C\""),
        (
            "CREATE TYPE word AS ENUM ('apple', 'm', 'Mango', 'pear', 'Zebra')",
            "CREATE TYPE word AS ENUM ('Mango', 'Zebra', 'apple', 'm', 'pear')",
        ),
    ] {
        let pair = Pair::configured(Variant::stream(Mode::Root), |own| own.major(15), |own| own.major(15));
        pair.publisher.run(theirs);
        pair.subscriber.run(ours);
        pair.on_both(
            "CREATE TABLE t (word word PRIMARY KEY) PARTITION BY RANGE (word);
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('m');
             CREATE TABLE high PARTITION OF t FOR VALUES FROM ('m') TO (MAXVALUE)",
        );
        pair.publisher.run("INSERT INTO t VALUES ('apple'), ('Mango'), ('Zebra'), ('pear')");
        pair.subscribe("TABLE t");
        pair.follow();
        assert_eq!(
            pair.subscriber.rows("SELECT relation, extra, deleted FROM partrep.resync('sub', 't', true)"),
            ["t|0|0"]
        );
        pair.publisher.run("TRUNCATE low");
        pair.assert_rows_equal("t");
        pair.assert_healthy();
        assert_eq!(pair.subscriber.count("t"), 3);
    }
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
