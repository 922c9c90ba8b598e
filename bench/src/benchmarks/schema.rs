//! Migrations on a followed subscription, and the way from an empty database to the cutover.

use std::time::Duration;

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Source, Variant, quote_literal, wait_within};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, median, seconds};

const PATIENCE: Duration = Duration::from_secs(900);

/// A publisher of that many tables, and a subscriber that has only the extension.
fn empty_pair(source: Source, tables: u32, rows: u32) -> Pair {
    // pg_dump and CREATE SUBSCRIPTION lock every table at once.
    let cluster = |name| ClusterBuilder::untuned(name).set("max_locks_per_transaction", "256");
    let variant = Variant { mode: Mode::Leaf, source };
    let publisher = cluster("publisher").start();
    let table = |number| {
        format!(
            "CREATE TABLE t{number} (id int PRIMARY KEY, account int NOT NULL DEFAULT 0, note varchar(40));
             CREATE INDEX ON t{number} (account);
             INSERT INTO t{number} SELECT n, n % 1000, md5(n::text) FROM generate_series(1, {rows}) n;"
        )
    };
    Vec::from_iter((0..tables).map(table)).chunks(200).for_each(|some| publisher.run(&some.concat()));
    publisher.run("CREATE PUBLICATION pub FOR ALL TABLES");
    publisher.run("VACUUM ANALYZE");
    publisher.run("CHECKPOINT");
    let pair = Pair { subscriber: cluster("subscriber").preload_for(variant).start(), publisher, variant };
    pair.install();
    pair
}

fn subscribe(pair: &Pair) {
    pair.subscriber
        .run(&format!("CALL partrep.subscribe('sub', {}, 'pub')", quote_literal(&pair.publisher.conninfo())));
}

fn wait_until(server: &Cluster, condition: &str) {
    let is_met = || server.value(&format!("SELECT {condition}")) == "t";
    wait_within(PATIENCE, condition, || is_met().then_some(()).ok_or_else(String::new));
}

fn wait_until_ok(pair: &Pair) {
    wait_until(&pair.publisher, &pair.caught_up_condition());
    let now = pair.subscriber.value("SELECT clock_timestamp()");
    wait_until(&pair.subscriber, &format!("state = 'ok' AND last_checked > '{now}' FROM partrep.status"));
}

fn time_cutover(pair: &Pair, size: &str) -> Measurement {
    wait_until_ok(pair);
    let time = seconds(|| assert_eq!(pair.subscriber.count("partrep.cutover('sub') WHERE state = 'failed'"), 0));
    Measurement::new(format!("cutover, {size}"), Unit::Seconds, time).target(Target::AtMost(1.0))
}

/// Any copy of rows shows in the log of the publisher's statements.
pub fn migration(_: &mut Seeds) -> Vec<Measurement> {
    let pair = empty_pair(Source::Stream, 1, 2_000_000);
    subscribe(&pair);
    wait_until_ok(&pair);
    pair.publisher.run("ALTER SYSTEM SET log_statement = 'all'");
    pair.publisher.run("SELECT pg_reload_conf()");
    let copies = || pair.publisher.log().matches("TO STDOUT").count();
    let measure = |change: &str| {
        let earlier = copies();
        let ddl = seconds(|| pair.publisher.run(&format!("ALTER TABLE t0 {change}")));
        let time = seconds(|| wait_until(&pair.publisher, &pair.caught_up_condition()));
        pair.wait_for_next_check();
        wait_until_ok(&pair);
        let name = format!("{change} on 2000000 rows, with {} copies", copies() - earlier);
        Measurement::new(name, Unit::Seconds, time).against("the DDL on the publisher", ddl)
    };
    let changes = ["ADD paid bool NOT NULL DEFAULT true", "ALTER note TYPE text", "ALTER account TYPE bigint"];
    let mut measurements = Vec::from_iter(changes.map(measure));
    measurements.push(time_cutover(&pair, "2000000 rows"));
    measurements
}

pub fn one_change(_: &mut Seeds) -> Vec<Measurement> {
    const CHANGES: u32 = 40;
    let cost = |source, tables| {
        let pair = empty_pair(source, tables, 0);
        subscribe(&pair);
        wait_until_ok(&pair);
        let apply = Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));
        let change = |number: u32| {
            apply.cpu_seconds_during(|| {
                let table = format!("t{}", number % 10);
                pair.publisher
                    .run(&format!("ALTER TABLE {table} ADD c{number} int; INSERT INTO {table} VALUES ({number})"));
                wait_until(&pair.subscriber, &format!("EXISTS (SELECT FROM {table} WHERE id = {number})"));
            })
        };
        median((0..CHANGES).map(change))
    };
    let measure = |source: Source| {
        let name = format!("apply's CPU for ADD COLUMN among 10000 tables, from the {}", source.name());
        Measurement::new(name, Unit::Seconds, cost(source, 10_000))
            .against("among 10 tables", cost(source, 10))
            .target(Target::RatioAtMost(2.0))
    };
    [Source::Stream, Source::Catalog].map(measure).into()
}

pub fn empty_database(_: &mut Seeds) -> Vec<Measurement> {
    let pair = empty_pair(Source::Catalog, 1_000, 100);
    let (stock, conninfo) = (ClusterBuilder::untuned("stock").start(), quote_literal(&pair.publisher.conninfo()));
    let theirs = seconds(|| {
        let dump = stock.scratch_dir().join("schema.sql");
        let dump = dump.to_str().expect("a path in UTF-8");
        pair.publisher.run_program("pg_dump", &["--schema-only", "--no-publications", "--file", dump]);
        stock.run_program("psql", &["--quiet", "--file", dump]);
        stock.run(&format!("CREATE SUBSCRIPTION stock CONNECTION {conninfo} PUBLICATION pub"));
        wait_until(&stock, "NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate IN ('i', 'd'))");
    });
    drop(stock);
    let ours = seconds(|| subscribe(&pair));
    assert_eq!(pair.subscriber.count("t999"), 100);
    let load = Measurement::new("subscribe, 1000 tables of 100 rows into an empty database", Unit::Seconds, ours)
        .against("pg_dump, psql and CREATE SUBSCRIPTION", theirs)
        .target(Target::RatioAtMost(0.5));
    vec![load, time_cutover(&pair, "1000 tables")]
}
