//! Each type's value, against what its own output function prints.

use fastrand::Rng;
use serde_json::Value;

use super::values::{DEFINITIONS, TIME_ZONES, TYPES, expression, random_settings};
use super::{changes, decoder, from_environment};

/// `format` calls the output function, where a cast might not.
fn printed(column: &str, type_name: &str) -> String {
    let text = match type_name {
        "bool" => format!("{column}::text"),
        "bytea" => format!("encode({column}, 'hex')"),
        _ => format!("format('%s', {column})"),
    };
    format!("CASE WHEN num_nulls({column}) = 0 THEN {text} END")
}

#[track_caller]
fn assert_as_printed(cluster: &partrep_tests::Cluster, types: &[&str], settings: &str) {
    cluster.run(settings);
    let columns: Vec<_> = types.iter().enumerate().map(|(at, name)| printed(&format!("c{at}"), name)).collect();
    let expected = cluster.query(&format!("SELECT {} FROM t ORDER BY id", columns.join(", ")));
    let decoded = changes(cluster, &["numeric-data-types-as-string=on"]);
    assert_eq!(decoded.len(), expected.len());
    for (line, row) in decoded.iter().zip(expected) {
        for (entry, expected) in line["columns"].as_array().unwrap()[1..].iter().zip(row) {
            let sent = match &entry["value"] {
                Value::Bool(value) => Some(value.to_string()),
                value => value.as_str().map(String::from),
            };
            assert_eq!(sent, expected, "{} after {settings}", entry["type"]);
        }
    }
}

#[test]
fn every_type_reads_as_its_output_function_prints_it() {
    let columns: String = TYPES.iter().enumerate().map(|(at, (name, ..))| format!(", c{at} {name}")).collect();
    let cluster = decoder(&format!("{DEFINITIONS} CREATE TABLE t (id int{columns})"));
    let values: Vec<_> = TYPES.iter().map(expression).collect();
    let rows = 50 * from_environment("PARTREP_SEEDS", 6);
    cluster.run(&format!(
        "SELECT setseed(0.5); INSERT INTO t SELECT n, {} FROM generate_series(1, {rows}) n",
        values.join(", ")
    ));

    let (types, mut rng) = (TYPES.iter().map(|(name, ..)| *name).collect::<Vec<_>>(), Rng::with_seed(1));
    assert_as_printed(&cluster, &types, "RESET ALL");
    for _ in 0..4 {
        assert_as_printed(&cluster, &types, &random_settings(&mut rng));
    }
}

#[test]
fn timestamps_follow_every_change_of_clocks() {
    let cluster = decoder(&format!("{DEFINITIONS} CREATE TABLE t (id serial, c0 timestamptz)"));
    cluster.run(
        "SELECT setseed(0.5);
         INSERT INTO t (c0) SELECT any_time() FROM generate_series(1, 1500);
         INSERT INTO t (c0) SELECT timestamptz '2026-03-29 01:00+00' + n * interval '1 us' FROM generate_series(-2, 2) n;
         INSERT INTO t (c0) SELECT timestamptz '2026-11-01 06:00+00' - n * interval '1 us' FROM generate_series(-2, 2) n;
         INSERT INTO t (c0) SELECT generate_series(timestamptz '1870-01-01', '2050-01-01', '53 days 7 hours')",
    );
    for zone in TIME_ZONES {
        assert_as_printed(&cluster, &["timestamptz"], &format!("SET TimeZone = '{zone}'"));
    }
}

#[test]
fn values_too_deep_or_too_long_for_a_shortcut_are_the_same() {
    let cluster = decoder("CREATE TABLE t (id int, c0 jsonb, c1 text)");
    cluster.run(
        r#"INSERT INTO t VALUES (1, (repeat('[', 500) || repeat(']', 500))::jsonb, repeat(E'a\n', 3000000)),
               (2, ('[' || repeat('1e100000, ', 50) || '"end"]')::jsonb, NULL)"#,
    );
    assert_as_printed(&cluster, &["jsonb", "text"], "RESET ALL");
}
