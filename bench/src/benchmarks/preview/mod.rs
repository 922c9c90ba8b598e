//! `preview` beside the nearest thing that PostgreSQL has, with every row read by a client.

use partrep_tests::{Cluster, ClusterBuilder, Session};

use crate::frame::{Measurement, Seeds, Target, Unit, seconds, side_by_side};

const PREVIEW: &str = "SELECT * FROM partrep.preview('pub')";
const VIEW: &str = "SELECT * FROM pg_publication_tables";
const MIDDLE: u32 = 3_000;
const LARGE: u32 = 30_000;
/// Time per leaf may grow this much from the middle size to the large, where less stays in the CPU's caches.
const ALLOWED_GROWTH: f64 = 1.5;
/// PostgreSQL's own time to add a leaf grows with its siblings, so the trees have two levels.
const SIBLINGS: u32 = 100;

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    // From 16 on, the view locks every leaf at once.
    let settings = [("max_locks_per_transaction", "512"), ("fsync", "off")];
    let publisher = ClusterBuilder::untuned("publisher").set_all(&settings).start();
    publisher.create_extension();
    publisher.run("CREATE TABLE meter (id int PRIMARY KEY, reading float8) PARTITION BY RANGE (id)");
    publisher.run("CREATE PUBLICATION pub FOR TABLE meter");

    let (mut measurements, mut per_leaf, mut built) = (Vec::<Measurement>::new(), Vec::new(), 0);
    for (leaves, rounds, target) in [(10, 51, Some(1.0)), (MIDDLE, 21, Some(0.5)), (LARGE, 7, None)] {
        grow(&publisher, built, leaves);
        built = leaves;
        let session = publisher.new_session();
        // Where the server has JIT, it compiles the view's query, which takes 100 ms at any size.
        for (jit, label) in [("DEFAULT", "default settings"), ("off", "jit off")] {
            session.run(&format!("SET jit = {jit}"));
            let [ours, view] =
                side_by_side(rounds, [&|| read(&session, PREVIEW, leaves), &|| read(&session, VIEW, leaves)]);
            let name = format!("preview of {leaves} leaves, {label}");
            let measurement = Measurement::new(name, Unit::Seconds, ours).against("pg_publication_tables", view);
            measurements.push(Measurement { target: target.map(Target::RatioAtMost), ..measurement });
        }
        per_leaf.extend(measurements.last().map(|last| last.ours / f64::from(leaves)));
        if leaves == MIDDLE {
            let [ours, view] = side_by_side(rounds, [&|| compute(&session, PREVIEW), &|| compute(&session, VIEW)]);
            let name = format!("preview of {leaves} leaves, jit off, computed but not printed");
            measurements.push(Measurement::new(name, Unit::Seconds, ours).against("pg_publication_tables", view));
        }
    }
    let growth = Measurement::new(format!("preview per 1000 leaves, at {LARGE}"), Unit::Seconds, per_leaf[2] * 1e3);
    measurements
        .push(growth.against(&format!("at {MIDDLE}"), per_leaf[1] * 1e3).target(Target::RatioAtMost(ALLOWED_GROWTH)));
    measurements
}

fn read(session: &Session, sql: &str, leaves: u32) -> f64 {
    // The first message describes the rows, and the last ends them.
    seconds(|| assert_eq!(session.with_client(|client| client.simple_query(sql)).unwrap().len(), leaves as usize + 2))
}

/// Every column is worked out, and none is turned into text.
fn compute(session: &Session, sql: &str) -> f64 {
    seconds(|| session.run(&format!("EXPLAIN (ANALYZE, TIMING OFF) {sql}")))
}

fn grow(publisher: &Cluster, from: u32, to: u32) {
    let mut script = String::new();
    for leaf in from..to {
        let (group, next) = (leaf / SIBLINGS, leaf + 1);
        if leaf % SIBLINGS == 0 {
            publisher.run(&std::mem::take(&mut script));
            let end = leaf + SIBLINGS;
            script += &format!(
                "CREATE TABLE group_{group} PARTITION OF meter FOR VALUES FROM ({leaf}) TO ({end}) PARTITION BY RANGE (id);"
            );
        }
        script +=
            &format!("CREATE TABLE meter_{leaf} PARTITION OF group_{group} FOR VALUES FROM ({leaf}) TO ({next});");
    }
    publisher.run(&script);
    publisher.run("VACUUM ANALYZE pg_class, pg_attribute, pg_inherits, pg_index");
}
