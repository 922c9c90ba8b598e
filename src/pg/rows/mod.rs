//! A table's rows in bulk: loading, reading and deleting them, and finding the partition of one.

mod delete;
mod load;
mod route;
mod scan;
mod spill;
mod value;

pub use delete::{Deleted, delete};
pub use load::Load;
pub use route::Router;

pub use spill::{TemporaryFile, maintenance_memory};
pub use value::{Converter, row_encoding};
