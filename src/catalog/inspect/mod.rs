//! What `diff` and `diagnose` read beyond the trees.
