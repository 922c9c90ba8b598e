//! The first copy of a new subscription: whether it can work, which tables are made, and who loads what.

mod batch;
mod pending;
mod refusal;
mod stored;

pub use batch::{Batch, batches, jobs};
pub use pending::{PendingTasks, without_new_subtrees};
pub use refusal::{check_empty, check_findings, check_plan};
pub use stored::{LoadPlan, UnfinishedSubscribe};
