//! Comparing, repairing and loading rows.

pub mod fill;
pub mod load;
pub mod progress;
pub mod shadow;
pub mod source;
