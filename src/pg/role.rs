//! Who may do what, and acting as someone else.

use partrep_core::model::Oid;
use pgrx::pg_sys;

use super::relation::Open;
use super::{compat, settings, text};

const BOOTSTRAP_SUPERUSER: Oid = 10;

pub fn current() -> Oid {
    // SAFETY: reads a global.
    unsafe { pg_sys::GetUserId() }.into()
}

/// Raises if there is no such role.
pub fn named(name: &str) -> Oid {
    let name = text::to_server(name);
    // SAFETY: the name is only read.
    unsafe { pg_sys::get_role_oid(name.as_ptr(), false) }.into()
}

pub fn is_superuser(role: Oid) -> bool {
    // SAFETY: takes any OID.
    unsafe { pg_sys::superuser_arg(role.into()) }
}

pub fn has_rights_of(member: Oid, role: Oid) -> bool {
    // SAFETY: takes any OIDs.
    unsafe { pg_sys::has_privs_of_role(member.into(), role.into()) }
}

pub fn can_become(member: Oid, role: Oid) -> bool {
    compat::can_set_role(member.into(), role.into())
}

pub fn may_create_in(role: Oid, schema: Oid) -> bool {
    compat::has_schema_right(role.into(), schema.into(), pg_sys::ACL_CREATE)
}

pub fn may_use(role: Oid, schema: Oid) -> bool {
    compat::has_schema_right(role.into(), schema.into(), pg_sys::ACL_USAGE)
}

/// Runs `body` as the role, in a security-restricted operation. What the role's code sets is then undone, since a
/// `search_path` of its choice would lead our next queries to its functions.
pub fn run_as<T>(role: Oid, body: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    let restricted = (pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION) as i32;
    // SAFETY: the user and the settings are restored below, or by the abort after an error.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(role.into(), context | restricted);
        let level = pg_sys::NewGUCNestLevel();
        let value = settings::with(&[("search_path", "pg_catalog, pg_temp")], body);
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(user, context);
        value
    }
}

pub fn as_owner_of<T>(relation: Oid, body: impl FnOnce() -> T) -> T {
    let relation = Open::table(relation, pg_sys::AccessShareLock);
    // SAFETY: the relation is open.
    let owner = unsafe { (*(*relation.relation).rd_rel).relowner };
    drop(relation);
    run_as(owner.into(), body)
}

/// For our own fixed queries on tables that the caller may not read.
pub fn as_superuser<T>(body: impl FnOnce() -> T) -> T {
    run_as(BOOTSTRAP_SUPERUSER, body)
}
