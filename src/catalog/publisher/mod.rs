//! A publisher, over connections of our own.

mod connection;
pub mod lookup;
mod replication;
mod session;
mod snapshot;

pub use connection::Publisher;
pub use replication::Sender;
pub use snapshot::Reader;
