//! Random values of many types, drawn by the server after `setseed`.

use fastrand::Rng;

pub const DEFINITIONS: &str = r#"
    CREATE TYPE "Mood" AS ENUM ('sad', 'so "so"');
    CREATE SCHEMA other;
    CREATE TYPE other.pair AS (n int, t text);
    CREATE DOMAIN amount AS numeric(30, 4);
    CREATE DOMAIN small_amount AS amount;
    CREATE DOMAIN flag AS bool;
    CREATE DOMAIN blob AS bytea;
    CREATE DOMAIN label AS varchar(500);
    CREATE DOMAIN count AS bigint;
    CREATE DOMAIN ratio AS float8;
    CREATE DOMAIN moment AS timestamptz;
    CREATE FUNCTION below(n float8) RETURNS int RETURN floor(random() * n);
    CREATE FUNCTION one_of(VARIADIC choices text[]) RETURNS text RETURN choices[1 + below(cardinality(choices))];
    CREATE FUNCTION digits(n int) RETURNS text
        RETURN (SELECT coalesce(string_agg(one_of('0', '0', below(10)::text), ''), '') FROM generate_series(1, n));
    CREATE FUNCTION any_number(width int) RETURNS numeric
        RETURN (one_of('', '-') || '0' || digits(below(width)) || '.' || digits(below(width)))::numeric;
    CREATE FUNCTION any_integer(bits int) RETURNS int8
        RETURN ('x' || left(md5(random()::text), 16))::bit(64)::int8 >> (64 - bits + below(2) * below(bits));
    CREATE FUNCTION any_text() RETURNS text RETURN (
        SELECT coalesce(string_agg(CASE below(8) WHEN 0 THEN chr(1 + below(127))
            WHEN 1 THEN one_of('"', '\', E'\n', 'é', '€', '😀', '/') ELSE left('plain words of text', below(20)) END, ''), '')
        FROM generate_series(1, below(12)));
    CREATE FUNCTION any_time() RETURNS timestamptz RETURN date_trunc(
        one_of('microseconds', 'microseconds', 'milliseconds', 'second', 'hour'),
        one_of('2026-03-29 01:00+00', '2026-11-01 06:00+00', '2000-01-01 00:00+00', '1900-01-01 00:00+00',
               '0001-01-01 00:00+00', '10000-01-01 00:00+00', '2500-06-01 00:00+00')::timestamptz
            + (random() - 0.5) * 10 ^ below(11) * interval '1 s', 'UTC');
    CREATE FUNCTION any_json(depth int) RETURNS jsonb LANGUAGE plpgsql AS $$
    DECLARE size int := CASE WHEN below(12) = 0 THEN 30 + below(40) ELSE below(4) END;
    BEGIN
        RETURN CASE below(CASE WHEN depth > 0 THEN 7 ELSE 3 END)
            WHEN 0 THEN to_jsonb(any_text())
            WHEN 1 THEN to_jsonb(any_number(8))
            WHEN 2 THEN one_of('true', 'false', 'null', '1e80', '1e-70', '[]', '{}')::jsonb
            WHEN 3 THEN (SELECT coalesce(jsonb_agg(any_json(depth - 1)), '[]') FROM generate_series(1, size))
            ELSE (SELECT coalesce(jsonb_object_agg(any_text(), any_json(depth - 1)), '{}') FROM generate_series(1, size))
        END;
    END $$;"#;

/// A type, an expression for a random value, and the edges of its range.
pub const TYPES: &[(&str, &str, &[&str])] = &[
    ("int2", "any_integer(16)", &["-32768", "32767"]),
    ("int4", "any_integer(32)", &["-2147483648", "2147483647"]),
    ("int8", "any_integer(64)", &["-9223372036854775808", "9223372036854775807"]),
    ("oid", "abs(any_integer(32))", &["0", "4294967295"]),
    ("float4", "(random() - 0.5) * 10 ^ (below(60) - 30)", &["-0", "1e-45", "3.4028235e38", "100000", "1e6"]),
    ("float8", "(random() - 0.5) * 10 ^ (below(600) - 300)", &["-0", "5e-324", "-2.2250738585072014e-308", "1e15"]),
    ("numeric", "any_number(one_of('3', '12', '90')::int)", &["0", "0.000", "1e300", "-1e-300", "10000", "0.0001"]),
    ("numeric(12,2)", "any_number(9)", &["0", "-0.01"]),
    ("numeric(9,-3)", "any_number(9)", &["0"]),
    ("bool", "below(2) = 0", &[]),
    ("bytea", "convert_to(any_text(), 'UTF8')", &["\\x00ff", ""]),
    ("text", "repeat(any_text(), one_of('1', '1', '1', '1', '300')::int)", &[""]),
    ("varchar(300)", "any_text()", &[]),
    ("char(30)", "any_text()", &[]),
    ("name", "any_text()", &[]),
    ("\"char\"", "one_of('a', '\"')", &[]),
    ("uuid", "md5(random()::text)", &[]),
    ("date", "any_time()", &["infinity", "-infinity", "0001-01-01", "0001-12-31 BC", "9999-12-31", "10000-01-01"]),
    ("timestamp", "any_time()", &["infinity", "-infinity", "9999-12-31 23:59:59.999999", "294276-01-01"]),
    ("timestamptz", "any_time()", &["infinity", "-infinity", "0001-01-01 00:00+00", "2026-03-29 01:00+00"]),
    ("timestamptz(1)", "any_time()", &["4713-01-01 BC", "294276-01-01"]),
    ("time", "any_time()", &["24:00"]),
    ("timetz", "any_time()", &[]),
    ("interval", "any_time() - any_time()", &[]),
    ("json", "any_json(1)", &["{ \"a\" :\t1 }"]),
    ("jsonb", "any_json(2)", &["[[[[[1]]]], {\"\": {}}]", "\"\"", "-0.0"]),
    ("money", "any_number(6)", &[]),
    ("inet", "'10.0.0.0'::inet + below(1e6)", &["::1/64"]),
    ("bit(8)", "below(256)", &[]),
    ("point", "point(random(), random())", &[]),
    ("int4range", "int4range(below(5), 5)", &["empty"]),
    ("int[]", "ARRAY[below(9), NULL]", &["{}"]),
    ("text[]", "ARRAY[any_text(), any_text()]", &[]),
    ("\"Mood\"", "one_of('sad', 'so \"so\"')", &[]),
    ("\"Mood\"[]", "ARRAY[one_of('sad', 'so \"so\"')]", &[]),
    ("other.pair", "ROW(below(9), any_text())", &[]),
    ("amount", "any_number(9)", &["NaN"]),
    ("small_amount", "any_number(3)", &[]),
    ("flag", "below(2) = 0", &[]),
    ("blob", "convert_to(any_text(), 'UTF8')", &[]),
    ("label", "any_text()", &[]),
    ("count", "any_integer(64)", &[]),
    ("ratio", "random()", &["Infinity"]),
    ("moment", "any_time()", &[]),
];

pub const TIME_ZONES: &[&str] = &[
    "UTC",
    "Europe/Amsterdam",
    "America/New_York",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Africa/Monrovia",
    "Pacific/Kiritimati",
    "AAA3:07BBB,M3.2.0,M11.1.0",
    "<+120>-120",
];

pub fn random_settings(rng: &mut Rng) -> String {
    format!(
        "SET TimeZone = '{}'; SET DateStyle = '{}'; SET IntervalStyle = {}; SET extra_float_digits = {}",
        rng.choice(TIME_ZONES).unwrap(),
        rng.choice(["ISO, MDY", "ISO, DMY", "ISO, YMD", "SQL, DMY", "Postgres, MDY", "German"]).unwrap(),
        rng.choice(["postgres", "iso_8601", "sql_standard"]).unwrap(),
        rng.choice([1, 1, 3, 0, -3]).unwrap(),
    )
}

/// Mostly a random value, but also NULL and the edges.
pub fn expression(&(name, random, edges): &(&str, &str, &[&str])) -> String {
    let edge = |(at, edge)| format!("WHEN {} THEN '{edge}'::{name} ", at + 1);
    let edges: String = edges.iter().enumerate().map(edge).collect();
    format!("CASE below(30) WHEN 0 THEN NULL {edges}ELSE ({random})::{name} END")
}
