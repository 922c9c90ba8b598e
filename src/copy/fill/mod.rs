//! Filling, `verify` and `resync`: one shadow copy, while replication goes on.
//!
//! `filler` and `request` say which tables to work on. `run` first compares their `checksums`. For the rest it opens a
//! `job`, which has one snapshot of the publisher and one `stream` of its changes, and runs a `task` for each of the
//! `groups` of leaves. A task compares, and may `repair`.

mod apply_position;
mod checksums;
mod ddl;
mod filler;
mod groups;
mod job;
mod local;
mod repair;
mod request;
mod run;
mod runners;
mod source;
mod stall;
mod stream;
mod task;

pub use request::{dry_run, resync, verify};
