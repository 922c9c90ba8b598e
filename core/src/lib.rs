//! Every decision of pg_partrep, as plain functions over plain values. Nothing here needs a server.

pub mod diagnose;
pub mod diff;
pub mod error;
pub mod event;
pub mod finding;
pub mod follow;
pub mod layout;
pub mod load;
pub mod model;
pub mod output;
pub mod pgoutput;
pub mod plan;
pub mod preview;
pub mod resolve;
pub mod shadow;
pub mod sql;
