//! What `preview`, `diff` and `diagnose` report.

mod decoding;
pub mod diagnose;
pub mod diff;
pub mod identity;
pub mod preview;
