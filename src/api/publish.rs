//! `publisher_script`, `publish` and `unpublish`.

use pgrx::pg_extern;

use crate::follow::script;
use crate::pg::{Call, Text, raise, required, role, xact};

#[pg_extern(sql = false)]
fn partrep_publisher_script(_call: Call) -> Text {
    Text(script::text())
}

// The script works beside any publication, so `all_tables` has no effect.
#[pg_extern(sql = false)]
fn partrep_publish(_call: Call, all_tables: Option<bool>) {
    check_rights("publish()");
    required(all_tables, "all_tables");
    script::install();
}

#[pg_extern(sql = false)]
fn partrep_unpublish(_call: Call) {
    check_rights("unpublish()");
    script::uninstall();
}

fn check_rights(function: &str) {
    if !role::is_superuser(role::current()) {
        raise(error!(INSUFFICIENT_PRIVILEGE, "must be superuser to call partrep.{function}"));
    }
    xact::require_writable(function);
}
