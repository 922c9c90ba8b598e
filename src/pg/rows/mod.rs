//! A table's rows in bulk: loading, reading and deleting them, and finding the partition of one.

mod compat;
mod delete;
mod load;
mod route;
mod scan;
mod spill;
mod value;

pub use compat::stop_apply_worker;
pub use delete::{Deleted, delete};
pub use load::{Format, Load};
pub use route::Router;
pub use scan::Snapshot;
pub use spill::{TemporaryFile, maintenance_memory};
pub use value::{Converter, row_encoding};
