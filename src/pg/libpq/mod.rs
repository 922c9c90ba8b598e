//! A connection to a publisher. Its waits can be cancelled and have a deadline.
//!
//! The server's own client, libpqwalreceiver, takes a WAL sender slot on 15 and 16, has no
//! timeouts, and cannot pass parameters.

mod connection;
mod copy;

pub use connection::{Address, Connection};
pub use copy::{Data, Received};
