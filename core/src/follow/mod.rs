//! What a followed subscription remembers, and how its progress and health are judged.

mod apply;
mod health;
mod options;
mod progress;

pub use apply::Apply;
pub use health::{Observation, Problem, State, Verdict};
pub use options::{Source, SourceOption, parse_option};
pub use progress::{Barrier, Position, Waitlist};
