//! `preview`, `tree` and `describe`.
