//! The formats on the wire: pgoutput comes in, and JSON goes out.

mod announced;
pub mod apply_stream;
pub mod output;
pub mod pgoutput;
pub mod spool;
