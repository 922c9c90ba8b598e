//! `sync()`: one pass, with no worker.

use partrep_tests::{Mode, Pair, Step, Variant, each_mode, wait_for};

use crate::fixtures::{create_leaf, create_leaf_with_rows, registered_tables, subscribed_to_meter};

fn stuck_on_meter_1(mode: Mode) -> Pair {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.install();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_stall();
    pair
}

#[track_caller]
fn creation_of<'a>(steps: &'a [Step], relation: &str) -> &'a Step {
    let step = steps.iter().find(|step| step.action == "create" && step.relation == relation);
    step.unwrap_or_else(|| panic!("nothing creates {relation}: {steps:#?}"))
}

each_mode!(frees_a_stuck_subscription_and_starts_nothing);
fn frees_a_stuck_subscription_and_starts_nothing(mode: Mode) {
    let pair = stuck_on_meter_1(mode);
    let steps = pair.steps("partrep.sync('sub')");
    let creation = creation_of(&steps, "public.meter_1");
    assert_eq!(creation.state, "done");
    assert!(creation.statement.contains("CREATE TABLE"), "{creation:#?}");
    pair.subscriber.wait_until("count(*) = 10 FROM meter_1");

    // A step may have had to wait for apply, and a later call does it.
    wait_for("a pass with nothing to do", || {
        let steps = pair.steps("partrep.sync('sub')");
        if steps.is_empty() { Ok(()) } else { Err(format!("{steps:#?}")) }
    });
    pair.assert_trees_equal("meter");
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
    assert_eq!(pair.subscriber.count("pg_stat_activity WHERE backend_type = 'pg_partrep worker'"), 0);
}

each_mode!(a_dry_run_shows_the_steps_and_changes_nothing);
fn a_dry_run_shows_the_steps_and_changes_nothing(mode: Mode) {
    let pair = stuck_on_meter_1(mode);
    let registered = registered_tables(&pair);
    for call in ["partrep.sync('sub', dry_run => true)", "partrep.follow('sub', dry_run => true)"] {
        let steps = pair.steps(call);
        let creation = creation_of(&steps, "public.meter_1");
        assert_eq!(creation.state, "planned");
        assert!(creation.statement.contains("meter_1"), "{creation:#?}");
        assert!(steps.iter().all(|step| step.state != "done"), "{steps:#?}");
    }
    assert!(!pair.subscriber.has_table("meter_1"));
    assert_eq!(registered_tables(&pair), registered);
    assert_eq!(pair.subscriber.count("partrep.history"), 0);
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
}

each_mode!(has_nothing_to_do_when_the_trees_match);
fn has_nothing_to_do_when_the_trees_match(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.install();
    let steps = pair.steps("partrep.sync('sub')");
    assert!(steps.is_empty(), "{steps:#?}");
}

each_mode!(is_undone_with_its_transaction);
fn is_undone_with_its_transaction(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.install();
    pair.publisher.run(&create_leaf(1));
    let registered = registered_tables(&pair);

    pair.subscriber.run("BEGIN");
    pair.steps("partrep.sync('sub')");
    assert!(pair.subscriber.has_table("meter_1"));
    pair.subscriber.run("ROLLBACK");
    assert!(!pair.subscriber.has_table("meter_1"));
    assert_eq!(registered_tables(&pair), registered);
    assert_eq!(pair.subscriber.count("partrep.history"), 0);
}

#[test]
fn leaves_the_callers_settings_as_they_were() {
    let pair = stuck_on_meter_1(Mode::Root);
    let settings = "SELECT current_user, name, setting FROM pg_settings WHERE name NOT LIKE 'partrep.%' ORDER BY name";
    pair.subscriber.run("BEGIN; SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German; SET search_path = public");
    let before = pair.subscriber.rows(settings);
    creation_of(&pair.steps("partrep.sync('sub')"), "public.meter_1");
    assert_eq!(pair.subscriber.rows(settings), before);
}

each_mode!(a_new_leaf_that_was_dropped_here_gets_its_rows_again);
fn a_new_leaf_that_was_dropped_here_gets_its_rows_again(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.install();
    pair.subscriber.run(&create_leaf(1));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_caught_up();
    pair.subscriber.run("DROP TABLE meter_1");

    let steps = pair.steps("partrep.sync('sub')");
    creation_of(&steps, "public.meter_1");
    steps.iter().filter(|step| step.action == "fill").for_each(|fill| pair.subscriber.run(&fill.statement));
    pair.assert_trees_equal("meter");
}
