//! A leaf that is made, filled and dropped while nobody looks.

use partrep_tests::{Mode, Pair, Source, Variant, each_mode, each_variant};

use super::{create_middle_with_rows, meter_with_leaves};
use crate::fixtures::{METER, create_leaf_with_rows, insert_rows, subscribed_to_meter};

fn come_and_go(pair: &Pair) {
    let changes = "UPDATE meter SET reading = 'changed' WHERE id = 300; DELETE FROM meter WHERE id = 301;";
    pair.publisher.run(&format!("{} {changes} DROP TABLE meter_3; {}", create_leaf_with_rows(3), insert_rows(0)));
}

fn assert_rows_were_kept(pair: &Pair, table: &str) {
    pair.subscriber.wait_for_rows(&format!("SELECT count(*), min(reading) FROM {table}"), &["9|changed"]);
}

fn stand_in(mode: Mode) -> &'static str {
    if mode == Mode::Root { "meter_orphans" } else { "meter_3_orphans" }
}

each_variant!(its_rows_end_outside_the_tree, and_polling);
fn its_rows_end_outside_the_tree(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.disable();
    come_and_go(&pair);
    pair.publisher.run(&create_leaf_with_rows(4));
    pair.enable();
    pair.assert_in_step("meter");
    assert_rows_were_kept(&pair, if variant.source == Source::Stream { "meter_3" } else { stand_in(variant.mode) });
}

each_mode!(it_may_have_the_name_and_the_keys_of_a_leaf_that_was_seen);
fn it_may_have_the_name_and_the_keys_of_a_leaf_that_was_seen(mode: Mode) {
    let pair = meter_with_leaves(Variant::catalog(mode), "detach");
    pair.publisher.run(&format!(
        "DROP TABLE meter_1; {} DROP TABLE meter_1; {}",
        create_leaf_with_rows(1),
        insert_rows(0)
    ));
    pair.assert_recovered("meter");
    let kept = if mode == Mode::Root { ["meter_1", "meter_orphans"] } else { ["meter_1_old", "meter_1_orphans"] };
    assert_eq!(kept.map(|table| pair.subscriber.count(table)), [10, 10]);
}

#[test]
fn a_new_leaf_is_truncated_and_given_the_same_keys_before_it_is_seen() {
    let pair = meter_with_leaves(Variant::catalog(Mode::Root), "detach");
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK TABLE ONLY meter IN SHARE UPDATE EXCLUSIVE MODE");
    for sql in [create_leaf_with_rows(3), "TRUNCATE meter_3".into(), insert_rows(3)] {
        pair.publisher.run(&sql);
    }
    pair.wait_for_next_check();
    holder.run("COMMIT");
    pair.assert_recovered("meter");
}

#[test]
fn a_leaf_is_truncated_given_the_same_keys_and_removed_before_a_look() {
    let pair = meter_with_leaves(Variant::catalog(Mode::Root), "detach");
    pair.publisher.run(&create_middle_with_rows());
    pair.assert_recovered("meter");
    for (leaf, name, removal) in [(1, "meter_1", "DROP TABLE"), (3, "middle", "ALTER TABLE meter DETACH PARTITION")] {
        pair.publisher.run(&format!("TRUNCATE {name}; {} {removal} {name}", insert_rows(leaf)));
        pair.assert_recovered("meter");
        assert_eq!(pair.subscriber.count(name), 10);
    }
    assert_eq!(["meter_orphans", "meter_orphans1"].map(|table| pair.subscriber.count(table)), [10, 10]);
}

each_mode!(unstick_frees_a_subscription_that_is_not_followed);
fn unstick_frees_a_subscription_that_is_not_followed(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.install();
    pair.steps("partrep.sync('sub')");
    assert!(pair.steps("partrep.unstick('sub')").is_empty());
    come_and_go(&pair);
    pair.wait_for_stall();

    let planned = pair.steps("partrep.unstick('sub', dry_run => true)");
    assert!(planned.iter().any(|step| step.action == "unstick" && step.state == "planned"), "{planned:?}");
    assert_eq!(pair.subscriber.count("pg_tables WHERE schemaname = 'public'"), 2);

    pair.steps("partrep.unstick('sub')");
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_0"), 10);
    // The next call puts the stand-in away.
    pair.steps("partrep.sync('sub')");
    pair.assert_trees_equal("meter");
    assert_rows_were_kept(&pair, stand_in(mode));
}

each_variant!(rows_from_before_a_tree_was_published_are_filled);
fn rows_from_before_a_tree_was_published_are_filled(variant: Variant) {
    let pair = Pair::following(variant, &format!("{METER} CREATE TABLE other (id int)"), "TABLE other");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run("ALTER PUBLICATION pub ADD TABLE meter");
    pair.assert_recovered("meter");
}
