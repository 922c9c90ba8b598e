//! What a set of publications sends of each table, in words for a person.

mod coverage;
mod identity;
pub mod outline;
mod reason;
mod rows;
mod warning;

pub use rows::{PreviewRow, Previewer};
pub use warning::safe_flip;
