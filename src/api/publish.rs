//! `publish` and `unpublish`.

use partrep_core::error::{Error, sqlstate};

use crate::ops::capture;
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
        raise(Error::new(sqlstate::INSUFFICIENT_PRIVILEGE, format!("must be superuser to call partrep.{function}")));
    }
    xact::require_writable(function);
}
