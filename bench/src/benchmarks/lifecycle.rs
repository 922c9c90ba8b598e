//! Our own work for a detach, a drop and a rename, measured as in `leaf_cost`, and the memory that
//! moving rows out of a DEFAULT takes.

use partrep_tests::{Cluster, Mode, Variant, quote_literal};

use super::leaf_cost::{Cost, ROUNDS, compare_sizes, following_with_ddl_queue, paired_rounds};
use crate::frame::{Measurement, Process, Seeds, Target, Unit, untuned_pair};

/// The publisher's statement, what it amounts to on the subscriber, and how to tell that it is done.
struct Change {
    name: &'static str,
    published: &'static str,
    by_hand: &'static str,
    remains: &'static str,
}

const DETACH: &str = "ALTER TABLE public.meter DETACH PARTITION public.meter_#";
const RENAME: &str = "ALTER TABLE public.meter_# RENAME TO renamed_#";
const CHANGES: [Change; 3] = [
    Change { name: "detach", published: DETACH, by_hand: DETACH, remains: "relispartition" },
    Change {
        name: "drop",
        published: "DROP TABLE meter_#",
        by_hand: "ALTER TABLE public.meter DETACH PARTITION public.meter_#; DROP TABLE public.meter_#",
        remains: "true",
    },
    Change { name: "rename", published: RENAME, by_hand: RENAME, remains: "true" },
];
const MOVED_ROWS: u32 = 200_000;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let mut measurements = Vec::new();
    for change in &CHANGES {
        measurements.extend(compare_sizes(seeds, change.name, "subscriber", |seed, _| sample(seed, change)));
    }
    let [few, many] = [MOVED_ROWS, 10 * MOVED_ROWS].map(|rows| memory_to_move(seeds.with_leaves(1), rows));
    measurements.push(
        Measurement::new(format!("peak memory to move {} rows out of a DEFAULT", 10 * MOVED_ROWS), Unit::Bytes, many)
            .against(&format!("{MOVED_ROWS} rows"), few)
            .target(Target::RatioAtMost(1.5)),
    );
    measurements
}

fn sample(seed: &Cluster, change: &Change) -> Vec<Cost> {
    let pair = following_with_ddl_queue(seed, Mode::Root);
    pair.subscriber.run("SELECT partrep.configure('meter', on_remove => 'mirror')");
    // The worker would put right what the control does behind its back.
    pair.subscriber.run("ALTER SYSTEM SET partrep.poll_interval = '10min'");
    pair.subscriber.run("SELECT pg_reload_conf()");
    let apply_worker = Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));
    let cost_of = |leaf: u32, statement: &str| {
        apply_worker.cpu_seconds_during(|| {
            pair.publisher.run(&statement.replace('#', &leaf.to_string()));
            let remains = format!("SELECT FROM pg_class WHERE relname = 'meter_{leaf}' AND {}", change.remains);
            pair.subscriber.wait_until(&format!("NOT EXISTS ({remains})"));
        })
    };
    let queued = format!("INSERT INTO ddl_queue VALUES ({})", quote_literal(change.by_hand));
    let costs = paired_rounds(|round| cost_of(2 * round, change.published), |round| cost_of(2 * round + 1, &queued));
    let done =
        pair.subscriber.count(&format!("partrep.history WHERE action = '{}' AND source = 'stream'", change.name));
    assert_eq!(done, i64::from(ROUNDS), "the work was done elsewhere");
    costs
}

/// Shared buffers are left out, since a scan of any size touches them.
fn memory_to_move(seed: &Cluster, rows: u32) -> f64 {
    let pair = untuned_pair(Variant::catalog(Mode::Root), seed);
    pair.subscriber.run("CREATE TABLE rest PARTITION OF meter DEFAULT");
    pair.subscriber.run(&format!("INSERT INTO rest SELECT 100 + n, n FROM generate_series(1, {rows}) n"));
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.publisher.run("CREATE TABLE wide PARTITION OF meter FOR VALUES FROM (100) TO (MAXVALUE)");
    pair.install();
    let session = pair.subscriber.new_session();
    let backend = Process(session.number("SELECT pg_backend_pid()"));
    let peak = std::thread::scope(|scope| {
        let moving = scope.spawn(move || (session.run("SELECT partrep.sync('sub')"), session));
        let mut peak = 0.0_f64;
        while !moving.is_finished() {
            peak = peak.max(backend.private_bytes());
        }
        peak
    });
    assert_eq!(pair.subscriber.count("wide"), i64::from(rows));
    peak
}
