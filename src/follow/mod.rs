//! Following a publisher's partitions: from its stream, and from its catalogs.

mod announced;
mod babelfish;
pub mod builder;
mod contention;
pub mod control;
mod counts;
pub mod executor;
pub mod filler;
pub mod growth;
mod inbox;
pub mod launcher;
pub mod membership;
mod omissions;
mod outbox;
mod placing;
pub mod reconcile;
pub mod registration;
pub mod retention;
pub mod script;
pub mod sequences;
pub mod slots;
pub mod steps;
pub mod stream;
pub mod triggers;
mod truncation;
pub mod watcher;
pub mod worker;
