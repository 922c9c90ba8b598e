//! The catalogs of this server and of a publisher, read into the model by the same queries.

pub mod apply_monitor;
pub mod apply_settings;
pub mod babelfish;
pub mod cached;
pub mod definitions;
pub mod partman;
pub mod publisher;
mod server;
pub mod subscriber;
pub mod subscription;
pub mod trees;

pub use publisher::{Publisher, Reader, Sender};
pub use server::{Local, STREAM_PUBLICATION, Server, from_json, oids, row, rows, to_json, values};
pub use subscriber::{LocalTables, as_table_owner};
pub use subscription::Subscription;
pub use trees::{Wanted, extras};
