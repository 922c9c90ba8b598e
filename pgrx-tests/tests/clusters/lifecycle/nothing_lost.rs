//! Subscribers that hold more than the publisher, and removals that have to wait.

use partrep_tests::{Mode, Pair, Source, Variant, each_mode, each_source, each_variant};

use super::{follow_with, meter_with_leaves, wait_settled};
use crate::fixtures::{
    METER, create_leaf, create_leaf_with_rows, insert_rows, subscribed_to_meter, wait_for_complaint,
};

const REMOVALS: &str = "DROP TABLE meter_1; ALTER TABLE meter DETACH PARTITION meter_2";

each_variant!(an_archive_keeps_what_the_publisher_removes);
fn an_archive_keeps_what_the_publisher_removes(variant: Variant) {
    partrep_tests::allow_differences();
    let pair = meter_with_leaves(variant, "keep");
    if variant.mode == Mode::Root {
        pair.publisher.run("TRUNCATE meter_1");
    }
    pair.publisher.run(&format!("{REMOVALS}; {}", create_leaf_with_rows(3)));
    wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 30);
}

each_source!(a_new_bound_across_a_kept_leaf_is_reported);
fn a_new_bound_across_a_kept_leaf_is_reported(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "keep");
    pair.publisher.run("DROP TABLE meter_2; CREATE TABLE wide PARTITION OF meter FOR VALUES FROM (250) TO (400)");
    pair.publisher.run("INSERT INTO meter VALUES (260, 'in the kept leaf'); INSERT INTO meter VALUES (360, 'nowhere')");
    pair.subscriber.run(&wait_for_complaint(&pair, "wide").fix);
    pair.assert_recovered("meter");
    assert!(pair.subscriber.count("meter_2") >= 10);
}

each_variant!(leaves_from_before_following_stay);
fn leaves_from_before_following_stay(variant: Variant) {
    partrep_tests::allow_differences();
    let pair = subscribed_to_meter(variant);
    pair.subscriber.run(&create_leaf_with_rows(9));
    follow_with(&pair, "mirror");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run("DROP TABLE meter_0");
    pair.subscriber.wait_until("to_regclass('meter_0') IS NULL");
    wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(an_insert_only_publication_removes_nothing);
fn an_insert_only_publication_removes_nothing(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run("ALTER PUBLICATION pub SET (publish = 'insert')");
    pair.publisher.run(&format!("TRUNCATE meter_1; {REMOVALS}"));
    wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_source!(a_tree_that_is_dropped_or_unpublished_stays_whole);
fn a_tree_that_is_dropped_or_unpublished_stays_whole(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Leaf, source }, "mirror");
    pair.publisher.run("ALTER PUBLICATION pub DROP TABLE meter; DROP TABLE meter_1");
    wait_settled(&pair);
    // From the catalogs, a drop that is first acted on in a published tree is an ordinary one, which `mirror` follows.
    pair.subscriber.wait_until("EXISTS (SELECT FROM partrep.history WHERE action = 'keep')");
    pair.publisher.run("ALTER PUBLICATION pub ADD TABLE meter");
    wait_settled(&pair);
    pair.publisher.run("DROP TABLE meter");
    wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(a_drop_waits_for_a_view);
fn a_drop_waits_for_a_view(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.subscriber.run("CREATE VIEW first AS SELECT * FROM meter_1");
    assert_waits_without_stopping_apply(&pair, "depend", || pair.subscriber.run("DROP VIEW first"));
}

each_source!(a_detach_waits_for_a_foreign_key);
fn a_detach_waits_for_a_foreign_key(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "mirror");
    pair.subscriber
        .run("CREATE TABLE bill (meter int REFERENCES meter ON DELETE CASCADE); INSERT INTO bill VALUES (100)");
    assert_waits_without_stopping_apply(&pair, "foreign key", || {
        assert_eq!(pair.subscriber.count("bill"), 1);
        pair.subscriber.run("DELETE FROM bill");
    });
}

each_source!(a_detach_waits_for_a_long_query);
fn a_detach_waits_for_a_long_query(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Leaf, source }, "mirror");
    let reader = pair.subscriber.new_session();
    reader.run("BEGIN; SELECT FROM meter");
    assert_waits_without_stopping_apply(&pair, "lock", || reader.run("COMMIT"));
}

fn assert_waits_without_stopping_apply(pair: &Pair, cause: &str, clear: impl FnOnce()) {
    pair.publisher.run("DROP TABLE meter_1");
    let status = pair.wait_for_state("blocked");
    assert!(status.last_error.contains("meter_1") && status.last_error.contains(cause), "{status:?}");
    pair.publisher.run(&insert_rows(0));
    pair.subscriber.wait_until("count(*) = 10 FROM meter_0");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    clear();
    pair.subscriber.wait_until("to_regclass('meter_1') IS NULL");
    pair.assert_in_step("meter");
}

#[test]
fn a_truncate_gets_past_a_long_query() {
    let pair = meter_with_leaves(Variant::stream(Mode::Root), "detach");
    let reader = pair.subscriber.new_session();
    reader.run("BEGIN; SELECT FROM meter");
    pair.publisher.run(&format!("TRUNCATE meter_1; {}", insert_rows(1)));
    pair.assert_in_step("meter");
}

each_mode!(events_during_a_first_copy_wipe_nothing);
fn events_during_a_first_copy_wipe_nothing(mode: Mode) {
    let pair = Pair::following(Variant::stream(mode), &format!("{METER} CREATE TABLE other (id int)"), "TABLE other");
    pair.subscriber.run("ALTER SYSTEM SET max_sync_workers_per_subscription = 0");
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.on_both(&(create_leaf(1) + &create_leaf(2)));
    // Until the refresh, the worker must not take the tree up by itself.
    pair.subscriber.run("INSERT INTO meter VALUES (99, 'only here')");
    pair.publisher.run(&format!("{} {} ALTER PUBLICATION pub ADD TABLE meter", insert_rows(1), insert_rows(2)));
    pair.subscriber.run("ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
    pair.subscriber.run("DELETE FROM meter");
    pair.subscriber.wait_until("count(*) = 5 FROM partrep.stored_state WHERE kind = 'record'");
    pair.subscriber
        .wait_until("state = 'filling' AND pending = (SELECT count(*) FROM partrep.doubts) FROM partrep.status");

    pair.publisher
        .run(&format!("TRUNCATE meter_1; INSERT INTO meter VALUES (150, 'after'); {}", create_leaf_with_rows(3)));
    pair.publisher.run(&format!("ALTER TABLE meter DETACH PARTITION meter_2; {}", insert_rows(0)));
    pair.subscriber.wait_until("to_regclass('meter_3') IS NOT NULL");
    pair.subscriber.run("ALTER SYSTEM RESET max_sync_workers_per_subscription");
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.assert_in_step("meter");
}
