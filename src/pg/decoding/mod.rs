//! Logical decoding: an output plugin's callbacks, and what they may read and write.
//!
//! Every row passes through here, so calls into the server are few, and share a guard where they can.

mod callbacks;

mod filter;
mod invalidation;

mod output;
mod row;
mod running;
mod table;
mod value;
mod zone;

pub use callbacks::{Place, Plugin, RowChange, register, timestamp_text};

pub use filter::RowFilter;
pub use invalidation::{Commands, Invalidations, Listener};

pub use output::ServerSink;
pub use row::RowReader;
pub use running::{has_catalogs, unless_aborted};
pub use table::OpenTable;
pub use value::Encoders;
