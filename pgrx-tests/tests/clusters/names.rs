//! Any legal name arrives as it is, and never runs as SQL.

use partrep_tests::{Mode, Pair, Variant, each_variant, quote_ident, quote_literal};

use crate::fixtures::{METER, bound, create_leaf_with_rows, following_meter, insert_rows};

each_variant!(awkward_leaf_names);
fn awkward_leaf_names(variant: Variant) {
    let longest = "é".repeat(31) + "x";
    let names = [
        "MixedCase",
        "select",
        "with space.and dot",
        "quote\"d 'and' back\\slash",
        "x\"; DROP TABLE meter_0; --",
        "%s %I $1 $$ {}",
        "line\nbreak",
        "日本語🙂",
        &longest,
    ];
    let pair = following_meter(variant);
    let leaves = (1..).zip(names).map(|(leaf, name)| {
        format!("CREATE TABLE {} PARTITION OF meter {}; {}", quote_ident(name), bound(leaf), insert_rows(leaf))
    });
    pair.publisher.run(&leaves.collect::<String>());
    pair.assert_in_step("meter");
}

each_variant!(awkward_schema_root_and_column_names);
fn awkward_schema_root_and_column_names(variant: Variant) {
    let root = r#""Odd. Schema"."the ""root""""#;
    let schema = format!(
        r#"CREATE SCHEMA "Odd. Schema";
           CREATE TABLE {root} ("Key, 1" int, "order" text) PARTITION BY LIST ("Key, 1")"#
    );
    let pair = Pair::following(variant, &schema, &format!("TABLE {root}"));
    let value = quote_literal("'); DROP SCHEMA public; --");
    pair.publisher.run(&format!(
        r#"CREATE TABLE "Odd. Schema"."Level" PARTITION OF {root} FOR VALUES IN (1) PARTITION BY LIST ("order");
           CREATE TABLE "Odd. Schema"."Leaf" PARTITION OF "Odd. Schema"."Level" FOR VALUES IN ({value});
           INSERT INTO {root} VALUES (1, {value})"#
    ));
    pair.assert_in_step(root);
}

each_variant!(a_leaf_in_a_schema_the_subscriber_lacks);
fn a_leaf_in_a_schema_the_subscriber_lacks(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!("CREATE SCHEMA \"Cold\" CREATE TABLE meter_0 PARTITION OF public.meter {}", bound(1)));
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("\"Cold\".meter_0"), 10);
}

each_variant!(a_publisher_in_another_encoding);
fn a_publisher_in_another_encoding(variant: Variant) {
    let pair = Pair::configured(variant, |publisher| publisher.encoding("LATIN1"), |subscriber| subscriber);
    follow_an_accented_leaf(&pair);
}

each_variant!(a_subscriber_in_another_encoding);
fn a_subscriber_in_another_encoding(variant: Variant) {
    let pair = Pair::configured(variant, |publisher| publisher, |subscriber| subscriber.encoding("LATIN1"));
    follow_an_accented_leaf(&pair);
}

fn follow_an_accented_leaf(pair: &Pair) {
    pair.on_both("CREATE TABLE café (crème text) PARTITION BY LIST (crème)");
    pair.subscribe("TABLE café");
    pair.follow();
    pair.publisher
        .run("CREATE TABLE café_brûlé PARTITION OF café FOR VALUES IN ('brûlée'); INSERT INTO café VALUES ('brûlée')");
    pair.assert_in_step("café");
    assert!(pair.subscriber.rows("SELECT relation FROM partrep.history").contains(&"public.\"café_brûlé\"".into()));
}

each_variant!(awkward_publication_and_subscription_names);
fn awkward_publication_and_subscription_names(variant: Variant) {
    let pair = Pair::new(variant);
    pair.on_both(METER);
    let via_root = variant.mode == Mode::Root;
    pair.publisher.run(&format!(
        r#"CREATE PUBLICATION "It's, a ""Pub""" FOR TABLE meter WITH (publish_via_partition_root = {via_root})"#
    ));
    pair.subscriber.run(&format!(
        r#"CREATE SUBSCRIPTION "My Sub's" CONNECTION '{}' PUBLICATION "It's, a ""Pub""" WITH (slot_name = odd)"#,
        pair.publisher.conninfo()
    ));
    pair.install();
    pair.subscriber.run("SELECT partrep.follow('My Sub''s')");
    let expected = format!("My Sub's|{}|ok", variant.source.name());
    pair.subscriber.wait_for_rows("SELECT subscription, source, state FROM partrep.status", &[&expected]);

    pair.publisher.run(&create_leaf_with_rows(1));
    pair.subscriber.wait_until("count(*) = 10 FROM meter_1");
}
