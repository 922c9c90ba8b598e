//! Fast apply: which frames we apply ourselves, which transactions share a commit, and when a sender writes.

mod backlog;
mod covered;
pub mod expired;
mod frame;
mod input;
mod merge;
mod places;
mod row;
mod sending;
mod slow_path;

pub use backlog::Backlog;
pub use covered::Covered;
pub use frame::{Kind, is_behind, transaction_tables};
pub use input::Input;
pub use merge::Merge;
pub use places::{Place, Places};
pub use row::{Field, Fields, Row};
pub use sending::SendBuffer;
pub use slow_path::{SlowPath, Trees};
