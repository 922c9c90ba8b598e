//! The catalogs as the server itself reads them: through its caches and catalog scans.
//!
//! Nothing here uses SPI or locks a user's table, and all of it works under the historic snapshot
//! of logical decoding. With no lock, a table may vanish between two calls: it then reads as absent.

mod class;
mod compat;
mod publication;
mod row;

pub use class::{Class, attributes, class, lineage, parent, schema_name};
pub use publication::{publication_for, publications_for};
