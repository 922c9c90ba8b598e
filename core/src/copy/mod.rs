//! Comparing, repairing and loading rows.

pub mod checksum;
pub mod fill;
pub mod load;
pub mod progress;
pub mod shadow;
pub mod source;

pub use fill::*;
pub use load::*;
pub use progress::{Phase, Progress};
pub use shadow::*;
pub use source::{CopyPurpose, LeafCopy, ReadAccess};
