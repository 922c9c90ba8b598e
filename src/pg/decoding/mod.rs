//! Logical decoding: an output plugin's callbacks, and what they may read and write.
//!
//! Every row passes through here, so calls into the server are few, and share a guard where they can.

mod callbacks;

mod filter;
mod invalidation;

mod output;
mod row;
mod table;
mod value;
mod zone;

pub use callbacks::{Plugin, RowChange, register, timestamp_text};

pub use filter::RowFilter;
pub use invalidation::{Invalidations, Listener};

pub use output::ServerSink;
pub use row::RowReader;
pub use table::OpenTable;
pub use value::Encoders;

/// Exports a [`Plugin`] as this library's output plugin.
macro_rules! output_plugin {
    ($plugin:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn _PG_output_plugin_init(callbacks: &mut pgrx::pg_sys::OutputPluginCallbacks) {
            $crate::pg::decoding::register::<$plugin>(callbacks)
        }
    };
}

pub(crate) use output_plugin;
