//! Logical decoding, for the output plugin.
