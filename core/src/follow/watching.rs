//! Whether we see the stream inside apply, and when what went by unseen can be read from the catalogs.

use serde::{Deserialize, Serialize};

use super::{LogPosition, Source};

/// What one round finds of a subscription's apply worker.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyWorker {
    /// The library is not preloaded, or the extension is not updated.
    #[default]
    Unwatchable,
    Absent,
    /// It is too early to tell whether we will see its stream.
    Starting,
    Unwatched,
    Watched,
}

impl ApplyWorker {
    pub fn goes_unseen(self) -> bool {
        matches!(self, Self::Unwatchable | Self::Unwatched)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watching {
    /// Whether we see the stream and apply's errors, or will when apply runs.
    pub is_on: bool,
    last: ApplyWorker,
    /// If a restart has not brought us into apply, another would not either.
    has_restarted: bool,
}

impl Watching {
    /// Returns whether apply should be restarted.
    pub fn observe(&mut self, worker: ApplyWorker) -> bool {
        let should_restart = worker == ApplyWorker::Unwatched && !self.has_restarted;
        self.has_restarted = should_restart || self.has_restarted && worker != ApplyWorker::Watched;
        if worker != ApplyWorker::Starting {
            self.is_on = !worker.goes_unseen();
        }
        self.last = worker;
        should_restart
    }

    /// `None` while that is open.
    pub fn source(&self, wants_events: bool) -> Option<Source> {
        let source = if wants_events && self.is_on { Source::Stream } else { Source::Catalog };
        (self.last != ApplyWorker::Starting).then_some(source)
    }
}

/// A transaction that apply has met can be invisible on the publisher until all older ones have ended.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visibility {
    #[default]
    Unknown,
    /// The transactions before this one have yet to end.
    Awaiting(u64),
    Visible,
}

impl Visibility {
    /// Returns whether it has just become visible. The first position must have been read after apply met it.
    pub fn observe(&mut self, log: &LogPosition) -> bool {
        let next = match *self {
            Self::Unknown => log.next_transaction,
            Self::Awaiting(next) => next,
            Self::Visible => return false,
        };
        *self = if log.oldest_running >= next { Self::Visible } else { Self::Awaiting(next) };
        *self == Self::Visible
    }
}

#[cfg(test)]
mod tests {
    use super::ApplyWorker::*;
    use super::*;

    #[test]
    fn apply_is_restarted_once_until_that_has_helped() {
        let mut watching = Watching::default();
        let restarts = [Unwatched, Absent, Starting, Unwatched, Watched, Unwatched].map(|it| watching.observe(it));
        assert_eq!(restarts, [true, false, false, false, false, true]);
    }

    #[test]
    fn a_starting_worker_decides_nothing() {
        let mut watching = Watching::default();
        let seen = [Starting, Watched, Starting, Absent, Unwatched, Starting, Unwatchable].map(|worker| {
            watching.observe(worker);
            (watching.is_on, watching.source(true))
        });
        let (stream, catalog) = ((true, Some(Source::Stream)), (false, Some(Source::Catalog)));
        assert_eq!(seen, [(false, None), stream, (true, None), stream, catalog, (false, None), catalog]);
    }

    #[test]
    fn later_transactions_do_not_prolong_the_wait() {
        let mut visibility = Visibility::default();
        let news = [(5, 9), (8, 20), (9, 30), (30, 30)].map(|(oldest_running, next_transaction)| {
            visibility.observe(&LogPosition { oldest_running, next_transaction, ..LogPosition::default() })
        });
        assert_eq!(news, [false, false, true, false]);
    }
}
