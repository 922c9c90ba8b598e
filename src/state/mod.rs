//! Everything that is stored.

#[macro_use]
pub mod store;

pub mod copying;
pub mod doubts;
pub mod following;
pub mod gaps;
pub mod history;
pub mod notes;
pub mod progress;
pub mod relations;
pub mod report;
pub mod sequences;
pub mod table_map;
pub mod tree_options;

pub use following::Following;
pub use gaps::{Gap, RanUnwatched, Watched};
pub use notes::Note;
pub use progress::ProgressReporter;
pub use relations::outbox;
pub use report::Report;
pub use store::NONE;
pub use table_map::{Mappings, StandIn};
pub use tree_options::TreeOptions;

#[cfg(any(test, feature = "pg_test"))]
mod tests;
