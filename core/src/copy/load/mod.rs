//! The first copy of a new subscription: whether it can work, what is read, and who loads it.

mod agenda;
mod batch;
mod piece;
mod refusal;

pub use agenda::{Agenda, without_new_subtrees};
pub use batch::{Batch, batches};
pub use piece::{Piece, Source, pieces};
pub use refusal::{check_empty, check_findings, check_plan};

use crate::error::{Error, Result};

const MOST_JOBS: usize = 64;
/// More would seldom be faster, and would use up the publisher's connections unasked.
const MOST_JOBS_BY_DEFAULT: usize = 8;

/// How many workers copy at once.
pub fn jobs(asked: Option<i64>, processors: usize) -> Result<usize> {
    let Some(asked) = asked else { return Ok(processors.clamp(2, MOST_JOBS_BY_DEFAULT)) };
    usize::try_from(asked).ok().filter(|jobs| (1..=MOST_JOBS).contains(jobs)).ok_or_else(|| {
        Error::invalid(format!("{asked} is outside the valid range for argument \"jobs\" (1 .. {MOST_JOBS})"))
    })
}
