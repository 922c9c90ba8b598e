//! `publish` and `unpublish`.

use crate::follow::capture;
use crate::pg::error::raise;
use crate::pg::{role, xact};

sql_function!("partrep_publish", |call| {
    check_rights("publish()");
    capture::start(call.required_boolean(0, "all_tables"));
});

sql_function!("partrep_unpublish", |_| {
    check_rights("unpublish()");
    capture::stop();
});

fn check_rights(function: &str) {
    if !role::is_superuser(role::current()) {
        raise(error!(INSUFFICIENT_PRIVILEGE, "must be superuser to call partrep.{function}"));
    }
    xact::require_writable(function);
}
