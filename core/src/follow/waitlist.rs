//! The publisher's catalogs are ahead of the stream. This says when apply has caught up with a table.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::{Barrier, Position};
use crate::model::{Forest, Oid};

/// Tables whose steps wait for apply. A table that changes again starts its wait again.
#[derive(Debug, Default, Serialize, Deserialize)]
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
            (barrier.is_passed_by(now.applied_here(), now) && *state == state_of(publisher, oid)).then_some(oid)
        });
        passed.collect()
    }

    /// Whether apply has passed a table that it had not passed when last asked.
    pub fn newly_passed(&mut self, now: &Position) -> bool {
        let mut open = self.tables.values_mut().filter(|(_, barrier)| !barrier.passed);
        open.any(|(_, barrier)| barrier.is_passed_by(now.applied_here(), now))
    }
}

fn state_of(publisher: &Forest, oid: Oid) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        publisher.table(oid),
        publisher.user_type(oid),
        publisher.sequence(oid),
    ))
}
