//! pg_partrep: keeps a logical replication subscriber's partition trees in step with its publisher.
//!
//! A module imports only from those listed before it, and the entry points not from each other.

#[macro_use]
#[allow(unsafe_code)]
mod pg;

mod catalog;

mod ops;

mod api;
mod plugin;
mod trigger;
mod worker;

on_load!(|| {
    pg::settings::define();
    worker::register_launcher();
});
