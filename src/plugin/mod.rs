//! The output plugin: one line of JSON for each change.

mod decoder;
mod events;
mod tables;
