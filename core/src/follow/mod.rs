//! What a followed subscription remembers, and how its progress and health are judged.

mod health;
mod options;
mod progress;
mod record;

pub use health::{Observation, Problem, State, Verdict};
pub use options::{OnRemove, Source, SourceOption, parse_option};
pub use progress::{Barrier, Position, Stall, Waitlist};
pub use record::{Backlog, Keys, Place, Record, Work};
