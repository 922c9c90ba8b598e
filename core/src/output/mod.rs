//! The lines of the output plugin.
