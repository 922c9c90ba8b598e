//! Every decision of pg_partrep, as plain functions over plain values. Nothing here needs a server.
//!
//! A module imports only from those listed before it.

#[macro_use]
pub mod error;

pub mod sql;

pub mod model;

pub mod plan;

pub mod apply;

pub mod follow;

pub mod checks;

pub mod copy;

pub mod wire;
