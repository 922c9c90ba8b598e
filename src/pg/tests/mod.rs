//! Tests of the wrappers, which run inside a server: `cargo pgrx test`.

mod call;
mod heap;
mod lock;
mod partition;
mod role;
mod rows;
mod settings;
mod spi;
mod support;
mod text;
mod xact;
