//! Our own work for one new leaf, in a small tree and in a large one.
//!
//! PostgreSQL's own cost of adding a leaf grows with the tree, so it is measured too and taken off.
//! On the publisher that is the same statement on a server without the extension. On the subscriber
//! it is LIKE and ATTACH on the same tree, run in the same apply worker by a one-line trigger.
//! The figures are CPU time, which leaves out waits for the disk and for other processes.

use std::ops::Range;

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Variant, quote_literal};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, bound, create_leaf, median, untuned_pair};

const SMALL: u32 = 100;
const LARGE: u32 = 10_000;
const ROUNDS: u32 = 15;
const LEAVES_PER_ROUND: u32 = 4;
/// Leaves made by hand are numbered from here, clear of the published ones.
const FIRST_HAND_MADE_LEAF: u32 = 1_000_000;
/// Work that grew with the tree would be a hundred times as large; this leaves room for noise.
const ALLOWED_GROWTH: f64 = 2.0;

/// CPU seconds for each leaf.
#[derive(Clone, Copy)]
struct Cost {
    ours: f64,
    by_hand: f64,
}

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let mut measurements = Vec::new();
    for mode in Mode::BOTH {
        let [small, large] = [SMALL, LARGE].map(|leaves| sample(seeds.with_leaves(leaves), leaves, mode));
        for ((side, small), large) in ["publisher", "subscriber"].into_iter().zip(small).zip(large) {
            let name = format!("CPU per new leaf at {LARGE} leaves, {side}, {} mode", mode.name());
            let own_work = |costs: &[Cost]| median(costs.iter().map(|cost| cost.ours - cost.by_hand));
            measurements.extend([
                Measurement::new(&name, Unit::Seconds, median(large.iter().map(|cost| cost.ours)))
                    .against("the DDL alone", median(large.iter().map(|cost| cost.by_hand))),
                Measurement::new(format!("{name}: our share"), Unit::Seconds, own_work(&large))
                    .against(&format!("at {SMALL} leaves"), own_work(&small))
                    .target(Target::RatioAtMost(ALLOWED_GROWTH)),
            ]);
        }
    }
    measurements
}

/// Each round's cost on the publisher, and on the subscriber.
fn sample(seed: &Cluster, existing_leaves: u32, mode: Mode) -> [Vec<Cost>; 2] {
    let plain = ClusterBuilder::untuned("plain publisher").copy_of(seed).start();
    plain.run("CREATE PUBLICATION pub FOR TABLE meter");
    let pair = following_with_ddl_queue(seed, mode);
    let backend_of = |cluster: &Cluster| Process(cluster.number("SELECT pg_backend_pid()"));
    let (our_backend, plain_backend) = (backend_of(&pair.publisher), backend_of(&plain));
    let apply_worker = Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));

    let per_leaf = |ours: f64, by_hand: f64| Cost {
        ours: ours / f64::from(LEAVES_PER_ROUND),
        by_hand: by_hand / f64::from(LEAVES_PER_ROUND),
    };
    let rounds = (0..ROUNDS).map(|round| {
        let batch = |first: u32| first + round * LEAVES_PER_ROUND..first + (round + 1) * LEAVES_PER_ROUND;
        let published = batch(existing_leaves);
        let mut publishing = 0.0;
        let applying = apply_worker.cpu_seconds_during(|| {
            publishing = our_backend.cpu_seconds_during(|| create_leaves(&pair.publisher, published.clone()));
            wait_for_leaf(&pair, published.end - 1);
        });
        let creating = plain_backend.cpu_seconds_during(|| create_leaves(&plain, published));
        let attaching = apply_worker.cpu_seconds_during(|| attach_by_hand(&pair, batch(FIRST_HAND_MADE_LEAF)));
        (per_leaf(publishing, creating), per_leaf(applying, attaching))
    });
    let (publisher, subscriber) = rounds.unzip();

    let made_by_apply = pair.subscriber.count("partrep.history WHERE action = 'create' AND source = 'stream'");
    assert_eq!(made_by_apply, i64::from(ROUNDS * LEAVES_PER_ROUND), "the work was done elsewhere");
    [publisher, subscriber]
}

fn following_with_ddl_queue(seed: &Cluster, mode: Mode) -> Pair {
    let pair = untuned_pair(Variant::stream(mode), seed);
    pair.on_both("CREATE TABLE ddl_queue (statement text)");
    pair.subscriber.run(
        "CREATE FUNCTION run_ddl() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN EXECUTE NEW.statement; RETURN NULL; END';
         CREATE TRIGGER run_ddl BEFORE INSERT ON ddl_queue FOR EACH ROW EXECUTE FUNCTION run_ddl();
         ALTER TABLE ddl_queue ENABLE REPLICA TRIGGER run_ddl",
    );
    pair.subscribe_with("TABLE meter, ddl_queue", "copy_data = false");
    pair.follow();
    pair.wait_caught_up();
    pair.assert_healthy();
    pair
}

fn create_leaves(publisher: &Cluster, leaves: Range<u32>) {
    for leaf in leaves {
        publisher.run(&create_leaf(leaf));
    }
}

fn attach_by_hand(pair: &Pair, leaves: Range<u32>) {
    for leaf in leaves.clone() {
        let ddl = format!(
            "CREATE TABLE public.meter_{leaf} (LIKE public.meter);
             ALTER TABLE public.meter ATTACH PARTITION public.meter_{leaf} {}",
            bound(leaf)
        );
        pair.publisher.run(&format!("INSERT INTO ddl_queue VALUES ({})", quote_literal(&ddl)));
    }
    wait_for_leaf(pair, leaves.end - 1);
}

fn wait_for_leaf(pair: &Pair, leaf: u32) {
    pair.subscriber.wait_until(&format!("relispartition FROM pg_class WHERE relname = 'meter_{leaf}'"));
}
