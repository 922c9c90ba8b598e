//! A SQL procedure that runs as several transactions.

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::pg_sys::{self, PgNode};

use super::{raise, settings, xact};

/// Proof that this call may commit: it is a procedure, called outside a transaction block.
///
/// A `#[pg_extern]` function takes it as its first argument in place of `Call`, whose settings a commit would undo.
pub struct Procedure(());

pgrx::impl_sql_translatable!(Procedure, arg_only = "internal");

// SAFETY: a virtual argument reads only the call itself.
unsafe impl<'fcx> ArgAbi<'fcx> for Procedure {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'fcx>) -> Self {
        // SAFETY: the context of a call is null or a node.
        let may_commit = unsafe {
            let context = (*argument.unbox_unchecked::<pg_sys::FunctionCallInfo>()).context;
            pg_sys::CallContext::try_cast_ptr(context).is_some_and(|call| !(*call).atomic)
        };
        if !may_commit {
            let error =
                error!(ACTIVE_TRANSACTION, "this procedure cannot run inside a transaction block or a function");
            raise(error.hint("Send the CALL as a statement of its own."));
        }
        Self(())
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

impl Procedure {
    /// Runs `body` under pinned settings, and commits. An error ends the whole call.
    pub fn step<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the call is not atomic. The commit starts the next transaction, and raises inside a subtransaction.
        unsafe {
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let value = settings::pinned(|| xact::temp_context(body));
            pg_sys::PopActiveSnapshot();
            pg_sys::SPI_commit();
            pg_sys::SPI_finish();
            value
        }
    }
}
