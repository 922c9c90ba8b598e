//! Everything that is stored.

#[macro_use]
pub mod store;

pub mod copying;
pub mod following;
pub mod history;
pub mod progress;
pub mod relations;
pub mod report;

pub mod table_map;
pub mod tree_options;
