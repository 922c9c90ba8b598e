//! The output plugin's options, decisions and JSON.

pub mod json;
pub mod layout;
pub mod line;
pub mod options;
pub mod partition;
pub mod pattern;
pub mod routing;
pub mod row;
pub mod value;
