//! Where tree changes come from, and whether any have gone by unnoticed.

use partrep_core::error::Result;
use partrep_core::follow::{ApplyWorker, Barrier, Observation, Position, SourceOption, Visibility};
use serde::{Deserialize, Serialize};

use crate::catalog::{Subscription, apply_monitor};
use crate::follow::{inbox, outbox, watcher};
use crate::pg::{Purpose, apply, lock, step};
use crate::state::{Following, Gap, NONE, RanUnwatched, Watched, doubts, store};

#[derive(Default, Serialize, Deserialize)]
pub struct Switch {
    /// As stored when the round began.
    watched: Option<Watched>,
    /// The gaps that are being closed, and whether the catalogs show the transactions that caused them.
    gaps: Option<(Vec<Gap>, Visibility)>,
    /// After the last event that the outbox can bring.
    outbox_end: Option<Barrier>,
}

impl Switch {
    /// Before the publisher's position is read.
    pub fn read_gaps(&mut self, subscription: &Subscription, seen: &mut Observation) -> Result<()> {
        if self.gaps.is_none() {
            self.gaps = Some((step(|| store::all::<Gap>(subscription.oid))?, Visibility::Unknown))
                .filter(|(gaps, _)| !gaps.is_empty());
            seen.source.is_current &= self.gaps.is_none();
        }
        Ok(())
    }

    /// Before a round's reconciliation.
    pub fn prepare(&mut self, subscription: &Subscription, seen: &mut Observation, now: &Position) -> Result<()> {
        let oid = subscription.oid;
        let (worker, watched) = step(|| (apply_worker(subscription, now), Watched::of(oid)))?;
        self.watched = watched;
        if worker.goes_unseen() && self.watched.is_some() {
            locked(subscription, || store::remove::<Watched>(oid, NONE))?;
        }
        let has_run_unwatched = step(|| store::get::<RanUnwatched>(oid, NONE).is_some())?;
        let is_unwatched = !apply::is_preloaded() || !subscription.enabled || now.log.slot.is_none();
        if is_unwatched && !has_run_unwatched {
            locked(subscription, || store::put(oid, NONE, &RanUnwatched))?;
        } else if !is_unwatched && worker == ApplyWorker::Watched && has_run_unwatched {
            locked(subscription, || {
                store::remove::<RanUnwatched>(oid, NONE);
                doubts::doubt_all(oid);
            })?;
            seen.source.hasten();
        }
        if seen.watching.observe(worker) {
            step(|| watcher::restart_apply_if_unwatched(subscription))?;
        }
        if self.gaps.as_mut().is_some_and(|(_, visibility)| visibility.observe(&now.log)) {
            seen.source.is_current = false;
        }
        Ok(())
    }

    /// After it.
    pub fn conclude(
        &mut self,
        subscription: &Subscription,
        following: &mut Following,
        seen: &Observation,
        now: &Position,
    ) -> Result<()> {
        let (oid, summary) = (subscription.oid, &seen.source.summary);
        if !seen.source.is_current {
            return Ok(());
        }
        if summary.pending == 0 {
            if let Some((gaps, _)) = self.gaps.as_ref().filter(|(_, visibility)| *visibility == Visibility::Visible) {
                locked(subscription, || gaps.iter().for_each(|gap| gap.remove(oid)))?;
                self.gaps = None;
            }
            let watched = Watched::now();
            if seen.watching.is_on && self.watched.as_ref() != Some(&watched) {
                locked(subscription, || store::put(oid, NONE, &watched))?;
            }
        }
        let is_offered = summary.capture.script.is_some() && following.wanted_source != SourceOption::Catalog;
        if let Some(source) = seen.watching.source(is_offered).filter(|&source| source != following.source) {
            change(following, |_, following| following.source = source)?;
        }
        let has_outbox_ended = subscription.lists_stream() && !summary.capture.has_outbox;
        self.outbox_end = has_outbox_ended.then(|| self.outbox_end.unwrap_or_else(|| Barrier::new(now)));
        if self.outbox_end.as_mut().is_some_and(|end| end.is_passed(now)) && subscription.publications.len() > 1 {
            change(following, outbox::leave)?;
        }
        Ok(())
    }
}

fn apply_worker(subscription: &Subscription, now: &Position) -> ApplyWorker {
    if !apply::is_preloaded() || !inbox::create_if_needed(subscription) {
        ApplyWorker::Unwatchable
    } else if watcher::is_apply_watched(subscription.oid) {
        ApplyWorker::Watched
    // A worker that receives is past its start, unless it has just ended.
    } else if now.apply.received.is_some() && apply_monitor::status(subscription.oid).pid == now.apply.pid {
        ApplyWorker::Unwatched
    } else if now.apply.pid.is_some() {
        ApplyWorker::Starting
    } else {
        ApplyWorker::Absent
    }
}

/// Does nothing after `unfollow`.
fn locked(subscription: &Subscription, body: impl FnOnce()) -> Result<()> {
    step(|| {
        lock::exclusive(Purpose::Trees, subscription.oid);
        if Following::of(subscription.oid).is_some() {
            body();
        }
    })
}

/// Does nothing if the user has changed the options meanwhile.
fn change(following: &mut Following, how: impl FnOnce(&Subscription, &mut Following)) -> Result<()> {
    let oid = following.subscription;
    let changed = step(|| {
        lock::exclusive(Purpose::Trees, oid);
        let mut stored = Following::of(oid).filter(|stored| stored == following)?;
        how(&Subscription::with_oid(oid)?, &mut stored);
        stored.store();
        Some(stored)
    })?;
    changed.into_iter().for_each(|changed| *following = changed);
    Ok(())
}
