//! Where tree changes come from, and whether any have gone by unnoticed.

use partrep_core::error::Result;
use partrep_core::follow::{Barrier, Observation, Position, Source, SourceOption};
use serde::{Deserialize, Serialize};

use crate::catalog::{Subscription, apply_monitor};
use crate::follow::{inbox, outbox, watcher};
use crate::pg::{Purpose, apply, lock, step};
use crate::state::{Following, Gap, NONE, Watched, store};

#[derive(Default, Serialize, Deserialize)]
pub struct Switch {
    /// If a restart has not brought us into apply, another would not either.
    has_restarted_apply: bool,
    /// It is then too early to tell whether we will see its stream.
    is_apply_starting: bool,
    /// As stored when the round began.
    watched: Option<Watched>,
    /// Gaps, and the publisher's next transaction when they were first seen. The transactions that caused them can be
    /// invisible until all older ones have ended.
    gaps: Option<(Vec<Gap>, u64)>,
    /// Whether the last reconciliation began after that.
    has_seen_gaps: bool,
    /// After the last event that the outbox can bring.
    outbox_end: Option<Barrier>,
}

impl Switch {
    /// Before the publisher's position is read.
    pub fn read_gaps(&mut self, subscription: &Subscription, seen: &mut Observation) -> Result<()> {
        if self.gaps.is_none() {
            self.gaps =
                Some((step(|| store::all::<Gap>(subscription.oid))?, u64::MAX)).filter(|(gaps, _)| !gaps.is_empty());
            seen.source.is_current &= self.gaps.is_none();
        }
        Ok(())
    }

    /// Before a round's reconciliation.
    pub fn prepare(&mut self, subscription: &Subscription, seen: &mut Observation, now: &Position) -> Result<()> {
        let oid = subscription.oid;

        let (can_watch, is_watched, was_watched) = step(|| {
            let can_watch = apply::is_preloaded() && inbox::create_if_needed(subscription);
            (can_watch, can_watch && watcher::is_apply_watched(oid), Watched::of(oid))
        })?;
        // A worker that receives is past its start, unless it has just ended.
        let is_same_worker = || step(|| apply_monitor::status(oid).pid == now.apply.pid);
        let runs_unwatched = can_watch && !is_watched && now.apply.received.is_some() && is_same_worker()?;
        self.is_apply_starting = can_watch && now.apply.pid.is_some() && !is_watched && !runs_unwatched;
        seen.is_watched = can_watch && !runs_unwatched && (seen.is_watched || !self.is_apply_starting);
        self.watched = was_watched;
        if (!can_watch || runs_unwatched) && self.watched.is_some() {
            locked(subscription, || store::remove::<Watched>(oid, NONE))?;
        }
        if runs_unwatched && !self.has_restarted_apply {
            step(|| watcher::restart_apply_if_unwatched(subscription))?;
        }
        self.has_restarted_apply = runs_unwatched || self.has_restarted_apply && !is_watched;

        if let Some((_, next)) = &mut self.gaps {
            *next = (*next).min(now.log.next_transaction);
            if !self.has_seen_gaps && now.log.oldest_running >= *next {
                (self.has_seen_gaps, seen.source.is_current) = (true, false);
            }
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
            if let Some((gaps, _)) = self.gaps.as_ref().filter(|_| self.has_seen_gaps) {
                locked(subscription, || gaps.iter().for_each(|gap| gap.remove(oid)))?;
                (self.gaps, self.has_seen_gaps) = (None, false);
            }
            let watched = Watched::now(summary.capture.script.clone());
            if seen.is_watched && self.watched.as_ref() != Some(&watched) {
                locked(subscription, || store::put(oid, NONE, &watched))?;
            }
        }
        let is_offered = summary.capture.script.is_some() && following.wanted_source != SourceOption::Catalog;
        let source = if is_offered && seen.is_watched { Source::Stream } else { Source::Catalog };
        if source != following.source && !self.is_apply_starting {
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
