//! Subscribe.
