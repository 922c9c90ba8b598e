//! Deleting the wrong rows and inserting the missing ones, in rounds that each hold apply briefly.

use std::time::{Duration, Instant};

use partrep_core::copy::shadow::{Cursor, Doomed, Kind, Outcome, Queue, Unit, Window};
use partrep_core::error::{Result, sqlstate};
use partrep_core::model::{Lsn, Table};

use super::progress::Phase;
use super::task::{HOLD_WAIT, Task, hold, is_awaited, out_of_reach};
use super::{PATIENCE, POLL, as_owner, resources};
use crate::catalog::apply_monitor;
use crate::catalog::subscription::Subscription;
use crate::pg::rows::{self, Deleted, Format, Load};
use crate::pg::{process, settings, spi, subscription, xact};

/// How long a round goes on once it has the lock. The last rows and the commit come on top.
const ROUND: Duration = Duration::from_millis(60);
const DELETE_BATCH: usize = 200;
/// Of rows, between two looks at the clock.
const PIECE: u64 = 8 * 1024;
/// What a round starts with at least, while the copy is still coming in.
const READ_AHEAD: u64 = 16 * PIECE;
const NUDGE_INTERVAL: Duration = Duration::from_millis(250);
/// How long skipped changes may keep every row back before apply is restarted.
const BEFORE_LAST_RESORT: Duration = Duration::from_secs(2);
const COMPARISONS: u32 = 20;

/// As in the apply worker, foreign keys and ordinary triggers stay out of it.
fn as_apply<T>(subscription: &Subscription, table: &Table, body: impl FnOnce() -> T) -> T {
    // A deferred trigger could not run at the commit, where we are no longer the owner.
    spi::execute("SET CONSTRAINTS ALL IMMEDIATE");
    let body = || subscription::under_origin(|| as_owner(subscription, table, body));
    settings::with(&[("session_replication_role", "replica")], || settings::with_lock_timeout(HOLD_WAIT, body))
}

/// Returns false if there was nothing to do, or no lock. `follow` is as for [`rows::delete`].
pub fn delete_round(
    subscription: &Subscription,
    unit: &Unit,
    doomed: &mut Doomed,
    follow: bool,
    deleted: &mut Deleted,
) -> bool {
    if doomed.is_empty() || !hold(unit) {
        return false;
    }
    let deadline = Instant::now() + ROUND;
    while !doomed.is_empty() && Instant::now() < deadline {
        let batch = doomed.take(DELETE_BATCH);
        if let Some(leaf) = unit.leaves.iter().find(|leaf| leaf.oid == batch[0].table) {
            as_apply(subscription, leaf, || rows::delete(leaf.oid, &batch, follow, deleted));
        }
    }
    true
}

#[derive(Default)]
struct Round {
    rows: u64,

    was_awaited: bool,
}

/// Why a round inserted nothing.
enum Obstacle {
    Lock,
    /// Skipped changes could come again.
    Position,
}

impl Task<'_, '_> {
    pub fn repair(&mut self) -> Result<Outcome> {
        let result = self
            .delete_wrong_rows()
            .and_then(|()| if self.policy.insert { self.insert_missing_rows() } else { Ok(()) });
        let Outcome { found, inserted, deleted } = self.outcome;
        if inserted + deleted > 0 {
            xact::step(|| self.job.record(self.unit, &format!("-- {inserted} inserted, {deleted} deleted")))?;
        }
        result.map(|()| self.outcome).map_err(|error| match error.is(sqlstate::UNIQUE_VIOLATION) && found.kept > 0 {
            true => error.hint(format!(
                "A row that only the subscriber has may be in the way: {}",
                self.unit.fix(&self.job.subscription.name, true)
            )),
            false => error,
        })
    }

    fn delete_wrong_rows(&mut self) -> Result<()> {
        for comparison in 0..COMPARISONS {
            let (mut deleted, mut rest) = (Deleted::default(), Doomed::new(resources()));
            let counts = self.compare(|task, doomed| {
                rest = doomed;
                delete_round(task.job.subscription, task.unit, &mut rest, !task.unit.key.is_whole_row(), &mut deleted);
            })?;
            if comparison == 0 {
                self.outcome.found = counts;
            }
            self.outcome.found.kept = counts.kept;
            let mut since = Instant::now();
            loop {
                self.outcome.deleted += std::mem::take(&mut deleted.rows);
                if rest.is_empty() {
                    break;
                }
                self.job.reporter.report(self.unit, Phase::Deleting, 0, 0);
                self.let_apply_catch_up()?;
                let round = || {
                    self.require_same_shape();
                    delete_round(self.job.subscription, self.unit, &mut rest, false, &mut deleted)
                };
                if xact::step(round)? {
                    since = Instant::now();
                } else if since.elapsed() > PATIENCE {
                    return Err(out_of_reach(self.unit));
                }
            }
            if !deleted.were_changed {
                return Ok(());
            }
        }
        Err(out_of_reach(self.unit))
    }

    fn insert_missing_rows(&mut self) -> Result<()> {
        self.shadow.begin_filling();
        let mut settled = Queue::start(self.lane);
        let (mut since, mut nudged, mut pinned) = (Instant::now(), None::<Instant>, Instant::now());
        while self.shadow.wanted() > 0 || !self.source.is_done() {
            self.job.reporter.report(self.unit, Phase::Inserting, self.outcome.inserted, 0);
            let pin = since.elapsed().min(pinned.elapsed()) > BEFORE_LAST_RESORT;
            let round = xact::step(|| {
                self.load(READ_AHEAD.saturating_sub(self.shadow.wanted_bytes()));
                let applied = self.job.gauge.applied();
                self.roll(applied, None);
                self.insert_round(&mut settled, pin)
            })?;
            pinned = if pin { Instant::now() } else { pinned };
            match round {
                Ok(Round { rows, was_awaited }) => {
                    self.outcome.inserted += rows;
                    since = Instant::now();
                    if was_awaited {
                        self.let_apply_catch_up()?;
                    }
                }
                Err(_) if since.elapsed() > PATIENCE => return Err(out_of_reach(self.unit)),
                Err(Obstacle::Lock) => process::pause(ROUND),
                Err(Obstacle::Position) if nudged.is_some_and(|at| at.elapsed() < NUDGE_INTERVAL) => {
                    process::pause(POLL)
                }
                Err(Obstacle::Position) => {
                    xact::step(|| self.job.gauge.nudge())?;
                    nudged = Some(Instant::now());
                }
            }
        }
        // A copy of a table that had just been truncated is empty, without an error.
        xact::step(|| self.require_same_shape())?;
        if self.outcome.found.missing + self.outcome.found.different < self.outcome.inserted {
            self.outcome.found.missing = self.outcome.inserted - self.outcome.found.different;
        }
        Ok(())
    }

    fn insert_round(&mut self, settled: &mut Cursor, pin: bool) -> std::result::Result<Round, Obstacle> {
        self.shadow.seek_wanted();
        if self.shadow.wanted() == 0 {
            return Ok(Round::default());
        }
        self.settle(settled);
        let gauge = &mut self.job.gauge;
        if gauge.monitor.durable < self.job.feed.from && !pin {
            gauge.read();
            if gauge.monitor.durable < self.job.feed.from {
                return Err(Obstacle::Position);
            }
        }
        if !hold(self.unit) {
            return Err(Obstacle::Lock);
        }
        let deadline = Instant::now() + ROUND;
        if pin && gauge.would_restart_at_once() {
            settings::with_lock_timeout(HOLD_WAIT, || gauge.pin_origin());
        }
        let positions = gauge.read();
        let reach =
            positions.reach().filter(|_| gauge.monitor.durable >= self.job.feed.from).ok_or(Obstacle::Position)?;
        self.require_same_shape();
        // Whatever the above took, some rows get through.
        let deadline = deadline.max(Instant::now() + ROUND / 4);
        self.roll(positions.applied(), Some(deadline));
        self.settle(settled);
        let window = self.window(*settled, reach.max(self.position), deadline).ok_or(Obstacle::Position)?;

        let mut end = self.shadow.end();
        let (deadline, mut more) = (deadline.max(Instant::now() + ROUND / 4), true);
        let load = Load { table: self.unit.local.oid, columns: &self.unit.columns, format: Format::Text };
        let rows = as_apply(self.job.subscription, &self.unit.local, || {
            load.run(|lines| {
                while more && lines.is_empty() {
                    if window.is_empty() && self.shadow.wanted_bytes() <= 2 * PIECE {
                        self.source.load(&self.job.reader, &mut self.shadow, 4 * PIECE, true);
                        end = self.shadow.end();
                    }
                    more = self.shadow.take_wanted(&window, end, PIECE, lines) && Instant::now() < deadline;
                }
            })
        });
        if rows == 0 && !window.is_empty() {
            return Err(Obstacle::Position);
        }
        Ok(Round { rows, was_awaited: is_awaited(self.unit) })
    }

    /// Passes the changes that are in the shadow and will never be sent to apply again.
    fn settle(&mut self, settled: &mut Cursor) {
        while *settled < self.rolled {
            let Some((_, next)) = self.job.feed.queue.next(*settled, self.job.gauge.monitor.durable) else { break };
            *settled = next;
        }
    }

    /// `None` if the changes up to `reach` are too many, or not yet known.
    fn window(&mut self, mut cursor: Cursor, reach: Lsn, deadline: Instant) -> Option<Window> {
        const BYTES_PER_KEY: usize = 48;
        let (mut window, limit) = (Window::default(), resources().memory / 8 / BYTES_PER_KEY);
        self.job.feed.read_to(reach, Some(deadline)).then_some(())?;
        while let Some((change, next)) = self.job.feed.queue.next(cursor, reach) {
            if change.kind == Kind::Opaque || window.len() > limit || Instant::now() > deadline {
                return None;
            }
            self.shadow.widen(&mut window, &change);
            cursor = next;
        }
        Some(window)
    }

    /// Otherwise apply would get one transaction in between two rounds.
    fn let_apply_catch_up(&mut self) -> Result<()> {
        let deadline = Instant::now() + 2 * ROUND;
        let flushed =
            xact::step(|| apply_monitor::position(&self.job.gauge.publisher, self.job.subscription).log.flushed)?;
        while xact::step(|| self.job.gauge.applied())? < flushed && Instant::now() < deadline {
            process::pause(POLL / 2);
        }
        Ok(())
    }
}
