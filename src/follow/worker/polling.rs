//! Watches both servers' catalogs, and reconciles when the catalog source says that it is due.

use std::time::Duration;

use partrep_core::error::Result;
use partrep_core::follow::{
    BackOff, CatalogSource, Moment, Observation, Position, Problem, Reconciled, Source, Stall, TaskState,
};
use partrep_core::plan::Severity;
use serde::{Deserialize, Serialize};

use crate::catalog::{Local, Server, apply_monitor, trees};
use crate::checks::diff;
use crate::follow::membership;
use crate::follow::reconcile::Reconciler;
use crate::pg::{process, step};
use crate::state::{Following, Note};

/// A fingerprint may take one part in this many of a server's time.
const FINGERPRINT_SHARE: u32 = 200;

/// Notices changes to one server's catalogs.
#[derive(Default, Serialize, Deserialize)]
struct Watch {
    activity: String,
    fingerprint: String,
    back_off: BackOff,
}

impl Watch {
    /// `activity` is free to get, and stays the same while the catalogs certainly do.
    fn has_changed(&mut self, server: &dyn Server, activity: String, at_once: bool) -> bool {
        if activity == self.activity || !at_once && !self.back_off.is_over() {
            return false;
        }
        let started = Moment::now();
        let fingerprint = trees::fingerprint(server);
        let changed = fingerprint != self.fingerprint;
        *self = Self { activity, fingerprint, back_off: BackOff::after(started, FINGERPRINT_SHARE, Duration::ZERO) };
        changed
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Poller {
    publisher: Watch,
    local: Watch,
}

impl Poller {
    pub fn poll(&mut self, reconciler: Reconciler, seen: &mut Observation, now: &Position) -> Result<()> {
        let Observation { source: state, apply, apply_failure, .. } = seen;
        let Reconciler { subscription, publisher, .. } = reconciler;
        let mut have_changed = |at_once| {
            step(|| {
                self.publisher.has_changed(publisher, now.log.snapshot.clone(), at_once)
                    | self.local.has_changed(&Local, process::catalog_activity().to_string(), at_once)
            })
        };

        // On a busy server the next fingerprint can be seconds away, and `status` must not say `ok` until then.
        let was_told = Note::ChangedByApply.exists(subscription.oid);
        if was_told {
            Note::ChangedByApply.remove(subscription.oid);
        }
        state.is_current &= !was_told;
        state.observe(have_changed(false)?, apply, now);
        if state.is_due() {
            // With an older fingerprint, a leaf that is seen now could go again unnoticed.
            have_changed(true)?;
            reconcile(state, reconciler)?;
        }
        // Without preloading only the slot shows what apply has met. It cannot be read while apply has it.
        let is_free = || apply_monitor::status(subscription.oid).pid.is_none();
        let peek = || is_free().then(|| Stall::at(publisher.tables_at_stall(subscription, now.applied())));
        let stall = match apply_failure.as_ref().filter(|_| apply.is_stalled() && state.is_current) {
            Some(failure) => Some(failure.stall()),
            None => state.should_peek(apply, now).then(|| step(peek).ok().flatten()).flatten(),
        };
        if stall.is_some_and(|stall| state.note_stall(now.applied(), stall)) {
            reconcile(state, reconciler)?;
        }
        if !apply.is_stalled() && state.is_current && state.summary.pending == 0 {
            step(|| reconciler.retire_stand_ins(now))?;
        }
        Ok(())
    }
}

fn reconcile(state: &mut CatalogSource, reconciler: Reconciler) -> Result<()> {
    let (started, Reconciler { subscription, publisher, source, .. }) = (Moment::now(), reconciler);
    // On the stream there is seldom anything to do, and acting would hold up apply.
    let looked = (source == Source::Stream).then(|| step(|| reconciler.look(&mut state.hints))).transpose()?;
    // A look takes no lock, so it can see half of an event. A new finding is therefore confirmed under the lock.
    let is_known = |it: &Reconciled| it.findings.is_empty() || state.summary.attention.is_some() && !it.is_torn;
    let (result, only_checked) = match looked {
        Some(result) if !result.has(&TaskState::Planned) && is_known(&result) => (result, true),
        Some(result) if result.is_torn && state.postpone(started) => return Ok(()),
        _ => (step(|| act(state, reconciler))?, false),
    };
    step(|| membership::check(subscription, publisher))?;
    let mut summary = result.summary(step(|| subscription.tables_being_copied())?);
    // The planner knows of trees only. A type, a key or a right can stop apply too.
    if state.stalled_at.is_some() && summary.attention.is_none() && summary.pending == 0 {
        let findings = step(|| diff::diff(subscription, publisher))?;
        summary.attention = findings.iter().find(|finding| finding.severity == Severity::Error).map(Problem::from);
    }
    state.note_reconciled(summary, started, only_checked);
    Ok(())
}

/// Only looks if the options have changed while we waited for the lock.
fn act(state: &mut CatalogSource, reconciler: Reconciler) -> Reconciled {
    reconciler.lock();
    match Following::of(reconciler.subscription.oid) {
        Some(following) if (following.on_remove, following.ddl) == (reconciler.on_remove, reconciler.ddl) => {
            reconciler.act(&mut state.hints)
        }
        _ => reconciler.look(&mut state.hints),
    }
}
