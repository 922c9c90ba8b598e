//! When a step is safe, how far apply has come, and how healthy a subscription is.

mod babelfish;
mod back_off;
mod catalog_source;
mod cutover;
mod evidence;
mod failure;
mod health;
mod lag;
mod membership;
mod moment;
mod monitor;
mod observation;
mod options;
mod outline;
mod pacing;
mod position;
mod results;
mod slots;
mod waitlist;
mod watching;

pub use babelfish::{FollowedPartitioning, PartitioningChange};
pub use back_off::BackOff;
pub use catalog_source::{CatalogSource, Hints};
pub use cutover::{CutoverRow, CutoverState, WayBack};
pub use evidence::NewPartitions;
pub use failure::{Failure, Stall};
pub use health::{Problem, State, Verdict};
pub use lag::{Lag, LockWait};
pub use membership::{LocalFile, Membership, Memberships};
pub use moment::Moment;
pub use monitor::ApplyMonitor;
pub use observation::Observation;
pub use options::{Source, SourceOption, parse_option};
pub use outline::complete_outline;
pub use pacing::Pause;
pub use position::{ApplyStatus, Barrier, LogPosition, Position};
pub use results::{
    Capture, MOST_PASSES, Reconciled, Summary, TaskResult, TaskState, failed_definitions, is_local_change, run_passes,
    run_tasks,
};
pub use slots::{Seat, Slots, TURN, Turns, take_turns};
pub use watching::{ApplyWorker, Visibility, Watching};
