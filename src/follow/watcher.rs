//! Our part inside PostgreSQL's workers for a followed subscription: reading the stream, and noting errors.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use partrep_core::follow::Failure;
use partrep_core::model::format_lsn;
use partrep_core::model::{Lsn, Name, OWN_SCHEMA, Oid, Relation};
use partrep_core::wire::apply_stream::{ApplyStream, INBOX, INBOX_OID, Servers};

use super::{alike, counts, inbox, omissions, placing, slots};
use crate::catalog::{Local, Subscription, publisher::lookup, trees};
use crate::pg::apply::{self, Duty, Listener, Logged, Omission, Wrapper};
use crate::pg::{Encoding, OrRaise, Purpose, SessionLock, compat, lock, log, process, text, xact};
use crate::state::{Following, Note, relations, report};

const LAUNCHER_CHECK_INTERVAL: Duration = Duration::from_secs(5);

struct Watcher {
    subscription: Subscription,
    duty: Duty,
    /// The table that a table sync copies.
    table: Option<Name>,
    encoding: Encoding,
}

thread_local! {
    /// Leaked, since a destructor would run after the server has shut this process down.
    static WATCHER: RefCell<Option<&'static Watcher>> = const { RefCell::new(None) };
    static STREAM: RefCell<ApplyStream> = RefCell::default();
    static LAUNCHER_CHECKED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn register() {
    apply::call_at_start(start);
}

/// Set if the rows that reach an inbox in this process are those that we have added to the stream. PostgreSQL restarts its
/// workers after any change to the subscription that matters here.
pub fn watched_subscription() -> Option<&'static Subscription> {
    WATCHER
        .with_borrow(|watcher| watcher.filter(|it| !matches!(it.duty, Duty::TableSync(_))).map(|it| &it.subscription))
}

/// So that an error of a parallel apply worker names its table too.
pub fn note_table(table: &Relation) {
    if WATCHER.with_borrow(|watcher| watcher.is_some_and(|it| matches!(it.duty, Duty::Parallel(_)))) {
        STREAM.with_borrow_mut(|stream| stream.note_table(table));
    }
}

/// Whether an apply worker of this subscription runs, and we see its stream.
pub fn is_apply_watched(subscription: Oid) -> bool {
    SessionLock::try_acquire(Purpose::Watcher, subscription).is_none()
}

/// A worker that has started before `follow` does not receive events. Its successor waits for this transaction.
pub fn restart_apply_if_unwatched(subscription: &Subscription) {
    if apply::is_preloaded() && inbox::create_if_needed(subscription) && !is_apply_watched(subscription.oid) {
        compat::stop_apply_worker(subscription.oid);
    }
}

pub fn restart_apply_if_watched(subscription: Oid) {
    if is_apply_watched(subscription) {
        compat::stop_apply_worker(subscription);
    }
}

fn start(oid: Oid, duty: Duty) {
    // The worker notices that we are missing, and then reads the catalogs.
    if let Err(error) = xact::subtransaction(|| relations::is_installed().then(|| watch_if_followed(oid, duty))) {
        log(&error.context("pg_partrep could not watch this worker"));
    }
}

fn watch_if_followed(oid: Oid, duty: Duty) -> Option<()> {
    // `follow` and `unfollow` restart apply just before they commit. Their transaction may also go on and wait for us, so
    // we soon give up and watch in any case. A worker then restarts apply if the subscription is not followed.
    let is_undecided = duty == Duty::Leader && xact::step(|| lock::shared(Purpose::Trees, oid)).is_err();
    if is_undecided {
        slots::ask_for_worker(oid);
    }
    let subscription = (is_undecided || Following::of(oid).is_some()).then(|| Subscription::with_oid(oid))??;
    let table = match duty {
        Duty::TableSync(table) => trees::tables(&Local, &[table]).pop().map(|table| table.name),
        _ => {
            apply::accept_inserts(INBOX_OID, &inbox::of(&subscription)?, inbox::COLUMN);
            counts::start(oid, duty);
            None
        }
    };
    WATCHER.set(Some(Box::leak(Box::new(Watcher { subscription, duty, table, encoding: Encoding::of_database() }))));
    apply::listen(Listener { error: note_error, omission: note_omission });
    if duty == Duty::Leader {
        std::mem::forget(SessionLock::acquire(Purpose::Watcher, oid));
        // A transaction that failed in a parallel worker has no position to skip, unless the leader tries it. And after a
        // restart over locks, no parallel worker may hold any while the leader waits.
        let allows_parallel_apply = !Note::ParallelApplyFailure.exists(oid) && !Note::LockFirst.exists(oid);
        Note::ParallelApplyFailure.remove(oid);
        let fast_path = Following::of(oid).is_some_and(|it| it.applies_fast()).then(|| crate::apply::start(oid));
        apply::wrap_receiver(Wrapper { read, allows_parallel_apply, fast_path });
        revive_launcher(oid);
    }
    Some(())
}

impl Servers for Watcher {
    fn decode(&self, name: &[u8]) -> String {
        self.encoding.decode(name).0.into_owned()
    }

    fn encode(&self, name: &str) -> Option<Vec<u8>> {
        if name.is_ascii() { Some(name.into()) } else { xact::step(|| text::encoded(name)).ok() }
    }

    fn has_sent(&self, message: Lsn) -> bool {
        lookup::has_sent(&self.subscription, message).or_raise()
    }
}

fn read(frame: &[u8]) -> VecDeque<Vec<u8>> {
    let Some(watcher) = WATCHER.with_borrow(|watcher| *watcher) else { return VecDeque::new() };
    if STREAM.with_borrow(|stream| stream.needs_new_sender) {
        log(&error!(NOT_IN_PREREQUISITE_STATE, "apply will restart, since a change to a table has been rolled back"));
        apply::leave(watcher.subscription.oid, || {});
    }
    if frame.starts_with(b"k") {
        lookup::close_if_idle();
        if STREAM.with_borrow(ApplyStream::is_between_transactions) {
            revive_launcher(watcher.subscription.oid);
        }
    }
    let read = |stream: &mut ApplyStream| stream.read(frame, watcher).map(|()| std::mem::take(&mut stream.added));
    let mut added = STREAM.with_borrow_mut(read).or_raise();
    STREAM.with_borrow(|stream| alike::watch(watcher.subscription.oid, stream, frame, watcher));
    added.extend(STREAM.with_borrow(|stream| placing::place(&watcher.subscription, stream, frame, watcher)));
    added
}

/// The launcher ends when replication needs its slot, and only apply is sure to be there when one is free again.
fn revive_launcher(subscription: Oid) {
    if LAUNCHER_CHECKED_AT.get().is_none_or(|at| at.elapsed() > LAUNCHER_CHECK_INTERVAL) {
        LAUNCHER_CHECKED_AT.set(Some(Instant::now()));
        if report::launcher().is_none() {
            let _ = xact::step(|| slots::ask_for_worker(subscription));
        }
    }
}

fn note_omission(omission: Omission) {
    if omissions::note(omission) {
        apply::call_before_commit(|| {
            let Some(watcher) = WATCHER.with_borrow(|watcher| *watcher) else { return };
            let announced = STREAM.with_borrow(ApplyStream::announced_tables);
            xact::writable(|| omissions::record(watcher.subscription.oid, &announced));
        });
    }
}

fn note_error(Logged { error, context, table, column, constraint, domain, routine }: Logged) {
    let Some(watcher) = WATCHER.with_borrow(|watcher| *watcher) else { return };
    crate::apply::note_error();
    let (worker, note) = match watcher.duty {
        Duty::Leader => (process::own_pid(), Note::ApplyFailure),
        Duty::Parallel(leader) => (leader, Note::ParallelApplyFailure),
        Duty::TableSync(_) => (process::own_pid(), Note::TableSyncFailure),
    };
    let oid = watcher.subscription.oid;
    // The leader's own error then says only that its parallel worker has gone.
    if note == Note::ApplyFailure && Note::ParallelApplyFailure.read(oid).is_some_and(|it: Failure| it.worker == worker)
    {
        return;
    }
    let failure = STREAM.with_borrow(|stream| {
        let in_step = [INBOX, "outbox"].iter().any(|own| context.contains(&Name::new(OWN_SCHEMA, own).unquoted()));
        // The context names the transaction only if the error came from applying it.
        let lsn = stream.finish_lsn.filter(|&lsn| context.contains(&format_lsn(lsn)));
        let table = table.or_else(|| watcher.table.clone()).or_else(|| stream.table_in(&context).filter(|_| !in_step));
        Failure { worker, error, table, column, constraint, domain, routine, lsn, met: stream.met.clone(), in_step }
    });
    // Without the note, `status` only says less.
    let _ = note.write(oid, &failure);
    if note == Note::ParallelApplyFailure {
        let _ = Note::ApplyFailure.write(oid, &failure);
    }
}
