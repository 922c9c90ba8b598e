//! Properties that hold after random DDL. `PARTREP_SEEDS` sets how many seeds each tries, and `PARTREP_SEED` the first.

mod diff;
mod following;
mod seeds;
mod trees;
