//! Copying rows: filling, `verify` and `resync`, and the first load of `subscribe`.

mod access;
pub mod cutover;
pub mod fill;
mod leaves;
pub mod subscribe;
