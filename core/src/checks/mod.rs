//! What `preview`, `diff` and `diagnose` report.

pub mod diagnose;
pub mod diff;
pub mod preview;
