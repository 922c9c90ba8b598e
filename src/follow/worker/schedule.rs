//! When the follower reads the catalogs: only after they have changed, and never for more than a
//! small share of the time.

use std::time::{Duration, Instant};

use crate::catalog::{Server, trees};

/// A fingerprint may take one part in this many of a server's time.
const FINGERPRINT_SHARE: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(10);

/// The time at which something costly may be done again.
#[derive(Default)]
pub struct Rest(Option<Instant>);

impl Rest {
    /// After work that began at `started` and may take one part in `share` of the time.
    pub fn after(started: Instant, share: u32, at_least: Duration) -> Self {
        Self(Some(Instant::now() + (started.elapsed() * share).min(LONGEST_REST).max(at_least)))
    }

    pub fn is_over(&self) -> bool {
        self.0.is_none_or(|end| Instant::now() >= end)
    }
}

/// Notices changes to one server's catalogs.
#[derive(Default)]
pub struct Watch {
    activity: String,
    fingerprint: String,
    rest: Rest,
}

impl Watch {
    /// Has the next look read the fingerprint, if anything may have changed.
    pub fn wake(&mut self) {
        self.rest = Rest::default();
    }

    /// `activity` is free to get, and stays the same while the catalogs certainly do.
    pub fn has_changed(&mut self, server: &dyn Server, activity: String) -> bool {
        if activity == self.activity || !self.rest.is_over() {
            return false;
        }
        let started = Instant::now();
        let fingerprint = trees::fingerprint(server);
        let changed = fingerprint != self.fingerprint;
        *self = Self { activity, fingerprint, rest: Rest::after(started, FINGERPRINT_SHARE, Duration::ZERO) };
        changed
    }
}
