//! Following a schema through its migrations, from an empty subscriber to the cutover.

mod choices;
mod cutover;
mod from_empty;
mod kinds;
mod migrations;
mod random;
mod safety;

use std::collections::BTreeSet;

use partrep_tests::{Cluster, Pair, Source, Variant, wait_for};

const SHOP: &str = r#"
    CREATE TYPE grade AS ENUM ('poor', 'fine');
    CREATE TABLE item (
        id int PRIMARY KEY, sku varchar(8) NOT NULL, discount int CONSTRAINT modest CHECK (discount <= 50), sold int,
        title text, weight numeric(5, 2), tags text, price numeric, grade grade);
    CREATE UNIQUE INDEX item_sku ON item (sku);
    CREATE TABLE sale (id int PRIMARY KEY, buyer text, amount int NOT NULL DEFAULT 0) PARTITION BY RANGE (id);
    CREATE TABLE sale_0 PARTITION OF sale FOR VALUES FROM (0) TO (100);
    CREATE TABLE visit (item int, page text);
    ALTER TABLE visit REPLICA IDENTITY FULL"#;

const SHOP_ROWS: &str = r#"
    INSERT INTO item SELECT n, 's' || n, 10, n, 't' || n, 1.25, '{"z":1,  "a":2}', 9.99, 'poor' FROM generate_series(1, 20) n;
    INSERT INTO sale SELECT n, 'b' || n, n FROM generate_series(1, 20) n;
    INSERT INTO visit SELECT n, 'home' FROM generate_series(1, 20) n"#;

/// The shop on both sides, published `FOR ALL TABLES`. `options` are further arguments of `follow()`.
fn shop_with(variant: Variant, options: &str) -> Pair {
    let pair = Pair::new(variant);
    pair.on_both(SHOP);
    pair.publisher.run(SHOP_ROWS);
    pair.subscribe("ALL TABLES");
    pair.install();
    pair.steps(&format!("partrep.follow('sub'{options})"));
    pair.wait_for_source(variant.source);
    pair
}

fn shop(variant: Variant) -> Pair {
    shop_with(variant, "")
}

/// Runs each line by itself, as a migration tool would.
#[track_caller]
fn migrate(pair: &Pair, lines: &str) {
    lines.lines().for_each(|line| pair.publisher.run(line));
}

/// PostgreSQL 18 gives each NOT NULL a name, which is not carried.
fn without_name_of_not_null(line: &str) -> String {
    let named = line.split_once(" CONSTRAINT ").and_then(|(before, rest)| Some((before, rest.split_once(' ')?.1)));
    match named.filter(|(_, after)| after.starts_with("NOT NULL")) {
        Some((before, after)) => format!("{before} {after}"),
        None => line.to_owned(),
    }
}

/// The statements of `pg_dump --schema-only`, but for those of replication.
fn dumped(cluster: &Cluster) -> BTreeSet<String> {
    let left_out = ["--no-publications", "--no-subscriptions", "--exclude-schema=partrep*"];
    // It fails if the worker drops or renames a table meanwhile.
    let dump = wait_for("a dump", || cluster.try_program("pg_dump", &[&["--schema-only"], &left_out[..]].concat()));
    let lines = Vec::from_iter(dump.lines().filter(|line| !line.starts_with("--") && !line.starts_with('\\')));
    let text = Vec::from_iter(lines.into_iter().map(without_name_of_not_null)).join("\n");
    let statements = text.split(";\n").map(|statement| statement.trim().to_owned());
    statements.filter(|it| !it.contains("partrep") && !it.starts_with("SET ")).collect()
}

/// Without the order of columns, and the names that the server gives to the indexes of partitions. Both depend on when
/// a change was seen.
fn in_any_order(statement: String) -> String {
    let words =
        |line: &str| Vec::from_iter(line.trim_end_matches(',').split(' ').filter(|it| !it.contains("_idx"))).join(" ");
    let mut lines = Vec::from_iter(statement.lines().map(words));
    lines.sort();
    lines.join("\n")
}

#[track_caller]
fn assert_same_schema(pair: &Pair) {
    assert_same_dumps(pair, |statement| statement);
}

#[track_caller]
fn assert_same_dumps(pair: &Pair, normalize: fn(String) -> String) {
    wait_for("the same schema", || {
        let [there, here] =
            [&pair.publisher, &pair.subscriber].map(|it| BTreeSet::from_iter(dumped(it).into_iter().map(normalize)));
        let (missing, extra) = (Vec::from_iter(there.difference(&here)), Vec::from_iter(here.difference(&there)));
        if there == here { Ok(()) } else { Err(format!("missing: {missing:#?}\nextra: {extra:#?}")) }
    });
}

/// Waits for equal rows in every table, generated columns included, and a healthy status.
#[track_caller]
fn assert_same_rows(pair: &Pair) {
    pair.wait_caught_up();
    let queries = "
        SELECT format('SELECT %s FROM %s', string_agg(quote_ident(attname), ', '), attrelid::regclass)
        FROM pg_publication_tables JOIN pg_attribute ON attrelid = format('%I.%I', schemaname, tablename)::regclass
        WHERE attnum > 0 AND NOT attisdropped GROUP BY attrelid";
    let oracle = pair.oracle();
    for query in pair.publisher.rows(queries) {
        wait_for("equal rows", || oracle.same_result(&query));
    }
    pair.assert_healthy();
    if pair.variant.source == Source::Stream {
        assert_eq!(pair.apply_errors(), 0, "apply failed while following the stream");
    }
}

/// The two sides end alike by themselves, and `diff` agrees.
#[track_caller]
fn assert_carried(pair: &Pair) {
    assert_same_rows(pair);
    assert_same_schema(pair);
    pair.subscriber.wait_for_rows(
        "SELECT d::text FROM partrep.diff('sub') d WHERE severity <> 'info' AND run_on IS DISTINCT FROM 'publisher'",
        &[],
    );
}
