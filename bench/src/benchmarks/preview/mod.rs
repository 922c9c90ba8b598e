//! Nothing is measured yet.

use crate::frame::{Measurement, Seeds};

pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    Vec::new()
}
