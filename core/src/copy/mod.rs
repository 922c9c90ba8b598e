//! Comparing, repairing and loading rows.

pub mod load;
pub mod shadow;
