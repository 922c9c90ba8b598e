//! How many rows apply has written to each table, for `subscription_state`.

use std::cell::RefCell;
use std::time::Duration;

use partrep_core::follow::{BackOff, Moment};
use partrep_core::model::Oid;
use rustc_hash::FxHashMap;

use crate::catalog::{Local, oids};
use crate::pg::apply::{self, Counter, Duty};
use crate::state::Note;

/// Publishing may take one part in this many of the time.
const PUBLISHING_SHARE: u32 = 200;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

type Counts = FxHashMap<Oid, [i64; 3]>;

struct Unpublished {
    subscription: Oid,
    counts: Counts,
    next: BackOff,
}

thread_local! {
    /// Leaked, since it is needed after this thread's destructors may have run.
    static UNPUBLISHED: RefCell<Option<&'static mut Unpublished>> = const { RefCell::new(None) };
}

/// In a transaction. Without the note, `subscription_state` only says less.
pub fn start(subscription: Oid, duty: Duty) {
    if duty == Duty::Leader {
        let counted = Vec::from_iter(Note::AppliedRows.read::<Counts>(subscription).unwrap_or_default().into_keys());
        let sql = "SELECT id FROM unnest($1::int8[]) id WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = id::oid)";
        let dropped = if counted.is_empty() { Vec::new() } else { oids(&Local, sql, &[&counted.as_slice()]) };
        let forget = |counts: &mut Counts| dropped.iter().for_each(|table| _ = counts.remove(table));
        let _ = Note::AppliedRows.update(subscription, forget);
    }
    let unpublished = Unpublished { subscription, counts: Counts::default(), next: BackOff::default() };
    UNPUBLISHED.set(Some(Box::leak(Box::new(unpublished))));
    let add =
        |table, rows| UNPUBLISHED.with_borrow_mut(|it| it.iter_mut().for_each(|it| add(&mut it.counts, table, rows)));
    apply::count_rows(Counter { add, publish });
}

fn add(counts: &mut Counts, table: Oid, rows: [i64; 3]) {
    counts.entry(table).or_default().iter_mut().zip(rows).for_each(|(count, more)| *count += more);
}

fn publish(is_last: bool) {
    UNPUBLISHED.with_borrow_mut(|state| {
        let Some(state) = state.as_mut().filter(|it| !it.counts.is_empty() && (is_last || it.next.is_over())) else {
            return;
        };
        let (started, new) = (Moment::now(), state.counts.drain());
        let _ = Note::AppliedRows.update(state.subscription, |all| new.for_each(|(table, rows)| add(all, table, rows)));
        state.next = BackOff::after(started, PUBLISHING_SHARE, SHORTEST_INTERVAL);
    });
}
