//! What PostgreSQL does without the extension: the faults that every other test shows cured.

use partrep_tests::{Mode, Variant, each_mode};

use crate::fixtures::{create_leaf, create_leaf_with_rows, insert_rows, subscribed_to_meter};

each_mode!(existing_leaves_replicate);
fn existing_leaves_replicate(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.publisher.run(&insert_rows(0));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter"), 10);
    pair.assert_trees_equal("meter");
    assert_eq!(pair.apply_errors(), 0);
}

each_mode!(a_new_leaf_holds_up_every_later_row);
fn a_new_leaf_holds_up_every_later_row(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run(&insert_rows(0));
    pair.wait_for_stall();
    pair.subscriber.wait_for_log(match mode {
        Mode::Root => r#"no partition of relation "meter" found for row"#,
        Mode::Leaf => r#"target relation "public.meter_1" does not exist"#,
    });
    assert_eq!(pair.subscriber.count("meter"), 0);
}

#[test]
fn a_leaf_made_on_both_sides_is_skipped_silently() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Leaf));
    pair.on_both(&create_leaf(1));
    pair.publisher.run(&(insert_rows(0) + &insert_rows(1)));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_0"), 10);
    assert_eq!(pair.subscriber.count("meter_1"), 0);
    assert_eq!(pair.apply_errors(), 0);
}
