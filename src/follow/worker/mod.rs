//! The worker of one followed subscription.

mod polling;
mod reporter;
mod round;
mod source;

pub use round::run;
