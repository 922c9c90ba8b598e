//! `CALL subscribe`.

mod copying;
mod field_cases;
mod grants;
mod interrupted;
mod refusals;

use partrep_tests::{Mode, Pair, Variant, quote_literal};

const ROOT: &str = "
    CREATE TABLE meter (id int PRIMARY KEY, reading text, total int) PARTITION BY RANGE (id);
    CREATE INDEX ON meter (total);";

/// `meter_N` holds ids from `N * 10000`. Three are large enough to have their indexes built afterwards.
const LEAVES: &str = "
    CREATE TABLE meter_0 PARTITION OF meter FOR VALUES FROM (0) TO (10000);
    CREATE TABLE meter_1 PARTITION OF meter FOR VALUES FROM (10000) TO (20000);
    CREATE TABLE meter_2 PARTITION OF meter FOR VALUES FROM (20000) TO (30000);
    CREATE TABLE meter_3 PARTITION OF meter FOR VALUES FROM (30000) TO (40000);
    CREATE TABLE meter_4 PARTITION OF meter FOR VALUES FROM (40000) TO (50000);";

const ROWS: &str = "
    INSERT INTO meter SELECT leaf * 10000 + n, 'reading é' || n, n
    FROM (VALUES (0, 6000), (1, 5000), (2, 4000), (3, 10)) v(leaf, size), generate_series(1, size) n;";

/// The publication `pub`, and the extension where the variant needs it.
fn prepared(variant: Variant, on_publisher: &str, on_subscriber: &str, target: &str) -> Pair {
    prepare(Pair::new(variant), on_publisher, on_subscriber, target)
}

fn prepare(pair: Pair, on_publisher: &str, on_subscriber: &str, target: &str) -> Pair {
    pair.publisher.run(on_publisher);
    pair.subscriber.run(on_subscriber);
    let via_root = pair.variant.mode == Mode::Root;
    pair.publisher.run(&format!("CREATE PUBLICATION pub FOR {target} WITH (publish_via_partition_root = {via_root})"));
    pair.install();
    pair
}

fn meter(variant: Variant, on_subscriber: &str) -> Pair {
    prepared(variant, &[ROOT, LEAVES, ROWS].concat(), on_subscriber, "TABLE meter")
}

fn call(pair: &Pair) -> String {
    format!("CALL partrep.subscribe('sub', {}, 'pub', jobs => 2)", quote_literal(&pair.publisher.conninfo()))
}

#[track_caller]
fn assert_slots(pair: &Pair, names: &[&str]) {
    pair.publisher.wait_for_rows("SELECT slot_name FROM pg_replication_slots ORDER BY 1", names);
}

/// Without waiting: the call returns when the copy is done.
#[track_caller]
fn assert_copied(pair: &Pair, table: &str) {
    pair.oracle().same_rows(table).unwrap();
    assert_eq!(pair.subscriber.count("pg_index WHERE NOT (indisvalid AND indisready)"), 0);
    assert_eq!(pair.subscriber.count("partrep.subscribe_progress"), 0);
    assert_slots(pair, &["sub"]);
}
