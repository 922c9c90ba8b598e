//! The worker of one followed subscription.

mod membership;
mod polling;
mod progress;
mod reporter;
mod round;
mod source;

pub use round::run;
