//! One module per benchmark.

mod apply_rate;
mod diff;
mod fast_apply;
mod fast_apply_limits;
mod fill;
mod functions;
mod idle_worker;
mod leaf_cost;
mod lifecycle;
mod new_leaves;
mod own_layout;
mod plugin;
mod preview;
mod publisher_writes;
mod schema;
mod script_cost;
mod stuck_subscription;
mod subscribe;

use crate::frame::{Measurement, Seeds};

type Benchmark = fn(&mut Seeds) -> Vec<Measurement>;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("new_leaves", new_leaves::run),
    ("leaf_cost", leaf_cost::run),
    ("lifecycle", lifecycle::run),
    ("script_cost", script_cost::run),
    ("apply_rate", apply_rate::run),
    ("fast_apply", fast_apply::run),
    ("fast_apply_limits", fast_apply_limits::run),
    ("publisher_writes", publisher_writes::run),
    ("stuck_subscription", stuck_subscription::run),
    ("idle_worker", idle_worker::run),
    ("preview", preview::run),
    ("diff", diff::run),
    ("functions", functions::run),
    ("plugin", plugin::run),
    ("fill", fill::run),
    ("subscribe", subscribe::run),
    ("own_layout", own_layout::run),
    ("migration", schema::migration),
    ("one_change", schema::one_change),
    ("empty_database", schema::empty_database),
];
