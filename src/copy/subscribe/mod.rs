//! `subscribe`: a new subscription whose first copy is made leaf by leaf, in parallel.
//!
//! The subscription is created disabled, with every leaf that has rows queued for filling. A loader takes a leaf off
//! that queue in the transaction that loads it. So whenever the call ends, each leaf is either whole or still queued,
//! and the filler can do the rest once the subscription is enabled.

mod call;
mod loader;
mod setup;
mod tables;

pub use call::run;
pub use setup::{Arguments, checked_name};
