//! Trees with a DEFAULT leaf, which hides a missing leaf instead of stalling.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows, insert_rows};

fn subscribed_with_default(variant: Variant) -> Pair {
    let schema = format!("{METER} CREATE TABLE meter_rest PARTITION OF meter DEFAULT");
    Pair::subscribed(variant, &schema, "TABLE meter")
}

/// In root mode, stock replication routes the rows of `meter_1` into the subscriber's DEFAULT.
fn with_strays_in_default(source: Source) -> Pair {
    let pair = subscribed_with_default(Variant { mode: Mode::Root, source });
    pair.publisher.run(&(create_leaf_with_rows(1) + &insert_rows(9)));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_rest"), 20);
    pair
}

each_source!(rows_that_fell_into_it_move_to_their_leaf);
fn rows_that_fell_into_it_move_to_their_leaf(source: Source) {
    let pair = with_strays_in_default(source);
    pair.follow();
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    assert_eq!(pair.subscriber.count("meter_rest"), 10);
}

#[test]
fn moving_rows_keeps_local_values_and_fires_no_trigger() {
    let pair = with_strays_in_default(Source::Catalog);
    pair.subscriber.run(
        "ALTER TABLE meter ADD note text;
         UPDATE meter SET note = 'local' WHERE id = 101;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
         CREATE TRIGGER refuse AFTER INSERT OR DELETE ON meter FOR EACH ROW EXECUTE FUNCTION refuse()",
    );
    pair.follow();
    pair.subscriber.wait_for_rows("SELECT id, note FROM meter_1 WHERE note IS NOT NULL", &["101|local"]);
    assert_eq!(pair.subscriber.count("meter"), 20);
}

#[test]
fn moving_rows_does_not_cascade_to_rows_that_reference_them() {
    let pair = with_strays_in_default(Source::Catalog);
    pair.subscriber.run(
        "CREATE TABLE bill (meter_id int REFERENCES meter ON DELETE CASCADE);
         INSERT INTO bill VALUES (101)",
    );
    pair.follow();
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows("TABLE bill"), ["101"]);
}

each_variant!(a_new_leaf_beside_it, and_polling);
fn a_new_leaf_beside_it(variant: Variant) {
    let pair = subscribed_with_default(variant);
    pair.follow();
    pair.publisher.run(&insert_rows(9));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run("UPDATE meter SET reading = 'changed' WHERE id IN (101, 901)");
    pair.assert_in_step("meter");
}

each_variant!(queued_rows_for_it_that_a_later_leaf_would_claim);
fn queued_rows_for_it_that_a_later_leaf_would_claim(variant: Variant) {
    let pair = subscribed_with_default(variant);
    pair.follow();
    pair.disable();
    pair.publisher.run(&insert_rows(1));
    pair.publisher.run("DELETE FROM meter_rest");
    pair.publisher.run(&create_leaf(1));
    pair.publisher.run("INSERT INTO meter VALUES (101, 'second life')");
    pair.enable();
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows("TABLE meter"), ["101|second life"]);
}
