//! Updates and deletes that do not find their rows.

use partrep_tests::{Mode, Pair, each_mode};

use super::{expect, mend, stall, unlike};
use crate::fixtures::{METER, insert_rows};

const KEYLESS: &str = "CREATE TABLE meter (id int NOT NULL, reading text) PARTITION BY RANGE (id);
    CREATE TABLE meter_0 PARTITION OF meter FOR VALUES FROM (0) TO (100);";

fn assert_changes_flow(pair: &Pair) {
    pair.publisher.run("UPDATE meter SET reading = 'new' WHERE id = 1; DELETE FROM meter WHERE id = 2");
    pair.assert_rows_equal("meter");
}

fn filled(mode: Mode, published: &str, local: &str) -> Pair {
    unlike(mode, &(published.to_owned() + &insert_rows(0)), local, "TABLE meter")
}

each_mode!(a_subscriber_without_the_key_stops);
fn a_subscriber_without_the_key_stops(mode: Mode) {
    let pair = filled(mode, METER, KEYLESS);
    stall(&pair, "DELETE FROM meter WHERE id = 0", "has neither REPLICA IDENTITY index nor PRIMARY KEY");
    mend(&pair, &[if mode == Mode::Root { "error replica_identity meter" } else { "error replica_identity meter_0" }]);
    assert_changes_flow(&pair);
}

#[test]
fn a_subscriber_with_a_wider_key_stops() {
    let pair = filled(Mode::Root, METER, "CREATE TABLE meter (id int, reading text, PRIMARY KEY (id, reading))");
    stall(&pair, "DELETE FROM meter WHERE id = 0", "publisher did not send replica identity column");
    mend(&pair, &["error replica_identity meter"]);
    assert_changes_flow(&pair);
}

/// A fix on the publisher cannot mend what is already logged, so it is tried before the fault bites.
fn prevented_and_real(published: &str, local: &str, message: &str) {
    let pair = filled(Mode::Root, published, local);
    mend(&pair, &["error replica_identity meter"]);
    assert_changes_flow(&pair);
    pair.publisher.run("ALTER TABLE meter REPLICA IDENTITY DEFAULT; ALTER TABLE meter_0 REPLICA IDENTITY DEFAULT");
    expect(&pair, &["error replica_identity meter"]);
    stall(&pair, "DELETE FROM meter WHERE id = 0", message);
}

#[test]
fn a_key_only_on_the_leaves() {
    let schema = KEYLESS.to_owned() + "ALTER TABLE meter_0 ADD PRIMARY KEY (id);";
    prevented_and_real(&schema, &schema, "publisher did not send replica identity column");
}

#[test]
fn a_local_partition_key_outside_the_identity() {
    let local = "CREATE TABLE meter (id int, reading text) PARTITION BY RANGE (reading);
        CREATE TABLE meter_all PARTITION OF meter (PRIMARY KEY (id)) FOR VALUES FROM (MINVALUE) TO (MAXVALUE)";
    prevented_and_real(METER, local, "no partition of relation");
}

#[test]
fn a_full_root_over_a_keyed_leaf_misses_rows_in_silence() {
    let pair = filled(Mode::Root, &(METER.to_owned() + "ALTER TABLE meter REPLICA IDENTITY FULL;"), KEYLESS);
    pair.publisher.run("DELETE FROM meter WHERE id = 0");
    pair.wait_caught_up();
    assert_eq!((pair.subscriber.count("meter"), pair.apply_errors()), (10, 0));
    pair.subscriber.run("DELETE FROM meter WHERE id = 0");
    mend(&pair, &["error replica_identity meter"]);
    assert_changes_flow(&pair);
}

#[test]
fn a_leaf_without_identity_refuses_updates() {
    let pair = filled(Mode::Root, KEYLESS, KEYLESS);
    pair.publisher.expect_error("55000", "DELETE FROM meter");
    mend(&pair, &["warning replica_identity meter_0"]);
    assert_changes_flow(&pair);
}
