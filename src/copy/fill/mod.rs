//! Filling, `verify` and `resync`: one shadow copy, while replication goes on.
//!
//! A `job` takes one snapshot of the publisher and one `feed` of its changes, and runs a `task`
//! for each unit. A task compares, and then may `repair`. `backlog` gives the tasks of automatic
//! filling, and `asked` those of a user.

mod asked;
mod backlog;
mod feed;
mod gauge;
mod job;
mod progress;
mod repair;
mod shape;
mod source;
mod stall;
mod supervise;
mod task;
mod worker;

use std::time::Duration;

use partrep_core::copy::shadow::Resources;

use partrep_core::model::Table;

pub use self::asked::{Line, Request, compare, resync, serve_resync};
pub use self::backlog::work_off;
pub use self::progress::{Progress, progress};
pub use self::supervise::{Filling, supervise};
use crate::catalog::subscription::Subscription;
use crate::follow::steps::acting_as;
use crate::pg::error::allow_cancel;
use crate::pg::role;
use crate::pg::rows::TemporaryFile;

/// The pause between two looks at something that we wait for.
const POLL: Duration = Duration::from_millis(5);
/// How long a table may be out of reach before that is an error.
const PATIENCE: Duration = Duration::from_secs(60);

fn as_owner<T>(subscription: &Subscription, table: &Table, body: impl FnOnce() -> T) -> T {
    role::run_as(acting_as(subscription, &table.owner), body)
}

fn resources() -> Resources {
    Resources { memory: crate::pg::rows::maintenance_memory(), create_file: TemporaryFile::create, allow_cancel }
}
