//! Hooks inside PostgreSQL's own logical replication workers. Each is installed in one process, when that asks for it.

mod errors;
mod receiver;
mod start;

pub use errors::{Logged, call_on_error};
pub use receiver::{Wrapper, accept_inserts, wrap_receiver};
pub use start::{Duty, call_at_start, is_preloaded, restart};
