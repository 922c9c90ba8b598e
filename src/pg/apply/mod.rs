//! Hooks inside PostgreSQL's own logical replication workers. Each is installed in one process, when that asks for it.

mod incoming;
mod log;
mod omissions;
mod receiver;
mod start;
mod written;

pub use incoming::Incoming;
pub use log::{Listener, Logged, listen};
pub use omissions::Omission;
pub use receiver::{FastPath, Wrapper, accept_inserts, wrap_receiver};
pub use start::{Duty, call_at_start, call_before_commit, is_preloaded, leave, restart};
pub use written::{Counter, count_rows};
