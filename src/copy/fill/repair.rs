//! Deleting or updating the wrong rows and inserting the missing ones, in rounds that each lock apply out briefly.
//!
//! Apply skips a change to a row that is missing, and may get that change again after a crash. A row is therefore
//! inserted only when no change to it can be replayed any more.

use std::time::{Duration, Instant};

use partrep_core::copy::{ChangeKind, Cursor, Phase, RepairSummary, Repairs, ReplayableKeys, WrongRows};
use partrep_core::error::{Result, sqlstate};
use partrep_core::model::Lsn;

use super::job::ShadowJob;
use super::local::{self, GIVE_UP_AFTER, ROUND_TIME, TABLE_LOCK_TIMEOUT, resources};
use super::task::ShadowTask;
use crate::pg::{Load, process, settings, xact};

/// How many bytes of rows are inserted between two looks at the clock.
const CHUNK_BYTES: u64 = 8 * 1024;
/// How many bytes a round starts with at least, while the copy is still coming in.
const READ_AHEAD_BYTES: u64 = 16 * CHUNK_BYTES;
/// A round that nobody waits for goes on for up to this long past its time.
const LONGEST_OVERTIME: Duration = Duration::from_millis(500);
const POSITION_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const SLOT_SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// How long replayable changes may keep every row back before apply is restarted and its origin advanced.
const ADVANCE_ORIGIN_AFTER: Duration = Duration::from_secs(2);
/// If apply changes a wrong row during each of these, it is kept waiting during one more.
const COMPARISONS_BESIDE_APPLY: u32 = 4;

/// Why a round inserted nothing.
enum Obstacle {
    Lock,
    ReplayableChanges,
}

type Attempt<T> = std::result::Result<T, Obstacle>;

impl ShadowTask<'_, '_> {
    pub fn repair(&mut self) -> Result<RepairSummary> {
        let result = self.correct_wrong_rows().and_then(|()| self.insert_missing_rows());
        let RepairSummary { found, inserted, deleted, updated } = self.summary;
        if inserted + deleted + updated > 0 {
            let counts = format!("-- {inserted} inserted, {deleted} deleted, {updated} updated");
            xact::step(|| self.job.add_history(self.group, counts))?;
        }
        match result {
            Err(error) if error.is(sqlstate::UNIQUE_VIOLATION) && found.kept > 0 => {
                let fix = self.group.fix(&self.job.subscription.name, true);
                Err(error.hint(format!("A row that only the subscriber has may be in the way: {fix}")))
            }
            result => result.map(|()| self.summary),
        }
    }

    /// If apply changes a wrong row before it is corrected, the tables are compared again.
    fn correct_wrong_rows(&mut self) -> Result<()> {
        for comparison in 0..COMPARISONS_BESIDE_APPLY {
            if self.compare_and_correct(comparison == 0)? {
                return Ok(());
            }
        }
        let group = self.group;
        self.holds_lock = true;
        let locked = || xact::step(|| local::try_lock(group).map(|()| self.compare_and_correct(false)));
        let is_done = local::retry(group, locked).flatten();
        self.holds_lock = false;
        is_done?.ok_or_else(|| {
            let error =
                error!(NOT_IN_PREREQUISITE_STATE, "the rows of table {} do not take their values", group.local.name);
            error.hint("Look for a trigger or a rule that fires for replicated rows.")
        })
    }

    /// Returns whether every wrong row was still as the comparison had seen it.
    fn compare_and_correct(&mut self, is_first: bool) -> Result<bool> {
        let (subscription, group) = (self.job.subscription, self.group);
        let (found, Repairs { mut to_delete, mut to_update }) = self.compare()?;
        if is_first {
            self.summary.found = found;
        }
        self.summary.found.kept = found.kept;
        let (mut refused, mut were_changed) = (WrongRows::new(resources()), false);
        // Deletes go first, since they can free a unique value.
        while !to_delete.is_empty() {
            let deleted = self.round(|job| job.delete_round(group, &mut to_delete))?;
            self.summary.deleted += deleted.rows;
            were_changed |= deleted.were_changed;
        }
        // A row that apply has changed may still hold a value that a refused one needs.
        while !to_update.is_empty() || !refused.is_empty() && !were_changed {
            let updated = self.round(|_| match to_update.is_empty() {
                false => local::update_round(subscription, group, &mut to_update, &mut refused),
                true => local::replace(subscription, group, &mut refused),
            })?;
            self.summary.updated += updated.rows;
            were_changed |= updated.were_changed;
        }
        Ok(!were_changed)
    }

    /// `write` returns `None` if it got no lock.
    fn round<T>(&mut self, mut write: impl FnMut(&mut ShadowJob) -> Option<T>) -> Result<T> {
        local::retry(self.group, || {
            self.report(Phase::Deleting);
            if !self.holds_lock {
                self.let_apply_catch_up()?;
            }
            xact::step(|| {
                self.require_no_ddl();
                write(self.job)
            })
        })
    }

    fn insert_missing_rows(&mut self) -> Result<()> {
        if !self.policy.insert {
            return Ok(());
        }
        self.shadow.begin_filling();
        let mut replayable_from = self.first;
        let (mut inserted_at, mut advanced_at, mut saved_at) = (Instant::now(), Instant::now(), None::<Instant>);
        while self.shadow.missing > 0 || !self.source.is_done() {
            self.report(Phase::Inserting);
            let advance_origin = inserted_at.max(advanced_at).elapsed() > ADVANCE_ORIGIN_AFTER;
            let round = xact::step(|| self.insert_round(&mut replayable_from, advance_origin))?;
            advanced_at = if advance_origin { Instant::now() } else { advanced_at };
            match round {
                Ok((rows, had_waiters)) => {
                    self.summary.inserted += rows;
                    inserted_at = Instant::now();
                    if had_waiters {
                        self.let_apply_catch_up()?;
                    }
                }
                Err(_) if inserted_at.elapsed() > GIVE_UP_AFTER => return Err(local::gave_up(self.group)),
                Err(Obstacle::Lock) => process::pause(ROUND_TIME),
                Err(_) if saved_at.is_some_and(|at| at.elapsed() < SLOT_SAVE_INTERVAL) => {
                    process::pause(POSITION_CHECK_INTERVAL)
                }
                Err(Obstacle::ReplayableChanges) => {
                    xact::step(|| self.job.apply.force_slot_save())?;
                    saved_at = Some(Instant::now());
                }
            }
        }
        // The COPY of a table that was just truncated is empty, and gives no error.
        xact::step(|| self.require_no_ddl())?;
        self.summary.found.rounded = self.source.rounded;
        // Rows that went straight into an empty table were not counted by the comparison.
        let found = &mut self.summary.found;
        found.missing =
            found.missing.max((self.summary.inserted + self.summary.updated).saturating_sub(found.different));
        Ok(())
    }

    /// Returns how many rows it inserted, and whether another process waited for the lock.
    fn insert_round(&mut self, cursor: &mut Cursor, advance_origin: bool) -> Attempt<(u64, bool)> {
        self.load(READ_AHEAD_BYTES.saturating_sub(self.shadow.unread_bytes()));
        let applied = self.job.apply.applied();
        self.roll(applied, None);
        self.shadow.seek_missing();
        if self.shadow.missing == 0 {
            return Ok((0, false));
        }
        self.skip_durable_changes(cursor);
        // The stream must cover every change that could be replayed.
        let (apply, stream_start) = (&mut self.job.apply, self.job.stream.from);
        if apply.monitor.durable < stream_start && !advance_origin {
            apply.read();
            if apply.monitor.durable < stream_start {
                return Err(Obstacle::ReplayableChanges);
            }
        }
        local::try_lock(self.group).ok_or(Obstacle::Lock)?;
        let deadline = Instant::now() + ROUND_TIME;
        if advance_origin && apply.would_restart_at_once() {
            settings::with_lock_timeout(TABLE_LOCK_TIMEOUT, || apply.advance_origin());
        }
        let positions = apply.read();
        let reach =
            positions.reach().filter(|_| apply.monitor.durable >= stream_start).ok_or(Obstacle::ReplayableChanges)?;
        self.require_no_ddl();
        // However long the steps before it took, each further one gets some time.
        let deadline = deadline.max(Instant::now() + ROUND_TIME / 4);
        self.roll(positions.applied(), Some(deadline));
        self.skip_durable_changes(cursor);
        let held_back = self.replayable_keys(*cursor, reach.max(self.position), deadline)?;
        match self.insert(&held_back, deadline.max(Instant::now() + ROUND_TIME / 4)) {
            0 if !held_back.is_empty() => Err(Obstacle::ReplayableChanges),
            rows => Ok((rows, local::has_lock_waiters(self.group))),
        }
    }

    fn insert(&mut self, held_back: &ReplayableKeys, deadline: Instant) -> u64 {
        let (group, mut end, mut more) = (self.group, self.shadow.end(), true);
        let has_time = || match Instant::now().checked_duration_since(deadline) {
            Some(overtime) => overtime < LONGEST_OVERTIME && !local::has_lock_waiters(group),
            None => true,
        };
        let load = Load { table: group.local.oid, columns: &group.columns, binary: false };
        local::write(self.job.subscription, &group.local, || {
            load.run(|lines| {
                while more && lines.is_empty() {
                    if held_back.is_empty() && self.shadow.unread_bytes() <= 2 * CHUNK_BYTES {
                        self.source.load(&self.job.reader, &mut self.shadow, 4 * CHUNK_BYTES, false);
                        end = self.shadow.end();
                    }
                    more = self.shadow.take_missing(held_back, end, CHUNK_BYTES, lines) && has_time();
                }
            })
        })
    }

    /// Moves the cursor past the changes that are in the shadow and will never be sent to apply again.
    fn skip_durable_changes(&mut self, cursor: &mut Cursor) {
        while *cursor < self.rolled
            && let Some((_, next)) = self.job.stream.queue.next(*cursor, self.job.apply.monitor.durable)
        {
            *cursor = next;
        }
    }

    /// The keys of the changes from `cursor` to `until`. Fails if they are too many, or not yet known.
    fn replayable_keys(&mut self, mut cursor: Cursor, until: Lsn, deadline: Instant) -> Attempt<ReplayableKeys> {
        const BYTES_PER_KEY: usize = 48;
        let (mut keys, limit) = (ReplayableKeys::new(), resources().memory / 8 / BYTES_PER_KEY);
        self.job.stream.read_to(until, Some(deadline)).then_some(()).ok_or(Obstacle::ReplayableChanges)?;
        while let Some((change, next)) = self.job.stream.queue.next(cursor, until) {
            if change.kind == ChangeKind::Opaque || keys.len() > limit || Instant::now() > deadline {
                return Err(Obstacle::ReplayableChanges);
            }
            keys.extend(self.shadow.keys_of(&change));
            cursor = next;
        }
        Ok(keys)
    }

    /// Without this pause, apply would get only one transaction in between two rounds.
    fn let_apply_catch_up(&mut self) -> Result<()> {
        let deadline = Instant::now() + 2 * ROUND_TIME;
        let flushed = xact::step(|| self.job.apply.read().log.flushed)?;
        while xact::step(|| self.job.apply.applied())? < flushed && Instant::now() < deadline {
            process::pause(POSITION_CHECK_INTERVAL / 2);
        }
        Ok(())
    }
}
