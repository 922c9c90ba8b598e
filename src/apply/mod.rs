//! Fast apply, inside the leading apply worker. It takes the rows of ordinary tables out of the stream and applies them in
//! batches, and lets small transactions share a commit. PostgreSQL gets everything else.
//!
//! We never report an error about a row. We give up the transaction instead, and the next worker leaves it to PostgreSQL.

mod tables;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use partrep_core::apply::{self, Kind, Merge};
use partrep_core::error::{Error, Result};
use partrep_core::model::{Lsn, Oid};

use self::tables::Tables;
use crate::pg::apply::{FastPath, Incoming, leave};
use crate::pg::error::catch_before_exit;
use crate::pg::{batch, log};
use crate::state::Note;

/// In a backlog, the next transaction is about to arrive.
const WAIT_FOR_NEXT: Duration = Duration::from_millis(10);
/// In milliseconds. The locks of earlier transactions could cause a deadlock, so we give up before one is detected.
const LOCK_TIMEOUT_WHILE_MERGED: i32 = 100;

struct FastApply {
    subscription: Oid,
    /// Transactions that finish up to here are PostgreSQL's alone.
    slow_until: Lsn,
    /// Of the last transaction that has begun.
    finish: Lsn,
    merge: Merge,
    tables: Tables,
}

thread_local! {
    static STATE: RefCell<Option<FastApply>> = const { RefCell::new(None) };
    /// The subscription and the last finish position, while the local transaction holds several of the publisher's.
    static MERGED: Cell<Option<(Oid, Lsn)>> = const { Cell::new(None) };
}

pub fn start(subscription: Oid) -> FastPath {
    let (slow_until, tables) = (Note::SlowUntil.read(subscription).unwrap_or(0), Tables::new(subscription));
    STATE.set(Some(FastApply { subscription, slow_until, finish: 0, merge: Merge::default(), tables }));
    FastPath {
        takes: |frame| run(|state| state.takes(frame)),
        takes_commit: |commit, incoming| run(|state| state.takes_commit(commit, incoming)),
    }
}

/// Before a statement of ours in the middle of a transaction.
pub fn close_tables() {
    run(|state| state.close().map(|()| false));
}

/// For an error of PostgreSQL's own. The transactions that were merged with its cause must commit at the next attempt.
pub fn note_error() {
    if let Some((subscription, finish)) = MERGED.get() {
        let _ = Note::SlowUntil.write(subscription, &finish);
    }
}

fn run(body: impl FnOnce(&mut FastApply) -> Result<bool>) -> bool {
    let outcome = STATE.with_borrow_mut(|state| {
        let Some(state) = state else { return Ok(false) };
        let outcome = match state.merge.is_merged() {
            true => batch::with_lock_timeout(LOCK_TIMEOUT_WHILE_MERGED, || body(state)),
            false => body(state),
        };
        outcome.map_err(|error| (state.subscription, state.finish, error))
    });
    outcome.unwrap_or_else(|(subscription, finish, error)| give_up(subscription, finish, &error))
}

fn give_up(subscription: Oid, finish: Lsn, cause: &Error) -> ! {
    leave(subscription, || {
        // Without the note, the next worker would end here too, and nobody would learn why.
        if let Err(error) = Note::SlowUntil.write(subscription, &finish) {
            crate::pg::raise(cause.clone().hint(format!("Fast apply could not leave this to PostgreSQL: {error}.")));
        }
        let message = "apply will restart, and apply its last transactions one row at a time";
        log(&Error::new(&cause.sqlstate, message).detail(format!("Fast apply has met an error: {}.", cause.message)));
    })
}

impl FastApply {
    /// PostgreSQL applies the first row. That starts the local transaction, and has it read the subscription again.
    fn is_ours(&self) -> bool {
        self.finish > self.slow_until && batch::may_apply()
    }

    #[inline]
    fn takes(&mut self, frame: &[u8]) -> Result<bool> {
        match Kind::of(frame) {
            Kind::Row(table) => {
                self.merge.note_row(table);
                if self.is_ours() && !self.tables.is_refused(table) || self.tables.is_open() {
                    return catch_before_exit(|| self.tables.apply(table, frame));
                }
            }
            Kind::Begin { finish, .. } => self.begin(finish),
            // PostgreSQL only checks that this comes before the local transaction starts.
            Kind::Origin => return Ok(self.merge.is_merged()),
            Kind::Keepalive => {}
            kind => {
                self.close()?;
                if let Kind::Relation(table) = kind {
                    self.tables.forget(table);
                }
            }
        }
        Ok(false)
    }

    fn close(&mut self) -> Result<()> {
        self.merge.forbid();
        catch_before_exit(|| self.tables.close())
    }

    fn begin(&mut self, finish: Lsn) {
        self.finish = finish;
        if self.merge.is_merged() {
            batch::end_remote_transaction();
            MERGED.set(Some((self.subscription, finish)));
            return;
        }
        MERGED.set(None);
        self.merge = Merge::default();
        self.tables.begin();
        if self.slow_until != 0 && finish > self.slow_until {
            Note::SlowUntil.remove(self.subscription);
            self.slow_until = 0;
        }
    }

    fn takes_commit(&mut self, commit: &[u8], incoming: &mut Incoming) -> Result<bool> {
        let now = Instant::now();
        let may_merge = self.is_ours() && batch::may_merge() && self.tables.has_locks_left();
        let deadline = apply::is_behind(commit).then(|| now + WAIT_FOR_NEXT);
        let peek = |at| incoming.peek(at, deadline).map(|frame| (Kind::of(frame), frame.len()));
        let has_next = may_merge
            && self.merge.has_room(self.tables.rewrites(), now)
            && apply::transaction_tables(peek, &mut self.merge.tables);
        if has_next && self.tables.can_merge(&self.merge.tables)? {
            self.merge.put_off_commit(now);
            return Ok(true);
        }
        self.merge = Merge::default();
        if self.tables.is_open() {
            catch_before_exit(|| self.tables.close())?;
        }
        Ok(false)
    }
}
