//! Which tables a fill, `verify` or `resync` works on, what it reports, and when it waits or tries again.

mod backlog;
mod request;
mod retry;
mod stall;

pub use backlog::FillQueue;
pub use request::{RepairRequest, RequestResults, TableResult};
pub use retry::{RetryState, fill_problem};
pub use stall::{ApplyWait, Expecting};
