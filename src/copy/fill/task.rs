//! The shadow of one group of leaves: loading it, rolling it forward, and comparing it with the local rows.

use std::time::Instant;

use partrep_core::copy::{
    ChangeQueue, Cursor, Differences, LeafGroup, LocalRows, Phase, RepairPolicy, RepairSummary, Repairs, Shadow,
    WorkItem,
};
use partrep_core::error::Result;
use partrep_core::model::Lsn;

use super::ddl::{self, DdlCheck};
use super::job::{JobKind, ShadowJob};
use super::local::{self, resources};
use super::source::PublisherRows;
use super::stall;
use crate::copy::access::as_owner;
use crate::pg::{OrRaise, Snapshot, raise, xact};

/// After so many bytes of local rows, as many are read from the publisher, so that both servers work at once.
const INTERLEAVE_BYTES: u64 = 64 * 1024;

pub struct ShadowTask<'t, 'j> {
    pub job: &'t mut ShadowJob<'j>,
    /// The item's place in the job.
    number: usize,
    item: &'t WorkItem,
    pub group: &'t LeafGroup,
    pub policy: &'t RepairPolicy,
    pub shadow: Shadow,
    pub source: PublisherRows,
    pub summary: RepairSummary,
    /// The start of this group's changes in the queue.
    pub first: Cursor,
    /// The changes before this cursor are in the shadow, which shows the publisher's rows as of `position`.
    pub rolled: Cursor,
    pub position: Lsn,
    /// Whether all of its steps run in one transaction, which keeps writers out.
    pub holds_lock: bool,
    ddl: DdlCheck,
}

impl<'t, 'j> ShadowTask<'t, 'j> {
    pub fn begin(job: &'t mut ShadowJob<'j>, number: usize, item: &'t WorkItem) -> Self {
        let WorkItem { group, policy } = item;
        let (ddl, source) =
            (DdlCheck::new(job, group), PublisherRows::new(job.subscription, &job.reader, &job.forest, group));
        let (shadow, summary) = (Shadow::new(resources(), group.key.clone()), RepairSummary::default());
        let first = ChangeQueue::start(number);
        Self {
            position: job.snapshot_at,
            job,
            number,
            item,
            group,
            policy,
            shadow,
            source,
            summary,
            first,
            rolled: first,
            holds_lock: false,
            ddl,
        }
    }

    pub fn require_no_ddl(&self) {
        self.ddl.require_unchanged(self.job, self.group);
    }

    pub fn report(&mut self, phase: Phase) {
        if self.job.repairs() && !self.holds_lock {
            self.job.reporter.store(self.group.local.oid, phase, self.summary.inserted, self.source.bytes);
        }
    }

    /// Reads about so many more bytes of the publisher's rows into the shadow.
    pub fn load(&mut self, bytes: u64) {
        if !self.source.is_done() {
            as_owner(self.job.subscription, &self.group.local.owner, || {
                self.source.load(&self.job.reader, &mut self.shadow, bytes, true)
            });
        }
    }

    /// Applies the changes before `position` to the shadow. With a deadline, it stops before anything slow.
    pub fn roll(&mut self, position: Lsn, deadline: Option<Instant>) {
        self.job.stream.read_to(position, deadline);
        while let Some((change, next)) = self.job.stream.queue.next(self.rolled, position.min(self.job.stream.position))
        {
            if deadline.is_some_and(|deadline| self.shadow.needs_index(&change) || Instant::now() > deadline) {
                return;
            }
            if change.commit >= self.job.snapshot_at {
                if self.shadow.needs_index(&change) {
                    self.load(u64::MAX);
                }
                self.shadow.apply(&change).or_raise();
            }
            (self.rolled, self.position) = (next, self.position.max(change.commit + 1));
        }
    }

    pub fn compare(&mut self) -> Result<(Differences, Repairs)> {
        local::retry(self.group, || {
            self.report(Phase::Comparing);
            let started = Instant::now();
            let result = xact::step(|| self.try_compare());
            if !matches!(result, Ok(None)) {
                self.job.comparing += started.elapsed();
            }
            result
        })
    }

    fn try_compare(&mut self) -> Option<(Differences, Repairs)> {
        local::try_lock(self.group)?;
        Snapshot::with(|snapshot| {
            let mut applied = self.job.apply.applied();
            local::unlock(self.group);
            let local = if self.job.kind == JobKind::DryRun
                && self.job.collisions_deleted.contains_key(&self.group.local.oid)
            {
                let unapplied = applied..self.job.snapshot_at;
                applied = applied.max(unapplied.end);
                stall::rows_once_freed(self.job, self.number, self.item, snapshot, unapplied)
            } else {
                self.require_applied_up_to_snapshot(applied);
                self.read_local_rows(snapshot)
            };
            // Into an empty table, rows can be inserted while more are on their way.
            if local.count() > 0 || !self.job.repairs() || !self.policy.insert {
                self.load(u64::MAX);
            }
            self.roll(applied, None);
            self.require_no_ddl();
            let (found, repairs) = self.shadow.compare(local, self.policy);
            if found.extra + found.different > 0 && self.group.whole {
                ddl::require_no_new_leaf(self.job, self.group);
            }
            Some((Differences { rounded: self.source.rounded, ..found }, repairs))
        })
    }

    /// Apply may be behind the publisher's snapshot, as long as no change in between concerns this group.
    fn require_applied_up_to_snapshot(&mut self, applied: Lsn) {
        if applied < self.job.snapshot_at {
            self.roll(applied, None);
            self.job.stream.read_to(self.job.snapshot_at, None);
            if self.job.stream.queue.next(self.rolled, self.job.snapshot_at).is_some() {
                raise(stall::not_applying(self.job.subscription, self.group));
            }
        }
    }

    fn read_local_rows(&mut self, snapshot: &Snapshot) -> LocalRows {
        let (mut rows, mut bytes) = (LocalRows::new(resources(), self.group.key.clone()), 0);
        local::scan(self.job.subscription, self.group, snapshot, |line, version| {
            rows.push(line, version);
            bytes += line.len() as u64 + 1;
            if bytes >= INTERLEAVE_BYTES {
                self.load(std::mem::take(&mut bytes));
            }
        });
        rows
    }
}
