//! Each mistake gets a clear error or a status with a fix. Nothing is lost, and the worker lives on.

use partrep_tests::{Cluster, Mode, Source, Variant, each_mode, each_source, each_variant};

use crate::fixtures::{create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter, wait_for_complaint};

const UNDEFINED_OBJECT: &str = "42704";
const INVALID_PARAMETER_VALUE: &str = "22023";
const UNABLE_TO_CONNECT: &str = "08001";
const INSUFFICIENT_PRIVILEGE: &str = "42501";

#[test]
fn an_unknown_subscription() {
    let subscriber = Cluster::new("subscriber");
    subscriber.create_extension();
    for function in ["follow", "unfollow", "sync"] {
        let error = subscriber.expect_error(UNDEFINED_OBJECT, &format!("SELECT partrep.{function}('nowhere')"));
        assert!(error.message.contains("\"nowhere\""), "{error:#?}");
    }
}

#[test]
fn a_subscription_of_another_database() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Root));
    pair.install();
    pair.subscriber.run("CREATE DATABASE other");
    let other = pair.subscriber.new_session_as("postgres", "other");
    other.run("CREATE EXTENSION pg_partrep");
    other.expect_error(UNDEFINED_OBJECT, "SELECT partrep.follow('sub')");
}

#[test]
fn a_bad_option() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Root));
    pair.install();
    for (option, a_valid_value) in [("on_remove", "mirror"), ("source", "catalog")] {
        let call = format!("SELECT partrep.follow('sub', {option} => 'sideways')");
        let error = pair.subscriber.expect_error(INVALID_PARAMETER_VALUE, &call);
        for expected in [option, "sideways", a_valid_value] {
            assert!(error.mentions(expected), "{expected} is missing from {error:#?}");
        }
    }
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
}

#[test]
fn a_caller_who_does_not_own_the_subscription() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.subscriber.run("CREATE ROLE visitor LOGIN");
    let visitor = pair.subscriber.new_session_as("visitor", "postgres");
    for function in ["follow", "unfollow", "sync"] {
        visitor.expect_error(INSUFFICIENT_PRIVILEGE, &format!("SELECT partrep.{function}('sub')"));
    }
    pair.assert_healthy();
}

each_variant!(a_name_taken_by_an_unrelated_table);
fn a_name_taken_by_an_unrelated_table(variant: Variant) {
    let pair = following_meter(variant);
    let worker = pair.worker_pid();
    pair.subscriber.run("CREATE TABLE meter_1 AS SELECT 'mine' AS note");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run(&insert_rows(0));

    let fix = wait_for_complaint(&pair, "meter_1").fix;
    assert_eq!(pair.subscriber.rows("TABLE meter_1"), ["mine"]);

    pair.subscriber.run(&fix);
    pair.assert_recovered("meter");
    assert_eq!(pair.subscriber.rows("TABLE meter_1_old"), ["mine"]);
    assert_eq!(pair.worker_pid(), worker);
}

each_variant!(a_name_taken_by_a_table_of_the_same_shape);
fn a_name_taken_by_a_table_of_the_same_shape(variant: Variant) {
    let pair = following_meter(variant);
    pair.subscriber.run("CREATE TABLE meter_1 (LIKE meter); INSERT INTO meter_1 VALUES (150, 'mine')");
    pair.publisher.run(&create_leaf_with_rows(1));

    let fix = wait_for_complaint(&pair, "meter_1").fix;
    assert_eq!(pair.subscriber.count("meter"), 0);

    pair.subscriber.run(&fix);
    pair.assert_recovered("meter");
    assert_eq!(pair.subscriber.rows("TABLE meter_1_old"), ["150|mine"]);
}

each_variant!(a_bound_that_overlaps_a_local_leaf);
fn a_bound_that_overlaps_a_local_leaf(variant: Variant) {
    let pair = following_meter(variant);
    pair.assert_healthy();
    let worker = pair.worker_pid();
    pair.subscriber.run(
        "CREATE TABLE mine PARTITION OF meter FOR VALUES FROM (150) TO (250);
         INSERT INTO mine VALUES (240, 'mine')",
    );
    pair.publisher.run(&create_leaf_with_rows(1));

    let fix = wait_for_complaint(&pair, "meter_1").fix;
    assert_eq!(pair.subscriber.rows("SELECT tableoid::regclass, * FROM meter"), ["mine|240|mine"]);

    pair.subscriber.run(&fix);
    pair.assert_recovered("meter");
    assert_eq!(pair.subscriber.rows("TABLE mine"), ["240|mine"]);
    assert_eq!(pair.worker_pid(), worker);
}

#[test]
fn an_unreachable_publisher_is_an_error_without_the_password() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Root));
    pair.install();
    pair.subscriber
        .run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} password=swordfish'", pair.publisher.conninfo()));
    pair.publisher.stop();
    for function in ["follow", "sync"] {
        let error = pair.subscriber.expect_error(UNABLE_TO_CONNECT, &format!("SELECT partrep.{function}('sub')"));
        assert!(!error.mentions("swordfish"), "{error:#?}");
    }
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
}

each_source!(a_publisher_that_goes_away_and_returns);
fn a_publisher_that_goes_away_and_returns(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Leaf, source });
    let worker = pair.worker_pid();
    pair.publisher.stop();
    let status = pair.wait_for_state("unreachable");
    assert!(!status.healthy && !status.last_error.is_empty(), "{status:?}");

    pair.publisher.start();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    assert_eq!(pair.worker_pid(), worker);
}

each_mode!(an_event_in_an_unknown_format);
fn an_event_in_an_unknown_format(mode: Mode) {
    an_unreadable_event_is_covered_for(mode, r#"convert_to('{"format": 999}', 'UTF8')"#);
}

#[test]
fn an_event_that_is_not_json() {
    an_unreadable_event_is_covered_for(Mode::Root, "decode('ff007b', 'hex')");
}

/// Stands in for a publisher with a newer release, whose event for a real leaf we cannot read.
fn an_unreadable_event_is_covered_for(mode: Mode, event: &str) {
    let pair = following_meter(Variant::stream(mode));
    let worker = pair.worker_pid();
    let event_triggers =
        pair.publisher.rows("SELECT quote_ident(evtname) FROM pg_event_trigger WHERE evtenabled = 'A'");
    let switch = |state: &str| -> String {
        event_triggers.iter().map(|name| format!("ALTER EVENT TRIGGER {name} {state};")).collect()
    };
    pair.publisher.run(&format!(
        "{} INSERT INTO partrep_publisher.receipts SELECT pg_logical_emit_message(true, 'pg_partrep', {event}::bytea); {} {}",
        switch("DISABLE"),
        create_leaf_with_rows(1),
        switch("ENABLE ALWAYS"),
    ));

    pair.assert_trees_equal("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    wait_for_complaint(&pair, "event");
    let log = pair.subscriber.log();
    assert!(log.lines().any(|line| line.contains("WARNING") && line.contains("event")), "no warning");
    assert_eq!(pair.worker_pid(), worker);
}
