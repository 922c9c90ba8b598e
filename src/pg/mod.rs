//! Safe wrappers around the server and libpq. All `unsafe` code is here.
//!
//! An error of the server unwinds through Rust as a panic. The abort that follows restores
//! settings, the current user and SPI, so the wrappers leave those alone while unwinding.

#[macro_use]
pub mod entry;

pub mod apply;
pub mod batch;
pub mod cache;
pub mod call;
pub mod compat;
pub mod datum;

pub mod decoding;
pub mod drop_guard;
pub mod encoding;
pub mod error;
mod executor;
pub mod expression;
pub mod heap;
pub mod libpq;
pub mod lock;
mod memory;
pub mod partition;
pub mod procedure;
pub mod process;
pub mod relation;
pub mod role;
pub mod rows;
mod sender;
pub mod settings;
pub mod spi;
pub mod subscription;
mod sys;
pub mod text;
pub mod watch;
pub mod xact;

pub use cache::{CatalogSnapshot, current_command};
pub use call::{Call, Text, required};
pub use compat::SERVER_VERSION;
pub use datum::Value;

pub use decoding::*;
pub use encoding::Encoding;
pub use error::{OrRaise, allow_cancel, log, notice, raise, warn};
pub use libpq::{Address, Connection, Data, Received};
pub use lock::{Excluding, Purpose, SessionLock};
pub use procedure::Procedure;
pub use process::{Assignment, Worker, WorkerGroup};
pub use rows::{Converter, Deleted, Load, Router, TemporaryFile};
pub use xact::{Snapshot, step};

pgrx::pg_module_magic!();

#[cfg(any(test, feature = "pg_test"))]
mod tests;
