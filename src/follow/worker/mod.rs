//! The worker of one followed subscription.

mod polling;
mod progress;
mod reporter;
mod round;
mod schedule;
mod source;

pub use round::run;
