//! Loading a plain table into leaves that are made for its rows.

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant, quote_literal};

use crate::frame::{Measurement, Seeds, Target, Unit, seconds, side_by_side};

const COLUMNS: &str = "(id int PRIMARY KEY, at timestamptz, state text)";

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    let server = |name| ClusterBuilder::untuned(name).set("wal_retrieve_retry_interval", "50ms").preload().start();
    let pair = Pair {
        subscriber: server("subscriber"),
        publisher: server("publisher"),
        variant: Variant::catalog(Mode::Root),
    };
    pair.publisher.run(&format!(
        "CREATE TABLE t {COLUMNS}; CREATE PUBLICATION pub FOR TABLE t;
         INSERT INTO t SELECT n, now(), 'state ' || n % 13 FROM generate_series(0, 1999999) n"
    ));
    pair.publisher.run("VACUUM ANALYZE");
    pair.install();
    let conninfo = quote_literal(&pair.publisher.conninfo());
    let load = |prepare: &str, call: &str| {
        pair.subscriber.run(&format!("CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id); {prepare}; CHECKPOINT"));
        let time = seconds(|| {
            pair.subscriber.run(call);
            pair.subscriber.wait_until("bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel");
        });
        assert_eq!(pair.subscriber.value("SELECT count(*), count(DISTINCT tableoid) FROM t"), "2000000|100");
        pair.subscriber.run("DROP SUBSCRIPTION sub");
        pair.subscriber.run("DROP TABLE t");
        time
    };
    let leaf = |n: u32| {
        format!("CREATE TABLE t_{n} PARTITION OF t FOR VALUES FROM ({}) TO ({});", n * 20_000, (n + 1) * 20_000)
    };
    let stock = || {
        load(
            &String::from_iter((0..100).map(leaf)),
            &format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub"),
        )
    };
    let ours = || {
        load(
            "SELECT partrep.configure('t', leaf_interval => '20000')",
            &format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"),
        )
    };
    let [stock, ours] = side_by_side(2, [&stock, &ours]);
    let measurement = Measurement::new("2000000 rows into 100 new leaves", Unit::Seconds, ours);
    vec![measurement.against("CREATE SUBSCRIPTION", stock).target(Target::RatioAtMost(0.5))]
}
