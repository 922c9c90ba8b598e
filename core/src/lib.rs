//! Every decision of pg_partrep, as plain functions over plain values. Nothing here needs a server.

pub mod error;
pub mod event;
pub mod finding;
pub mod follow;
pub mod layout;
pub mod model;
pub mod pgoutput;
pub mod plan;
pub mod resolve;
pub mod sql;
