//! Keeps repeated work to a small share of the time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;

const MAX_BACK_OFF: Duration = Duration::from_secs(10);

/// The time at which something costly may be done again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BackOff(Option<Moment>);

impl BackOff {
    /// After work that began at `started` and may take one part in `share` of the time.
    pub fn after(started: Moment, share: u32, at_least: Duration) -> Self {
        Self(Some(Moment::now() + (started.elapsed() * share).min(MAX_BACK_OFF).max(at_least)))
    }

    pub fn is_over(&self) -> bool {
        self.0.is_none_or(|end| Moment::now() >= end)
    }
}
