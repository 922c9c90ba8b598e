//! Fast apply: which frames we apply ourselves, which transactions share a commit, and when a sender writes.

mod frame;
mod merge;
mod places;
mod sending;
mod slow_path;

pub use frame::{Kind, is_behind, row_message, transaction_tables};
pub use merge::Merge;
pub use places::{Place, Places};
pub use sending::SendBuffer;
pub use slow_path::{SlowPath, Trees};
