//! Following a publisher's partitions: from its stream, and from its catalogs.

pub mod capture;
pub mod control;
pub mod executor;
mod filler;
pub mod launcher;
pub mod reconcile;
pub mod registration;
pub mod steps;
pub mod stream;
pub mod triggers;
pub mod worker;
