//! Bindings that `build.rs` generates. Unlike those of pgrx, they are not guarded against errors.

#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

pub mod server {
    use pgrx::pg_sys::*;
    include!(concat!(env!("OUT_DIR"), "/server.rs"));
}

pub mod libpq {
    include!(concat!(env!("OUT_DIR"), "/libpq.rs"));
}
