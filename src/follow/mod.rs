//! Following a publisher's partitions: from its stream, and from its catalogs.

pub mod capture;
pub mod execute;
pub mod launcher;
pub mod perform;
pub mod reconcile;
pub mod registration;
pub mod stand_in;
pub mod stream;
pub mod triggers;
pub mod worker;
