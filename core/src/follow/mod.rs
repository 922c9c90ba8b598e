//! When a step is safe, how far apply has come, and how healthy a subscription is.

mod back_off;
mod catalog_source;
mod evidence;
mod health;
mod monitor;
mod observation;
mod options;
mod position;
mod results;
mod waitlist;

pub use back_off::BackOff;
pub use catalog_source::{CatalogSource, Hints};
pub use evidence::NewPartitions;
pub use health::{Problem, State, Verdict};
pub use monitor::ApplyMonitor;
pub use observation::Observation;
pub use options::{Source, SourceOption, parse_option};
pub use position::{ApplyStatus, Barrier, LogPosition, Position};
pub use results::{Reconciled, Summary, TaskResult, TaskState, run_tasks};
