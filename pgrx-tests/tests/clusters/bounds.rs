//! Bounds of any type arrive as the same values, however each server prints them.

use partrep_tests::{Pair, Variant, each_variant};

const USER_TYPES: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'it''s fine', 'glad');
    CREATE TYPE point2 AS (x int, label text);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);";

/// A type, and two of its values in ascending order.
const KEYS: &[(&str, &str, &str)] = &[
    ("smallint", "-32768", "32767"),
    ("bigint", "-9223372036854775808", "9223372036854775807"),
    ("numeric", "-1.500", "'NaN'"),
    ("numeric(6,2)", "0.1", "1234.567"),
    ("float8", "0.30000000000000004", "'Infinity'"),
    ("real", "-1e-30", "1.2345678"),
    ("boolean", "false", "true"),
    ("text", r"E'a\\b''c'", r"E'line\nbreak, (é) 日本'"),
    ("varchar(5)", "''", "' a '"),
    ("char(4)", "'a'", "'b c'"),
    ("bytea", "decode('00ff5c27', 'hex')", "decode('ff', 'hex')"),
    ("uuid", "'00000000-0000-0000-0000-000000000001'", "'ffffffff-0000-0000-0000-000000000000'"),
    ("date", "'0044-03-15 BC'", "'2030-02-01'"),
    ("timestamp", "'2030-01-02 03:04:05.678901'", "'infinity'"),
    ("timestamptz", "'2030-01-02 00:00+00'", "'2030-07-03 12:30+05:30'"),
    ("timetz", "'01:00+02'", "'23:00-03'"),
    ("interval", "'-1 day +2 hours'", "'1 year 2 months 3.5 seconds'"),
    ("money", "'-1.25'", "'1000000.50'"),
    ("inet", "'192.0.2.0/24'", "'2001:db8::1'"),
    ("bit(3)", "B'001'", "B'110'"),
    ("int[]", "'{1,NULL}'", "'{2}'"),
    ("jsonb", r#"'{"a": 1}'"#, r#"'{"a": 1, "b": "\""}'"#),
    ("daterange", "'[2030-01-02,2030-03-04)'", "'[2031-01-02,)'"),
    ("mood", "'it''s fine'", "'glad'"),
    ("point2", "'(1,\"a,b\")'", "'(2,)'"),
    ("positive", "1", "5"),
];

each_variant!(keys_of_any_type);
fn keys_of_any_type(variant: Variant) {
    let pair = Pair::new(variant);
    // Gives the user-defined types other OIDs than on the publisher.
    pair.subscriber.run("CREATE TYPE padding AS ENUM ('a')");
    pair.on_both(USER_TYPES);
    pair.on_both("CREATE TABLE t (kind int) PARTITION BY LIST (kind)");
    // One tree with a column and two branches per type costs one first copy, not dozens.
    for (n, (key_type, ..)) in KEYS.iter().enumerate() {
        pair.on_both(&format!(
            "ALTER TABLE t ADD c{n} {key_type};
             CREATE TABLE range_{n} PARTITION OF t FOR VALUES IN ({n}) PARTITION BY RANGE (c{n});
             CREATE TABLE list_{n} PARTITION OF t FOR VALUES IN (100 + {n}) PARTITION BY LIST (c{n})"
        ));
    }
    pair.subscribe("TABLE t");
    pair.follow();

    let leaves = KEYS.iter().enumerate().map(|(n, (_, low, high))| {
        format!(
            "CREATE TABLE range_{n}_leaf PARTITION OF range_{n} FOR VALUES FROM ({low}) TO ({high});
             CREATE TABLE list_{n}_leaf PARTITION OF list_{n} FOR VALUES IN ({high}, {low});
             INSERT INTO t (kind, c{n}) VALUES ({n}, {low}), (100 + {n}, {high});"
        )
    });
    pair.publisher.run(&leaves.collect::<String>());
    pair.assert_in_step("t");
    assert_eq!(pair.subscriber.count("t"), 2 * KEYS.len() as i64);
}

each_variant!(servers_that_print_values_differently);
fn servers_that_print_values_differently(variant: Variant) {
    let pair = Pair::configured(
        variant,
        |publisher| {
            publisher.set_all(&[
                ("TimeZone", "Asia/Kolkata"),
                ("DateStyle", "SQL, DMY"),
                ("IntervalStyle", "sql_standard"),
                ("extra_float_digits", "0"),
                ("bytea_output", "escape"),
            ])
        },
        |subscriber| {
            subscriber.set_all(&[
                ("TimeZone", "America/St_Johns"),
                ("DateStyle", "Postgres, MDY"),
                ("IntervalStyle", "iso_8601"),
                ("standard_conforming_strings", "off"),
            ])
        },
    );
    pair.on_both(
        "CREATE TABLE t (a timestamptz, b date, c interval, d float8, e bytea, f text)
         PARTITION BY RANGE (a, b, c, d, e, f)",
    );
    pair.subscribe("TABLE t");
    pair.follow();

    let low = r"'02/01/2030 00:00', '03/04/2030', '-1 2:00', 0.30000000000000004, '\x01ff', 'a\b'";
    let high = r"'02/03/2030 00:00', '05/06/2030', '1-2', 1e-320, '\\', 'c\'";
    pair.publisher.run(&format!(
        "CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM ({low}) TO ({high}); INSERT INTO t VALUES ({low})"
    ));
    pair.assert_in_step("t");
    assert_eq!(pair.publisher.value("SHOW DateStyle"), "SQL, DMY");
}

each_variant!(a_computed_bound_is_evaluated_only_once);
fn a_computed_bound_is_evaluated_only_once(variant: Variant) {
    let schema = "CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at)";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run(
        "CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (now()) TO (now() + interval '1 day');
         INSERT INTO t VALUES (now())",
    );
    pair.assert_in_step("t");
}
