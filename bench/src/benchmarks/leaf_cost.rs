//! The subscriber's own work for one new leaf, in a small tree and in a large one.
//!
//! PostgreSQL's own cost of adding a leaf grows with the tree, so it is measured too and taken off.
//! Both are CPU time of the same process on the same tree, since two processes differ by more than
//! our share. The control is LIKE and ATTACH, which a one-line trigger runs in the apply worker.

use partrep_tests::{Cluster, Mode, Pair, Variant, quote_literal};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, bound, create_leaf, median, untuned_pair};

const SMALL: u32 = 100;
const LARGE: u32 = 10_000;
pub const ROUNDS: u32 = 40;
/// Work that grew with the tree would be a hundred times as large.
const ALLOWED_GROWTH: f64 = 2.0;
/// Our share is a small difference of two large times, which resolves no finer than this part of them.
const RESOLUTION: f64 = 0.02;

/// CPU seconds for one leaf.
pub struct Cost {
    ours: f64,
    ddl_alone: f64,
}

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let mut measurements = Vec::new();
    for mode in Mode::BOTH {
        let side = format!("subscriber, {} mode", mode.name());
        measurements
            .extend(compare_sizes(seeds, "new leaf", &side, |seed, leaves| sample_subscriber(seed, leaves, mode)));
    }
    measurements
}

pub fn compare_sizes(
    seeds: &mut Seeds,
    change: &str,
    side: &str,
    sample: impl Fn(&Cluster, u32) -> Vec<Cost>,
) -> [Measurement; 2] {
    let [small, large] = [SMALL, LARGE].map(|leaves| sample(seeds.with_leaves(leaves), leaves));
    let our_share = |costs: &[Cost]| median(costs.iter().map(|cost| cost.ours - cost.ddl_alone));
    let ddl_alone = median(large.iter().map(|cost| cost.ddl_alone));
    let limit = ALLOWED_GROWTH * our_share(&small).max(0.0) + RESOLUTION * ddl_alone;

    let name = format!("CPU per {change} at {LARGE} leaves, {side}");
    [
        Measurement::new(&name, Unit::Seconds, median(large.iter().map(|cost| cost.ours)))
            .against("the DDL alone", ddl_alone),
        Measurement::new(format!("{name}: our share"), Unit::Seconds, our_share(&large))
            .against(&format!("at {SMALL} leaves"), our_share(&small))
            .target(Target::AtMost(limit)),
    ]
}

/// Each goes first in every other round, so that neither always inherits the other's caches.
pub fn paired_rounds(ours: impl Fn(u32) -> f64, ddl_alone: impl Fn(u32) -> f64) -> Vec<Cost> {
    let costs = (0..ROUNDS).map(|round| {
        if round % 2 == 0 {
            Cost { ours: ours(round), ddl_alone: ddl_alone(round) }
        } else {
            Cost { ddl_alone: ddl_alone(round), ours: ours(round) }
        }
    });
    costs.collect()
}

fn sample_subscriber(seed: &Cluster, existing_leaves: u32, mode: Mode) -> Vec<Cost> {
    let pair = following_with_ddl_queue(seed, mode);
    let apply_worker = Process(pair.subscriber.number("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL"));
    let cost_of = |leaf: u32, statement_for: fn(u32) -> String| {
        apply_worker.cpu_seconds_during(|| {
            pair.publisher.run(&statement_for(leaf));
            pair.subscriber.wait_until(&format!("relispartition FROM pg_class WHERE relname = 'meter_{leaf}'"));
        })
    };
    let costs = paired_rounds(
        |round| cost_of(existing_leaves + 2 * round, create_leaf),
        |round| cost_of(existing_leaves + 2 * round + 1, queue_like_and_attach),
    );

    let made_by_apply = pair.subscriber.count("partrep.history WHERE action = 'create' AND source = 'stream'");
    assert_eq!(made_by_apply, i64::from(ROUNDS), "the work was done elsewhere");
    costs
}

pub fn following_with_ddl_queue(seed: &Cluster, mode: Mode) -> Pair {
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

fn queue_like_and_attach(leaf: u32) -> String {
    let ddl = format!(
        "CREATE TABLE public.meter_{leaf} (LIKE public.meter);
         ALTER TABLE public.meter ATTACH PARTITION public.meter_{leaf} {}",
        bound(leaf)
    );
    format!("INSERT INTO ddl_queue VALUES ({})", quote_literal(&ddl))
}
