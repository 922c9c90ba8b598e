//! Logical decoding: an output plugin's callbacks, and what they may read and write.
//!
//! Every row passes through here, so calls into the server are few, and share a guard where they can.

mod callbacks;
mod compat;
mod encoding;
mod filter;
mod invalidation;
mod memory;
mod moment;
mod output;
mod row;
mod table;
mod value;
mod zone;

pub use callbacks::{Change, Plugin, ServerSyntax, Setup, register, timestamp_text};
pub use encoding::Encoding;
pub use filter::RowFilter;
pub use invalidation::{Listener, Stale};
pub use moment::{Attachment, Moment};
pub use output::Output;
pub use row::{Row, RowReader};
pub use table::{Column, Table};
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
