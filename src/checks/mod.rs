//! Reads what `diff`, `diagnose` and `subscription_state` judge.

pub mod diagnose;
pub mod diff;
pub mod health;
pub mod preview;
