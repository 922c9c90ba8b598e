//! What `preview`, `diff` and `diagnose` report.

pub mod diagnose;
pub mod diff;
pub mod identity;
pub mod preview;
