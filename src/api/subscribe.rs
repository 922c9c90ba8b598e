//! `subscribe`.
