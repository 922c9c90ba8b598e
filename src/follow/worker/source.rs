//! Switching between the catalogs and the stream.
//!
//! Decoding fails for ever on a change that is older than one of the subscription's publications.
//! So before joining, every transaction that was open when ours was seen has to end, and the slot
//! has to pass that point.

use std::time::{Duration, Instant};

use partrep_core::error::Result;
use partrep_core::follow::{Barrier, Position, Source, SourceOption, Summary};

use crate::catalog::{Subscription, apply_monitor};
use crate::follow::stream;
use crate::pg::{Purpose, lock, process, step};
use crate::state::Following;

/// How long a join is expected to take on a quiet publisher.
const EXPECTED_JOIN: Duration = Duration::from_secs(2);

enum Awaiting {
    Transactions { before: u64 },
    Slot(Barrier),
}

#[derive(Default)]
pub struct Switch {
    joining: Option<(Awaiting, Instant)>,
}

impl Switch {
    pub fn is_eager(&self) -> bool {
        self.joining.as_ref().is_some_and(|(_, since)| since.elapsed() < EXPECTED_JOIN)
    }

    /// `summary` must be older than `position`. Returns whether it has joined now.
    pub fn join(
        &mut self,
        subscription: &Subscription,
        following: &mut Following,
        summary: &Summary,
        position: &Position,
    ) -> Result<bool> {
        // A table sync that is under way decodes from a slot of its own, which may be older.
        let wanted = following.source == Source::Catalog && is_offered(following, summary) && summary.copying == 0;
        if !wanted || !step(|| stream::can_receive(subscription))? {
            self.joining = None;
            return Ok(false);
        }
        if !self.is_slot_ready(position) || !change(following, stream::join)? {
            return Ok(false);
        }
        self.joining = None;
        // An idle apply worker would restart only after confirming the next transaction, event and all.
        let apply = step(|| apply_monitor::status(subscription.oid))?;
        if let Some(pid) = apply.pid.filter(|_| !subscription.lists_stream()) {
            apply_monitor::wait(EXPECTED_JOIN, || {
                process::wake(pid);
                (!process::is_running(pid)).then_some(())
            });
        }
        Ok(true)
    }

    fn is_slot_ready(&mut self, position: &Position) -> bool {
        let log = &position.log;
        let begin = || (Awaiting::Transactions { before: log.next_transaction }, Instant::now());
        let (awaiting, _) = self.joining.get_or_insert_with(begin);
        if matches!(awaiting, Awaiting::Transactions { before } if log.oldest_running >= *before) {
            *awaiting = Awaiting::Slot(Barrier::new(position));
        }
        let Awaiting::Slot(barrier) = awaiting else { return false };
        barrier.is_passed_by(position.confirmed(), position)
    }

    /// Leaves the stream if it is no longer offered, wanted or set up.
    pub fn leave(&self, subscription: &Subscription, following: &mut Following, summary: &Summary) -> Result<()> {
        let is_set_up = |now: Subscription| stream::is_joined(&now) && stream::can_receive(&now);
        let works = || Subscription::with_oid(subscription.oid).is_some_and(is_set_up);
        let offered = is_offered(following, summary);
        let leaves = match following.source {
            Source::Stream => !offered || !step(works)?,
            Source::Catalog => !offered && subscription.lists_stream() && subscription.publications.len() > 1,
        };
        if leaves {
            change(following, stream::leave)?;
        }
        Ok(())
    }
}

fn is_offered(following: &Following, summary: &Summary) -> bool {
    summary.publishing && following.wanted_source != SourceOption::Catalog
}

/// Returns false if the user has changed the options meanwhile.
fn change(following: &mut Following, how: fn(&Subscription, &mut Following)) -> Result<bool> {
    let oid = following.subscription;
    let changed = step(|| {
        lock::exclusive(Purpose::Trees, oid);
        let mut stored = Following::of(oid).filter(|stored| stored == following)?;
        how(&Subscription::with_oid(oid)?, &mut stored);
        Some(stored)
    })?;
    Ok(changed.map(|changed| *following = changed).is_some())
}
