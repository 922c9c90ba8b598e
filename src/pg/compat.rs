//! Every difference between the supported major versions.

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::sys::server;

pub const SERVER_VERSION: u32 = pg_sys::PG_VERSION_NUM;

pub(super) fn can_set_role(member: Oid, role: Oid) -> bool {
    // SAFETY: takes any OIDs.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::is_member_of_role(member, role);
        #[cfg(not(feature = "pg15"))]
        return pg_sys::member_can_set_role(member, role);
    }
}

pub(super) fn has_schema_right(role: Oid, schema: Oid, right: u32) -> bool {
    // SAFETY: raises for an unknown schema.
    let result = unsafe {
        #[cfg(feature = "pg15")]
        let result = pg_sys::pg_namespace_aclcheck(schema, role, right);
        #[cfg(not(feature = "pg15"))]
        let result = pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, right.into());
        result
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

pub(super) fn add_subscription_table(subscription: Oid, table: Oid, state: std::ffi::c_char) {
    // SAFETY: raises if the table is already there. The closure holds only the call.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        pg_guard_ffi_boundary(|| server::AddSubscriptionRelState(subscription, table, state, 0));
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        pg_guard_ffi_boundary(|| server::AddSubscriptionRelState(subscription, table, state, 0, true));
    }
}

/// Makes the signal end this process at its next check for interrupts, or reload its settings.
pub(super) fn handle_worker_signals() {
    // SAFETY: both handlers are the server's own. The bindings wrap them, so they are looked up raw.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        use pg_sys::pqsignal;
        #[cfg(feature = "pg18")]
        use pg_sys::pqsignal_be as pqsignal;
        pqsignal(pg_sys::SIGTERM as i32, Some(server::die));
        pqsignal(pg_sys::SIGHUP as i32, Some(server::SignalHandlerForConfigReload));
    }
}
