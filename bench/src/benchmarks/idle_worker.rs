//! What the worker costs while nothing happens, at 10,000 leaves.

use std::thread;
use std::time::Duration;

use partrep_tests::{Mode, Pair, Source, Variant};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, median_of, seconds, untuned_pair};

const LEAVES: u32 = 10_000;
const CPU_WINDOW: Duration = Duration::from_secs(10);
const CPU_WINDOWS: usize = 3;
const MEMORY_WINDOW: Duration = Duration::from_secs(25);
/// Far more often than the default, so that a leak in each poll adds up within the window.
const FAST_POLL_MILLISECONDS: u32 = 50;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let seed = seeds.with_leaves(LEAVES);
    let rows = [Source::Stream, Source::Catalog].into_iter().flat_map(|source| {
        // Leaf mode has more to watch: a registration for every leaf.
        let pair = untuned_pair(Variant { mode: Mode::Leaf, source }, seed);
        pair.subscribe_with("TABLE meter", "copy_data = false");
        pair.follow();
        pair.assert_healthy();
        pair.wait_for_next_check();

        let worker = Process(pair.worker_pid());
        let cores = median_of(CPU_WINDOWS, || cores_used_by(&worker));
        let (memory_before, memory_after) = memory_under_fast_polling(&pair, &worker);
        pair.assert_healthy();

        let name = format!("Idle worker at {LEAVES} leaves, {} source", source.name());
        [
            Measurement::new(format!("{name}: CPU"), Unit::Cores, cores).target(Target::AtMost(0.01)),
            Measurement::new(format!("{name}: memory"), Unit::Bytes, memory_after)
                .against(&format!("{MEMORY_WINDOW:?} of fast polls earlier"), memory_before)
                .target(Target::RatioAtMost(1.01)),
        ]
    });
    rows.collect()
}

/// A plain mean over the window, so that work done only now and then is counted too.
fn cores_used_by(worker: &Process) -> f64 {
    let mut cpu = 0.0;
    let elapsed = seconds(|| cpu = worker.cpu_seconds_during(|| thread::sleep(CPU_WINDOW)));
    cpu / elapsed
}

fn memory_under_fast_polling(pair: &Pair, worker: &Process) -> (f64, f64) {
    pair.subscriber.run(&format!("ALTER SYSTEM SET partrep.poll_interval = {FAST_POLL_MILLISECONDS}"));
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.wait_for_next_check();
    let before = worker.private_bytes();
    thread::sleep(MEMORY_WINDOW);
    (before, worker.private_bytes())
}
