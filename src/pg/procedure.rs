//! A SQL procedure that runs as several transactions.

use pgrx::pg_sys;

use super::call::Call;
use super::error::{guard, raise};
use super::{settings, xact};

/// Leave to end the caller's transactions.
pub struct Procedure(());

/// Calls `function` unpinned, since a commit would undo that. It must read its arguments in its first step.
///
/// # Safety
/// `info` is the call that the function manager passed.
pub unsafe fn dispatch(info: pg_sys::FunctionCallInfo, function: fn(&Call, &Procedure)) -> pg_sys::Datum {
    // SAFETY: the context is checked to be a CALL's. SPI is finished below, or by the abort after an error.
    unsafe {
        guard(|| {
            let context = (*info).context;
            if !pgrx::is_a(context, pg_sys::NodeTag::T_CallContext) || (*context.cast::<pg_sys::CallContext>()).atomic {
                let message = "this procedure cannot run inside a transaction block or a function";
                raise(error!(ACTIVE_TRANSACTION, "{message}").hint("Send the CALL as a statement of its own."));
            }
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            function(&Call::of_procedure(info), &Procedure(()));
            pg_sys::SPI_finish();
        });
    }
    pg_sys::Datum::null()
}

impl Procedure {
    /// Runs `body` under pinned settings, and commits. An error ends the whole call.
    pub fn step<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: SPI is connected and not atomic. Its commit starts the next transaction, and raises
        // inside a subtransaction.
        unsafe {
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let value = settings::pinned(|| xact::temp_context(body));
            pg_sys::PopActiveSnapshot();
            pg_sys::SPI_commit();
            value
        }
    }
}
