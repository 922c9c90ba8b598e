//! Everything that is stored.

pub mod copying;
pub mod following;
pub mod history;
pub mod progress;
pub mod relations;
pub mod report;
pub mod stand_in;
pub mod store;
pub mod table_map;
pub mod tree_options;
