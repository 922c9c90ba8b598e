//! Bounds, keys, and subscribers that are partitioned their own way.

use partrep_tests::{Mode, Pair, Variant, each_mode, quote_literal};

use super::{alarms, diff, expect, findings, mend, of_kind, run_fixes, stall, unlike};
use crate::fixtures::{METER, create_leaf, insert_rows};

/// A table with a leaf `{name}_{number}` for each bound.
fn tree(name: &str, columns: &str, key: &str, bounds: &[&str]) -> String {
    let leaf = |(at, bound)| format!("CREATE TABLE {name}_{at} PARTITION OF {name} FOR VALUES {bound};");
    format!("CREATE TABLE {name} ({columns}) PARTITION BY {key};")
        + &bounds.iter().enumerate().map(leaf).collect::<String>()
}

fn meter_by(key: &str, bounds: &[&str]) -> String {
    tree("meter", "id int PRIMARY KEY, reading text", key, bounds)
}

#[test]
fn bounds_are_compared_as_values() {
    let schema = |time: &str, list: &str, number: &str| {
        tree("a", "k timestamptz PRIMARY KEY", "RANGE (k)", &[&format!("FROM ('{time}') TO (MAXVALUE)")])
            + &tree("b", "k text PRIMARY KEY", "LIST (k)", &[&format!("IN ({list})")])
            + &tree("c", "k numeric PRIMARY KEY", "LIST (k)", &[&format!("IN ({number})")])
    };
    let local = schema("2024-01-01 09:00+09", "'y', 'x'", "1.50");
    let pair = unlike(Mode::Leaf, &schema("2024-01-01 00:00Z", "'x', 'y'", "1.5"), &local, "ALL TABLES");
    pair.subscriber.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German; BEGIN READ ONLY");
    assert_eq!(diff(&pair), []);
}

each_mode!(a_narrower_bound_stops_apply);
fn a_narrower_bound_stops_apply(mode: Mode) {
    let pair = unlike(mode, METER, &meter_by("RANGE (id)", &["FROM (0) TO (50)"]), "TABLE meter");
    pair.publisher.run(&insert_rows(0));
    let message = if mode == Mode::Root { "no partition of relation" } else { "violates partition constraint" };
    stall(&pair, "INSERT INTO meter VALUES (70)", message);
    mend(&pair, &["error bound_mismatch meter_0"]);
    pair.assert_trees_equal("meter");
}

#[test]
fn a_shifted_border_moves_rows_and_fires_no_trigger() {
    let local = meter_by("RANGE (id)", &["FROM (0) TO (5)", "FROM (5) TO (150)"]);
    let pair = unlike(Mode::Root, &(METER.to_owned() + &create_leaf(1)), &local, "TABLE meter");
    pair.publisher.run(&insert_rows(0));
    pair.wait_caught_up();
    pair.subscriber
        .run("CREATE TABLE remark (id int REFERENCES meter_1 ON DELETE CASCADE); INSERT INTO remark VALUES (7)");
    mend(&pair, &["error bound_mismatch meter_0", "error bound_mismatch meter_1"]);
    pair.assert_trees_equal("meter");
    assert_eq!(pair.subscriber.count("remark"), 1);
}

#[test]
fn a_leaf_with_an_unrelated_bound_is_set_aside() {
    let pair =
        unlike(Mode::Leaf, &meter_by("LIST (id)", &["IN (1)"]), &meter_by("LIST (id)", &["IN (2)"]), "TABLE meter");
    stall(&pair, "INSERT INTO meter VALUES (1)", "violates partition constraint");
    mend(
        &pair,
        &["error bound_mismatch meter_0", "error missing_leaf meter_0", "warning stale_registration meter_0_old"],
    );
    pair.assert_rows_equal("meter");
}

#[test]
fn another_key_stops_apply_by_leaf() {
    let local = meter_by("HASH (id)", &["WITH (modulus 2, remainder 0)", "WITH (modulus 2, remainder 1)"]);
    let pair = unlike(Mode::Leaf, METER, &local, "TABLE meter");
    stall(&pair, &insert_rows(0), "violates partition constraint");
    assert!(expect(&pair, &["error key_mismatch meter"])[0].consequence.contains("detached here"));
    pair.subscriber.run("ALTER TABLE meter DETACH PARTITION meter_0");
    expect(&pair, &[]);
    pair.assert_rows_equal("meter_0");
}

#[test]
fn a_layout_of_ones_own_is_healthy_unless_it_has_a_gap() {
    let columns = "id int, zone int, PRIMARY KEY (id, zone)";
    let hash = |remainder| format!("WITH (modulus 2, remainder {remainder})");
    let layouts = [
        ("hashed", "HASH (zone)", vec![hash(0), hash(1)], true),
        ("half", "HASH (zone)", vec![hash(0)], false),
        ("coarse", "RANGE (id)", vec!["FROM (0) TO (30)".into(), "FROM (30) TO (900)".into()], true),
        ("listed", "LIST (zone)", vec!["IN (0, 1, 2)".into()], true),
        ("holed", "RANGE (zone)", vec!["FROM (0) TO (1)".into(), "FROM (2) TO (3)".into()], false),
    ];
    let pair = Pair::new(Variant::catalog(Mode::Root));
    let published = |name| tree(name, columns, "RANGE (id)", &["FROM (0) TO (50)", "FROM (50) TO (100)"]);
    for (name, key, bounds, _) in &layouts {
        pair.publisher.run(&published(name));
        pair.subscriber.run(&tree(name, columns, key, &bounds.iter().map(String::as_str).collect::<Vec<_>>()));
    }
    pair.publisher.run(&published("flat"));
    pair.subscriber.run(&format!("CREATE TABLE flat ({columns}, note text); CREATE INDEX ON flat (zone)"));
    pair.subscribe("ALL TABLES");
    pair.install();
    for (name, ..) in layouts.iter().filter(|it| it.3).chain(layouts.iter().filter(|it| !it.3)) {
        pair.publisher.run(&format!("INSERT INTO {name} SELECT n, n % 3 FROM generate_series(0, 99) n"));
    }
    pair.subscriber.wait_for_log("no partition of relation");
    mend(&pair, &["error different_layout half", "error different_layout holed", "warning different_layout listed"]);
    layouts.iter().for_each(|(name, ..)| pair.assert_rows_equal(name));
}

#[test]
fn field_case_10_different_layouts_on_purpose() {
    let columns = "at date PRIMARY KEY";
    let years = ["FROM ('2023-01-01') TO ('2024-01-01')", "FROM ('2024-01-01') TO ('2025-01-01')"];
    let own = "CREATE TABLE login (at date PRIMARY KEY) PARTITION BY RANGE (at);
        CREATE TABLE login_early PARTITION OF login FOR VALUES FROM (MINVALUE) TO ('2023-07-01');
        CREATE TABLE login_late PARTITION OF login FOR VALUES FROM ('2023-07-01') TO ('2024-07-01')";
    let pair = unlike(Mode::Root, &tree("login", columns, "RANGE (at)", &years), own, "TABLE login");
    stall(&pair, "INSERT INTO login VALUES ('2023-02-01'), ('2024-12-01')", "no partition of relation");
    run_fixes(&pair, &expect(&pair, &["error different_layout login"]));
    assert!(of_kind(&expect(&pair, &[]), "different_layout").consequence.contains("workable"));
    pair.assert_rows_equal("login");
    pair.subscriber.run("SELECT partrep.sync('sub')");
    assert!(!pair.subscriber.has_table("login_0"));

    pair.publisher.run("CREATE PUBLICATION by_leaf FOR TABLE login");
    let found = findings(&pair.subscriber, &format!("diff({}, 'by_leaf')", quote_literal(&pair.publisher.conninfo())));
    assert_eq!(alarms(&found), ["error missing_leaf login_0", "error missing_leaf login_1"]);
}

#[test]
fn several_subscriptions_share_a_tree() {
    let pair = Pair::new(Variant::catalog(Mode::Leaf));
    pair.on_both(&(METER.to_owned() + &create_leaf(1)));
    pair.subscribe("TABLE meter_0");
    pair.install();
    pair.publisher.run("CREATE PUBLICATION other FOR TABLE meter_1");
    pair.subscriber.run(&format!(
        "CREATE SUBSCRIPTION other CONNECTION {} PUBLICATION other",
        quote_literal(&pair.publisher.conninfo())
    ));
    assert_eq!((diff(&pair), findings(&pair.subscriber, "diff('other')")), (vec![], vec![]));
}

#[test]
fn two_servers_hash_an_enum_differently() {
    let kinds = (0..20).map(|kind| format!("'k{kind}'")).collect::<Vec<_>>().join(", ");
    let halves = ["WITH (modulus 2, remainder 0)", "WITH (modulus 2, remainder 1)"];
    let schema = format!("CREATE TYPE kind AS ENUM ({kinds}); {}", tree("sale", "kind kind", "HASH (kind)", &halves));
    // The hash is of the label's OID.
    let pair = unlike(Mode::Leaf, &schema, &format!("CREATE TABLE earlier (); {schema}"), "TABLE sale");
    let found = diff(&pair);
    assert!(of_kind(&found, "key_mismatch").consequence.contains("enum"), "{found:#?}");
    stall(&pair, "INSERT INTO sale SELECT unnest(enum_range(NULL::kind))", "violates partition constraint");
}
