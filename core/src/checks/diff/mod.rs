//! Where a subscriber disagrees with its publisher, and what to run about it.
//!
//! The planner cannot mend a missing root or a leaf with another bound. Those are reported first,
//! and mended in the overlay. The planner then works on the overlay, and the remaining checks on
//! the pairs that it has found, so that each fix can count on those before it.

mod access;
mod babelfish;
mod bounds;
mod columns;
mod definitions;
mod differ;
mod gaps;
mod identity;
mod input;
mod leftovers;
mod publications;
mod roots;
mod rows;
mod run;
mod sequences;
mod steps;

pub use input::{ColumnRule, Denial, LocalState, Probe, Subscribed};
pub use run::{diff, with_fixes_of_diff};
