//! Repeated runs, reduced to medians.

use std::array;
use std::time::Instant;

pub fn seconds(action: impl FnOnce()) -> f64 {
    let start = Instant::now();
    action();
    start.elapsed().as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

pub fn median_of(runs: usize, run: impl Fn() -> f64) -> f64 {
    median((0..runs).map(|_| run()))
}

/// Each contender's median. They take turns, and a different one goes first in each round, so
/// that a change in the machine's load falls on all alike.
pub fn side_by_side<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let mut samples: [Vec<f64>; N] = array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        for turn in 0..N {
            let contender = (round + turn) % N;
            samples[contender].push(contenders[contender]());
        }
    }
    samples.map(median)
}
