//! Transactions that are decoded before they have ended, and so may abort meanwhile.

use pgrx::pg_sys;

use crate::pg::compat;

/// False once the server has met an aborted transaction, and has left the one in which it was decoding.
pub fn has_catalogs() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::HistoricSnapshotActive() }
}

/// That of the change which is being decoded, unless it is known to have committed.
pub(super) fn current_subtransaction() -> Option<u32> {
    // SAFETY: reads a global.
    Some(unsafe { pg_sys::CheckXidAlive }.into_inner()).filter(|&xid| xid != 0)
}

/// Runs `body` for the DDL of a subtransaction. The abort of a later one, which is being decoded, does not interrupt it.
pub fn unless_aborted(subtransaction: Option<u32>, body: impl FnOnce()) {
    // SAFETY: the ID is of a transaction that is being decoded. The global is this process's own.
    unsafe {
        let has_aborted = |xid| !pg_sys::TransactionIdIsInProgress(xid) && !pg_sys::TransactionIdDidCommit(xid);
        if !subtransaction.map(pg_sys::TransactionId::from).is_some_and(has_aborted) {
            let checked = std::ptr::replace(&raw mut pg_sys::CheckXidAlive, pg_sys::InvalidTransactionId);
            body();
            pg_sys::CheckXidAlive = checked;
        }
    }
}

/// Between two blocks, other transactions fill the caches with rows that this one has changed.
///
/// # Safety
/// The transaction is valid.
pub(super) unsafe fn repeat_invalidations(txn: *mut pg_sys::ReorderBufferTXN) {
    // SAFETY: it has so many messages, which the server executes again at the end of each block.
    unsafe {
        (0..(*txn).ninvalidations as usize)
            .for_each(|at| pg_sys::LocalExecuteInvalidationMessage((*txn).invalidations.add(at)))
    }
}

/// Has the server stream the transaction once more, by giving it a change that does nothing.
///
/// # Safety
/// The server is reporting the abort of one of its subtransactions, whose record ends at `lsn`.
pub(super) unsafe fn ask_for_block(buffer: *mut pg_sys::ReorderBuffer, xid: pg_sys::TransactionId, lsn: u64) {
    // SAFETY: the first command is never later than the current one. The limits keep the server from streaming at once.
    unsafe { compat::without_streaming(|| pg_sys::ReorderBufferAddNewCommandId(buffer, xid, lsn, 0)) }
}
