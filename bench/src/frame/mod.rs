//! What every benchmark shares: clusters, sampling, and the table of results.

mod clusters;
mod measurement;
mod process;
mod sampling;
mod table;

pub use clusters::{Seeds, bound, create_leaf, untuned_pair};
pub use measurement::{Measurement, Target, Unit};
pub use process::Process;
pub use sampling::{median, median_of, seconds, side_by_side};
pub use table::print_table;
