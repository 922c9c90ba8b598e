use std::env;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;

use crate::servers::Pair;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Runs the test on a new pair for each seed. A failure shows the seed, and all that led to it.
pub fn for_each_seed(set_up: impl Fn(&mut Rng) -> Pair, test: impl Fn(&mut Pair, &mut Rng)) {
    let first = setting("PARTREP_SEED", 1);
    let mut failures = Vec::new();
    for seed in first..first + setting("PARTREP_SEEDS", 100) {
        let mut rng = Rng::with_seed(seed);
        let mut pair = set_up(&mut rng);
        if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(|| test(&mut pair, &mut rng))) {
            let cause = cause
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(cause.downcast_ref().copied())
                .unwrap_or_default();
            let sides = format!("publisher:  {}\nsubscriber: {}", pair.publisher.db.outline(), pair.outline());
            failures.push((pair.history.len(), seed, format!("{}\n{sides}\n{cause}", pair.history.join("\n"))));
        }
    }
    if let Some((_, seed, story)) = failures.iter().min() {
        panic!("{} seeds fail, and PARTREP_SEED={seed} soonest:\n{story}", failures.len());
    }
}
