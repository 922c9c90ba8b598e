//! `publish` and `unpublish`.

use pgrx::pg_extern;

use crate::follow::capture;
use crate::pg::{Call, raise, required, role, xact};

#[pg_extern(sql = false)]
fn partrep_publish(_call: Call, all_tables: Option<bool>) {
    check_rights("publish()");
    capture::start(required(all_tables, "all_tables"));
}

#[pg_extern(sql = false)]
fn partrep_unpublish(_call: Call) {
    check_rights("unpublish()");
    capture::stop();
}

fn check_rights(function: &str) {
    if !role::is_superuser(role::current()) {
        raise(error!(INSUFFICIENT_PRIVILEGE, "must be superuser to call partrep.{function}"));
    }
    xact::require_writable(function);
}
