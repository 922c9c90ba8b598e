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

pub use layout::{Field, OutputColumn, RowLayout, TableNames};
pub use line::{ChangeLine, LogicalMessage, Sink, Transaction, Writer};
pub use options::{Include, PluginOptions, Syntax};
pub use partition::{CommandId, PartitionAction, PartitionEvent, events_between};
pub use routing::{Lineage, destination, filtered, truncation};
