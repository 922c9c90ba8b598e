//! Stored values as their types' output functions print them, without calling those.
//!
//! A formatter that returns `None` leaves the value to the output function, and what it wrote so
//! far to be discarded.

mod jsonb;
mod numeric;
mod scalar;
mod time;

pub use jsonb::jsonb;
pub use numeric::{is_finite, numeric};
pub use scalar::{append_start, boolean, hex, integer, lsn, uuid};
pub use time::{date, timestamp, timestamptz};
