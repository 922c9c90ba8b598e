//! Filling, `verify` and `resync`: one shadow copy, while replication goes on.
//!
//! `filler` and `request` say which tables to work on. `run` opens a `job`, which has one snapshot of the publisher
//! and one `stream` of its changes, and runs a `task` for each group of leaves. A task compares, and may `repair`.

mod apply_position;
mod ddl;
mod filler;
mod job;
mod local;
mod repair;
mod request;
mod run;
mod source;
mod stall;
mod stream;
mod task;

pub use request::{resync, verify};
