//! Following bounds that travel in the replication stream.

use std::time::{Duration, Instant};

use partrep_tests::{Mode, Pair, Source, Variant, each_mode, wait_for};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter};

#[test]
fn begins_within_five_seconds_at_the_default_poll_interval() {
    let pair = Pair::configured(
        Variant::stream(Mode::Root),
        |publisher| publisher,
        |subscriber| subscriber.set("partrep.poll_interval", "500"),
    );
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.install();
    let start = Instant::now();
    pair.steps("partrep.follow('sub')");
    pair.wait_for_source(Source::Stream);
    assert!(start.elapsed() < Duration::from_secs(5), "took {:?}", start.elapsed());
}

each_mode!(a_leaf_and_its_rows_are_there_once_apply_has_passed_them);
fn a_leaf_and_its_rows_are_there_once_apply_has_passed_them(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    assert_eq!(
        pair.subscriber
            .rows("SELECT source FROM partrep.history WHERE action = 'create' AND relation = 'public.meter_1'"),
        ["stream"]
    );
    assert_eq!(pair.apply_errors(), 0);
}

each_mode!(takes_over_when_the_publisher_gains_the_extension);
fn takes_over_when_the_publisher_gains_the_extension(mode: Mode) {
    let pair = following_meter(Variant::catalog(mode));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    let errors_before = pair.apply_errors();

    pair.publisher.create_extension();
    pair.publisher.run("SELECT partrep.publish()");
    pair.wait_for_source(Source::Stream);
    pair.publisher.run(&create_leaf_with_rows(2));
    pair.assert_recovered("meter");
    assert_eq!(pair.apply_errors(), errors_before);
}

#[test]
fn a_transaction_that_is_older_than_publish_loses_nothing() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Leaf));
    let old_transaction = pair.publisher.new_session();
    old_transaction.run(&format!("BEGIN; {}", create_leaf_with_rows(1)));
    pair.follow();
    old_transaction.run(&(create_leaf_with_rows(2) + "COMMIT"));
    pair.assert_in_step("meter");
}

each_mode!(survives_a_crash_of_the_publisher);
fn survives_a_crash_of_the_publisher(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.disable();
    pair.publisher.run(&create_leaf(1));
    pair.publisher.crash();
    pair.publisher.start();
    pair.publisher.run(&(insert_rows(1) + &create_leaf_with_rows(2)));
    pair.enable();
    // After a crash even reads write whole pages, and an idle server can leave one half flushed for 15 seconds.
    wait_for("apply to catch up", || {
        pair.publisher.run("SELECT pg_current_xact_id()");
        (pair.subscriber.has_table("meter_2") && pair.status().state == "ok").then_some(()).ok_or_else(String::new)
    });
    pair.assert_in_step("meter");
}

each_mode!(the_catalogs_take_over_after_unpublish);
fn the_catalogs_take_over_after_unpublish(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run("SELECT partrep.unpublish()");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    pair.wait_for_source(Source::Catalog);
}
