//! The publisher's catalogs are ahead of the stream. This says when apply has caught up with them.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::model::{Forest, Lsn, Oid};

/// Longer than the three rounds of the WAL writer in which an asynchronous commit is flushed.
const FLUSH_DELAY: Duration = Duration::from_secs(1);

/// Where the publisher's log and the subscription stood at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    pub at: Instant,
    pub inserted: Lsn,
    pub flushed: Lsn,
    /// Every transaction that committed before this has been applied.
    pub applied: Lsn,
}

/// The point after everything that had committed on the publisher at some moment.
///
/// The flush position misses asynchronous commits, and apply may never reach the insert position,
/// which can lie past a page header or a record that nothing flushes.
#[derive(Debug, Clone, Copy)]
pub struct Barrier {
    set: Position,
    target: Option<Lsn>,
    passed: bool,
}

impl Barrier {
    pub fn new(position: &Position) -> Self {
        Self {
            set: *position,
            target: (position.flushed >= position.inserted).then_some(position.flushed),
            passed: false,
        }
    }

    pub fn is_passed(&mut self, now: &Position) -> bool {
        if self.target.is_none() && (now.flushed >= self.set.inserted || now.at - self.set.at >= FLUSH_DELAY) {
            self.target = Some(now.flushed.min(self.set.inserted));
        }
        self.passed |= self.target.is_some_and(|target| now.applied >= target);
        self.passed
    }

    pub fn age(&self, now: &Position) -> Duration {
        now.at - self.set.at
    }
}

/// Tables whose steps wait for apply. A table that changes again starts its wait again.
#[derive(Debug, Default)]
pub struct Waitlist {
    tables: HashMap<Oid, (u64, Barrier)>,
}

impl Waitlist {
    /// Makes the list these tables, as `publisher` showed them just before `now`.
    pub fn replace(&mut self, tables: impl IntoIterator<Item = Oid>, publisher: &Forest, now: &Position) {
        let entry = |oid| {
            let state = state_of(publisher, oid);
            let earlier = self.tables.get(&oid).filter(|(earlier, _)| *earlier == state);
            (oid, earlier.copied().unwrap_or((state, Barrier::new(now))))
        };
        self.tables = tables.into_iter().map(entry).collect();
    }

    /// The tables that apply has seen in the state that `publisher` shows.
    pub fn passed(&mut self, publisher: &Forest, now: &Position) -> BTreeSet<Oid> {
        let passed = self.tables.iter_mut().filter_map(|(&oid, (state, barrier))| {
            (barrier.is_passed(now) && *state == state_of(publisher, oid)).then_some(oid)
        });
        passed.collect()
    }

    /// Whether apply has passed a table that it had not passed when last asked.
    pub fn newly_passed(&mut self, now: &Position) -> bool {
        let mut open = self.tables.values_mut().filter(|(_, barrier)| !barrier.passed);
        open.any(|(_, barrier)| barrier.is_passed(now))
    }
}

fn state_of(publisher: &Forest, oid: Oid) -> u64 {
    let mut hasher = DefaultHasher::new();
    publisher.table(oid).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(at: Instant, inserted: Lsn, flushed: Lsn, applied: Lsn) -> Position {
        Position { at, inserted, flushed, applied }
    }

    #[test]
    fn a_barrier_waits_for_an_asynchronous_commit() {
        let start = Instant::now();
        let mut barrier = Barrier::new(&position(start, 200, 100, 100));
        assert!(!barrier.is_passed(&position(start, 200, 100, 100)));
        assert!(!barrier.is_passed(&position(start, 300, 250, 199)));
        assert!(barrier.is_passed(&position(start, 900, 900, 200)));
    }

    #[test]
    fn a_barrier_does_not_wait_for_a_record_that_is_never_flushed() {
        let start = Instant::now();
        let mut barrier = Barrier::new(&position(start, 124, 100, 100));
        assert!(barrier.is_passed(&position(start + FLUSH_DELAY, 124, 100, 100)));
    }
}
