//! `CALL subscribe` beside `CREATE SUBSCRIPTION`, each until every row is on the subscriber.
//!
//! `CREATE SUBSCRIPTION` always finds its leaves made, which is not counted against it.

use std::time::Duration;

use partrep_tests::{Cluster, ClusterBuilder, Mode, Session, quote_literal, wait_within};

use crate::frame::{Measurement, Seeds, Target, Unit, seconds};

const ROOT: &str = "
    CREATE TABLE event (id bigint PRIMARY KEY, account int, at timestamptz, note text) PARTITION BY RANGE (id);
    CREATE INDEX ON event (account);
    CREATE INDEX ON event (at);";

struct Shape {
    leaves: u32,
    rows_per_leaf: u32,
    /// Ours divided by PostgreSQL's.
    limit: f64,
    may_lack_leaves: bool,
}

const SHAPES: [Shape; 3] = [
    Shape { leaves: 100, rows_per_leaf: 20_000, limit: 0.333, may_lack_leaves: true },
    Shape { leaves: 1, rows_per_leaf: 1_000_000, limit: 1.0, may_lack_leaves: false },
    Shape { leaves: 5_000, rows_per_leaf: 10, limit: 1.0, may_lack_leaves: false },
];

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    SHAPES.iter().flat_map(measure).collect()
}

/// PostgreSQL's own copy locks every leaf and index at once.
fn cluster(name: &str) -> ClusterBuilder {
    ClusterBuilder::untuned(name).set("max_locks_per_transaction", "512")
}

fn measure(shape: &Shape) -> Vec<Measurement> {
    let rows = shape.leaves * shape.rows_per_leaf;
    let schema = cluster("schema").set("fsync", "off").start();
    schema.run(ROOT);
    create_leaves(&schema, shape);
    schema.run("VACUUM ANALYZE");
    let with_leaves = |name| cluster(name).set("fsync", "on").copy_of(&schema).start();

    let publisher = with_leaves("publisher");
    publisher.run(&format!(
        "INSERT INTO event SELECT n, hashint4(n) % 100000, '2024-01-01'::timestamptz + n * interval '1 s', md5(n::text)
         FROM generate_series(0, {rows} - 1) n;
         CREATE PUBLICATION pub FOR TABLE event WITH (publish_via_partition_root)"
    ));
    publisher.run("VACUUM (FREEZE, ANALYZE)");
    publisher.run("CHECKPOINT");
    let conninfo = quote_literal(&publisher.conninfo());

    let time = |subscriber: Cluster, copy: &dyn Fn(&Session)| {
        subscriber.create_extension();
        subscriber.run("CHECKPOINT");
        let time = seconds(|| copy(&subscriber));
        assert_eq!(subscriber.count("event"), i64::from(rows));
        subscriber.run("DROP SUBSCRIPTION sub");
        time
    };
    let stock = time(with_leaves("subscriber"), &|subscriber| {
        subscriber.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub"));
        // State "f" is reached when the copy commits.
        wait_within(Duration::from_secs(300), "the copy", || {
            let copying = subscriber.count("pg_subscription_rel WHERE srsubstate IN ('i', 'd')");
            if copying == 0 { Ok(()) } else { Err(format!("{copying} tables left")) }
        });
    });
    let ours = |subscriber, leaves_are: &str| {
        let time = time(subscriber, &|subscriber| {
            subscriber.run(&format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"))
        });
        let name =
            format!("subscribe, {rows} rows in {} {leaves_are} leaves, {} mode", shape.leaves, Mode::Root.name());
        Measurement::new(name, Unit::Seconds, time)
            .against("CREATE SUBSCRIPTION", stock)
            .target(Target::RatioAtMost(shape.limit))
    };
    let mut measurements = vec![ours(with_leaves("subscriber"), "existing")];
    if shape.may_lack_leaves {
        let subscriber = cluster("subscriber").start();
        subscriber.run(ROOT);
        measurements.push(ours(subscriber, "missing"));
    }
    measurements
}

fn create_leaves(cluster: &Cluster, shape: &Shape) {
    let leaf = |leaf| {
        let (from, to) = (leaf * shape.rows_per_leaf, (leaf + 1) * shape.rows_per_leaf);
        format!("CREATE TABLE event_{leaf} PARTITION OF event FOR VALUES FROM ({from}) TO ({to});")
    };
    let statements: Vec<_> = (0..shape.leaves).map(leaf).collect();
    statements.chunks(200).for_each(|some| cluster.run(&some.concat()));
}
