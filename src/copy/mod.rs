//! Copying rows: filling, `verify` and `resync`, and the first load of `subscribe`.

pub mod fill;
pub mod subscribe;
