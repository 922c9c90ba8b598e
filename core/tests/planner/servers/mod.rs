//! A publisher and a subscriber in memory.

mod bounds;
mod database;
mod ddl;
mod execute;
mod fixes;
mod pair;
mod publisher;
mod subscriber;

pub use bounds::{expression_key, hash, key, keys, list, range};
pub use database::{Database, Outcome, Row, name};
pub use ddl::column;
pub use fixes::{fixes, summaries};
pub use pair::{Mode, Pair, Source, actions};
pub use subscriber::{OTHER_SUBSCRIPTION, SUBSCRIPTION};
