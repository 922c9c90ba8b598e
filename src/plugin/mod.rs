//! The output plugin.
