//! `verify` and `resync`.
