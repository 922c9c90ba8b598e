//! Transactions, subtransactions, snapshots and temporary memory.

use std::ptr::null_mut;
use std::time::Duration;

use partrep_core::error::{Result, sqlstate};
use pgrx::{PgBox, PgList, PgMemoryContexts, PgXactCallbackEvent, pg_sys, register_xact_callback};

use super::error::catch;
use super::{memory, raise, settings, text};

/// Shorter than the usual `deadlock_timeout`, so that in a deadlock we give way, and apply does not.
const STEP_LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Runs one step of a long job, which waits only briefly for locks and is undone on an error. In a background worker
/// it is a transaction. Inside a transaction, as in an SQL function, it is a subtransaction.
pub fn step<T>(body: impl FnOnce() -> T) -> Result<T> {
    let body = || settings::with_lock_timeout(STEP_LOCK_TIMEOUT, body);
    if is_running() { temp_context(|| subtransaction(body)) } else { transaction(body) }
}

pub fn is_running() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::IsTransactionState() }
}

/// Runs `body` in a subtransaction, and undoes it on an error. A cancel is not caught.
pub fn subtransaction<T>(body: impl FnOnce() -> T) -> Result<T> {
    in_subtransaction(body, true)
}

/// The same, but it is always undone, which releases its locks.
pub fn rolled_back<T>(body: impl FnOnce() -> T) -> Result<T> {
    in_subtransaction(body, false)
}

fn in_subtransaction<T>(body: impl FnOnce() -> T, commit: bool) -> Result<T> {
    // SAFETY: the subtransaction is ended on both paths, and the caller's context and owner restored.
    let result = unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = context;
        let result = catch(|| {
            let value = body();
            if commit {
                pg_sys::ReleaseCurrentSubTransaction();
            }
            value
        });
        if result.is_err() || !commit {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, owner);
        result
    };
    match result {
        Err(error) if error.is(sqlstate::QUERY_CANCELED) => raise(error),
        result => result,
    }
}

/// Runs `body` as a whole transaction, under pinned settings. For background workers, between transactions.
pub fn transaction<T>(body: impl FnOnce() -> T) -> Result<T> {
    // SAFETY: the transaction is committed or aborted before this returns.
    unsafe {
        let result = catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let value = settings::pinned(body);
            pg_sys::PopActiveSnapshot();
            pg_sys::CommitTransactionCommand();
            value
        });
        if result.is_err() {
            pg_sys::AbortOutOfAnyTransaction();
        }
        pg_sys::pgstat_report_stat(false);
        result
    }
}

/// Runs a utility statement that commits by itself, such as `CREATE INDEX CONCURRENTLY`, once `check` has passed. For
/// background workers, between transactions. The session keeps the pinned settings.
pub fn outside_transaction(sql: &str, check: impl FnOnce()) -> Result<()> {
    // SAFETY: the statement is in a context that outlasts the commits, as a portal's does. The transaction that it ends
    // in is committed or aborted before this returns.
    unsafe {
        let context =
            memory::create(pg_sys::TopMemoryContext, c"pg_partrep statement", pg_sys::ALLOCSET_DEFAULT_INITSIZE);
        let result = catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            settings::pin_for_session();
            check();
            (pg_sys::CurrentMemoryContext, pg_sys::PortalContext) = (context, context);
            let sql = pg_sys::pstrdup(text::to_server(sql).as_ptr());
            for statement in PgList::<pg_sys::RawStmt>::from_pg(pg_sys::pg_parse_query(sql)).iter_ptr().take(1) {
                let mut planned = PgBox::<pg_sys::PlannedStmt>::alloc_node(pg_sys::NodeTag::T_PlannedStmt);
                (planned.commandType, planned.utilityStmt) = (pg_sys::CmdType::CMD_UTILITY, (*statement).stmt);
                let (level, none) = (pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL, pg_sys::None_Receiver);
                pg_sys::ProcessUtility(planned.into_pg(), sql, false, level, null_mut(), null_mut(), none, null_mut());
            }
            if pg_sys::ActiveSnapshotSet() {
                pg_sys::PopActiveSnapshot();
            }
            pg_sys::CommitTransactionCommand();
        });
        if result.is_err() {
            pg_sys::AbortOutOfAnyTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::PortalContext) = (pg_sys::TopMemoryContext, null_mut());
        pg_sys::MemoryContextDelete(context);
        result
    }
}

/// Runs `body` when this transaction is about to commit, where an error still aborts it. It cannot be prepared then.
pub fn before_commit(body: impl FnOnce() + std::panic::UnwindSafe + std::panic::RefUnwindSafe + 'static) {
    register_xact_callback(PgXactCallbackEvent::PrePrepare, || {
        raise(error!(FEATURE_NOT_SUPPORTED, "cannot prepare a transaction that has ended a subscription"))
    });
    register_xact_callback(PgXactCallbackEvent::PreCommit, || querying(body));
}

pub struct Snapshot(pub(super) pg_sys::Snapshot);

impl Snapshot {
    /// Runs `body` with a snapshot of this moment, at any isolation level.
    pub fn with<T>(body: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: it is unregistered below, or by the abort after an error.
        unsafe {
            let snapshot = Self(pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()));
            let value = body(&snapshot);
            pg_sys::UnregisterSnapshot(snapshot.0);
            value
        }
    }
}

/// Waits until this process's commits are on disk. Workers run with `synchronous_commit` off.
pub fn flush() {
    // SAFETY: takes any position that has been written, and zero.
    unsafe { pg_sys::XLogFlush(pg_sys::XactLastCommitEnd) }
}

/// Frees what the server allocates during `body`.
pub fn temp_context<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the context is a child of the transaction's, which frees it after an error. Safe
    // code can hold no pointer into it.
    unsafe {
        let parent = PgMemoryContexts::CurTransactionContext.value();
        let context = memory::create(parent, c"pg_partrep temporary", pg_sys::ALLOCSET_DEFAULT_INITSIZE);
        let value = memory::within(context, body);
        pg_sys::MemoryContextDelete(context);
        value
    }
}

/// For our queries inside a transaction of PostgreSQL's, between its own steps.
pub fn querying<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the snapshot is popped again, or by the abort after an error.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let value = temp_context(|| settings::pinned(body));
        pg_sys::PopActiveSnapshot();
        value
    }
}

/// Raises in a read-only transaction and on a standby. Heap calls do not check this themselves.
pub fn require_writable(what: &str) {
    let what = text::to_server(what);
    // SAFETY: the name is only read.
    unsafe { pg_sys::PreventCommandIfReadOnly(what.as_ptr()) }
}

/// Lets `body` write in a transaction that is read-only just because that is the default.
pub fn writable<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: only a check reads the global, which is restored.
    let _restore = unsafe {
        scopeguard::guard((&raw mut pg_sys::XactReadOnly).replace(false), |outer| pg_sys::XactReadOnly = outer)
    };
    body()
}

/// What `body` creates belongs to no extension.
pub fn outside_extension_script<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the global only says whether to record memberships, and is restored.
    let _restore = unsafe {
        let outer = (&raw mut pg_sys::creating_extension).replace(false);
        scopeguard::guard(outer, |outer| pg_sys::creating_extension = outer)
    };
    body()
}

/// The ID of the running transaction, which gets one if it has none.
pub fn id() -> u32 {
    // SAFETY: raises during recovery.
    unsafe { pg_sys::GetTopTransactionId() }.into()
}

/// Microseconds since PostgreSQL's epoch.
pub fn now() -> i64 {
    // SAFETY: reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}
