//! This server's catalogs, read as PostgreSQL itself reads them: through its system caches and index scans.
//!
//! Nothing here uses SPI or waits for a lock on a user's table, so it also works during logical decoding.
//! With no lock, a table may be dropped between two calls. It then reads as absent.

mod expression;
mod index;
mod partitioning;
mod publication;
mod shape;
mod size;
mod snapshot;
mod table;

pub(super) use expression::context_for;
pub use size::{pretty_size, size_if_free};
pub use snapshot::{CatalogSnapshot, current_command};
