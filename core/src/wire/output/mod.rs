//! The output plugin's options, decisions and JSON.

mod column;
mod ddl;
mod format_1;
pub mod json;
pub mod layout;
mod line;
mod message;
pub mod options;
pub mod partition;
pub mod pattern;
pub mod routing;
pub mod row;
pub mod value;

pub use column::OutputColumn;
pub use column::{Field, RowValues};
pub use ddl::{Shape, TableEvent, table_events};
pub use layout::{RowLayout, TableNames};
pub use line::Writer;
pub use message::{LogicalMessage, Outcome, Sink, Start, Transaction};
pub use options::{Include, PluginOptions, Style, Syntax};
pub use partition::{CommandId, PartitionAction, PartitionEvent, events_between};
pub use routing::{Lineage, destination, filtered, truncation};
pub use row::ChangeLine;
