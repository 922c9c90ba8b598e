//! The catalogs as the server itself reads them: through its caches and catalog scans.
//!
//! Nothing here uses SPI or waits for a lock on a user's table. What reads one table or its
//! publications works under the historic snapshot of logical decoding.
//! With no lock, a table may vanish between two calls: it then reads as absent.

mod class;
mod compat;
mod expression;
mod many;
mod partitioning;
mod publication;
mod row;
mod size;

pub use class::{Class, attributes, class, lineage};
pub use many::{Edge, children, classes, each_attribute, identity_indexes, parents, user_classes};
pub use partitioning::{bounds, key_expressions, key_text};
pub use publication::{publication_for, publication_names, whole_publication};
pub use size::{pretty_size, size_if_free};
