//! Turns what a round saw into the subscription's row of `partrep.status`.

use std::time::Instant;

use partrep_core::follow::Observation;

use crate::catalog::Subscription;
use crate::pg::{Purpose, apply, lock, process, xact};
use crate::state::{Following, Report, StandIn, doubts, report, store};

#[derive(Default)]
pub struct Reporter {
    last: Option<(Report, Instant)>,
}

impl Reporter {
    /// Each report is a write, so one that says nothing new is seldom made.
    pub fn report(&mut self, subscription: &Subscription, following: &Following, seen: &mut Observation) {
        seen.backlog = doubts::all(subscription.oid);
        seen.pending = seen.source.summary.pending + seen.backlog.len() + store::all::<StandIn>(subscription.oid).len();
        seen.could_apply_fast = apply::is_preloaded() && !following.applies_fast();
        let position = seen.position.as_ref();
        let stalled_for = seen.apply.stalled_since().map(|since| since.elapsed().as_micros() as i64);
        let report = Report {
            worker: Some(process::own_pid()),
            source: following.source,
            verdict: seen.verdict(&subscription.name, subscription.enabled, following.wanted_source),
            pending: seen.pending,
            stalled_since: stalled_for.map(|time| xact::now() - time),
            lag_bytes: position.map(|now| now.log.flushed.saturating_sub(now.applied())),
            retained_wal_bytes: position.and_then(|now| Some(now.log.flushed.saturating_sub(now.log.slot?.restart))),
            checked_at: xact::now(),
            error_lsn: seen.error_lsn(),
            lag: position.map(|_| seen.lag.now),
        };
        let says_the_same = |(last, at): &(Report, Instant)| {
            (last.source, &last.verdict, last.pending, last.error_lsn)
                == (report.source, &report.verdict, report.pending, report.error_lsn)
                && at.elapsed() < report::heartbeat()
        };
        if self.last.as_ref().is_some_and(says_the_same) {
            return;
        }
        // After `follow` or `unfollow`, what this round saw is out of date.
        lock::exclusive(Purpose::Report, subscription.oid);
        if Following::of(subscription.oid).as_ref() == Some(following) {
            report.store(subscription.oid);
            self.last = Some((report, Instant::now()));
        }
    }
}
