//! DETACH and DROP under each `on_remove`.

use partrep_tests::{Mode, Pair, Variant, each_variant};

use super::{assert_converges, create_middle_with_rows, follow_with, meter_with_leaves, wait_settled};
use crate::fixtures::{METER, bound, create_leaf, create_leaf_with_rows, insert_rows, registered_tables};

const RETENTION: &str = "ALTER TABLE meter DETACH PARTITION meter_1; DROP TABLE meter_2";

// Field case 4.
each_variant!(by_default_both_tables_stay_outside_the_tree, and_polling);
fn by_default_both_tables_stay_outside_the_tree(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(RETENTION);
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    assert_eq!([pair.subscriber.count("meter_1"), pair.subscriber.count("meter_2")], [10, 10]);
    wait_settled(&pair);
    assert!(!registered_tables(&pair).iter().any(|name| name == "meter_1" || name == "meter_2"));
    let detached = "SELECT relation FROM partrep.history WHERE action = 'detach' ORDER BY 1";
    assert_eq!(pair.subscriber.rows(detached), ["public.meter_1", "public.meter_2"]);
}

each_variant!(mirror_does_as_the_publisher_did);
fn mirror_does_as_the_publisher_did(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run(RETENTION);
    pair.assert_in_step("meter");
    pair.subscriber.wait_until("to_regclass('meter_2') IS NULL");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    pair.publisher.run("DROP TABLE meter_1");
    pair.subscriber.wait_until("to_regclass('meter_1') IS NULL");
}

each_variant!(rows_that_were_queued_arrive_before_their_leaf_leaves);
fn rows_that_were_queued_arrive_before_their_leaf_leaves(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.disable();
    pair.publisher.run("INSERT INTO meter VALUES (150, 'last'); DROP TABLE meter_1");
    pair.wait_for_next_check();
    pair.enable();
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 11);
}

each_variant!(concurrently_whether_finished_or_cancelled);
fn concurrently_whether_finished_or_cancelled(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1 CONCURRENTLY");
    pair.assert_in_step("meter");

    let reader = pair.publisher.new_session();
    reader.run("BEGIN; SELECT FROM meter");
    pair.publisher.run("SET statement_timeout = '200ms'");
    pair.publisher.expect_error("57014", "ALTER TABLE meter DETACH PARTITION meter_2 CONCURRENTLY");
    pair.publisher.run("RESET statement_timeout");
    reader.run("COMMIT");
    pair.subscriber.wait_until("NOT relispartition FROM pg_class WHERE oid = 'meter_2'::regclass");

    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_2 FINALIZE");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_2"), 10);
}

#[test]
fn concurrently_from_a_tree_so_wide_that_its_event_is_toasted() {
    let columns: String =
        (0..600_u64).map(|at| format!(", c{:x} int", at.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let pair = Pair::following(Variant::stream(Mode::Root), &METER.replace(", reading text", &columns), "TABLE meter");
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_0 CONCURRENTLY");
    pair.assert_in_step("meter");
}

each_variant!(a_level_dropped_with_its_schema);
fn a_level_dropped_with_its_schema(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run(&format!(
        "CREATE SCHEMA old;
         CREATE TABLE old.middle PARTITION OF meter {} PARTITION BY HASH (id);
         CREATE TABLE old.a PARTITION OF old.middle FOR VALUES WITH (modulus 2, remainder 0);
         CREATE TABLE b PARTITION OF old.middle FOR VALUES WITH (modulus 2, remainder 1); {}",
        bound(3),
        insert_rows(3)
    ));
    pair.assert_in_step("meter");
    pair.publisher.run("DROP SCHEMA old CASCADE");
    pair.assert_in_step("meter");
    pair.subscriber.wait_until("num_nonnulls(to_regclass('old.middle'), to_regclass('old.a'), to_regclass('b')) = 0");
}

each_variant!(made_again_with_the_same_name_and_keys, and_polling);
fn made_again_with_the_same_name_and_keys(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(&format!("DROP TABLE meter_1; {} INSERT INTO meter VALUES (100, 'new')", create_leaf(1)));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1_old"), 10);
}

each_variant!(made_again_with_other_keys);
fn made_again_with_other_keys(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run(&format!("DROP TABLE meter_1; {} INSERT INTO meter VALUES (150, 'new')", create_leaf(1)));
    pair.publisher.run(&format!(
        "DROP TABLE meter_2; CREATE TABLE second PARTITION OF meter {}; INSERT INTO meter VALUES (250, 'new')",
        bound(2)
    ));
    pair.assert_in_step("meter");
    pair.subscriber.wait_until("count(*) = 4 FROM pg_tables WHERE schemaname = 'public'");
}

each_variant!(a_leaf_that_changed_while_it_was_away_comes_back);
fn a_leaf_that_changed_while_it_was_away_comes_back(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(&format!(
        "ALTER TABLE meter DETACH PARTITION meter_1;
         DELETE FROM meter_1 WHERE id < 105; UPDATE meter_1 SET reading = 'changed';
         ALTER TABLE meter ATTACH PARTITION meter_1 {}",
        bound(1)
    ));
    pair.subscriber.wait_until("to_regclass('meter_1_old') IS NOT NULL");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1_old"), 10);
}

each_variant!(a_leaf_that_comes_back_under_another_name_frees_its_first);
fn a_leaf_that_comes_back_under_another_name_frees_its_first(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1");
    pair.assert_in_step("meter");
    pair.publisher
        .run(&format!("ALTER TABLE meter_1 RENAME TO first; ALTER TABLE meter ATTACH PARTITION first {}", bound(1)));
    pair.assert_in_step("meter");
    pair.publisher.run(&format!("CREATE TABLE meter_1 PARTITION OF meter {}; {}", bound(3), insert_rows(3)));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1_old"), 10);
}

each_variant!(a_detached_leaf_that_is_still_published_goes_on_receiving);
fn a_detached_leaf_that_is_still_published_goes_on_receiving(variant: Variant) {
    let pair = Pair::subscribed(variant, METER, "TABLES IN SCHEMA public");
    follow_with(&pair, "detach");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1; INSERT INTO meter_1 VALUES (5000, 'outside')");
    pair.assert_in_step("meter");
    pair.assert_rows_equal("meter_1");

    pair.publisher
        .run(&format!("DELETE FROM meter_1 WHERE id = 5000; ALTER TABLE meter ATTACH PARTITION meter_1 {}", bound(1)));
    pair.publisher.run("UPDATE meter SET reading = 'back'");
    assert_converges(&pair, "meter");
    assert!(!pair.subscriber.has_table("meter_1_old"));
    if variant.mode == Mode::Root {
        pair.subscriber.wait_until("NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'meter_1'::regclass)");
    }
}

each_variant!(a_leaf_or_a_level_is_truncated);
fn a_leaf_or_a_level_is_truncated(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(&create_middle_with_rows());
    pair.assert_in_step("meter");
    pair.publisher.run("TRUNCATE meter_1, middle; INSERT INTO meter VALUES (150, 'after')");
    assert_converges(&pair, "meter");
    // The same keys again stop apply, unless the truncation has come first.
    pair.publisher.run(&format!("TRUNCATE meter_2; {}", insert_rows(2)));
    pair.publisher.run("UPDATE meter SET reading = 'again'");
    assert_converges(&pair, "meter");
}

each_variant!(a_rewrite_is_no_truncation);
fn a_rewrite_is_no_truncation(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run("VACUUM FULL meter_1");
    wait_settled(&pair);
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
}
