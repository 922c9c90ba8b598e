//! The planner and `diff`, tested on servers in memory.
//!
//! Unless a test says otherwise, both sides start with `t(t_0 0..10, t_1 10..20)`, which holds rows 5 and 15.

mod adding;
mod columns;
mod diff;
mod known_faults;
mod layouts;
mod maintaining;
mod random;
mod removing;
mod rendering;
mod servers;
mod stand_ins;
mod timing;

/// An empty list of actions, findings or fixes.
const NOTHING: [&str; 0] = [];
