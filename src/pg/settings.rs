//! Our settings, and the server's that we pin.

use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::text;

/// Whatever changes how a value or a name is printed or read, on either server.
pub const PINNED: &[(&str, &str)] = &[
    ("search_path", "pg_catalog, pg_temp"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("lc_monetary", "C"),
    ("array_nulls", "on"),
    ("quote_all_identifiers", "off"),
    // A policy is then an error, and not a short answer.
    ("row_security", "off"),
    ("jit", "off"),
];

static POLL_INTERVAL: GucSetting<i32> = GucSetting::<i32>::new(500);
static PUBLISHER_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(15_000);

pub fn define() {
    GucRegistry::define_int_guc(
        c"partrep.poll_interval",
        c"Sets the time between a worker's looks at its publisher.",
        c"",
        &POLL_INTERVAL,
        10,
        600_000,
        GucContext::Sighup,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_int_guc(
        c"partrep.publisher_timeout",
        c"Sets the longest wait for a publisher to connect or to answer a catalog query.",
        c"",
        &PUBLISHER_TIMEOUT,
        100,
        3_600_000,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
    // SAFETY: the name is copied.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"partrep".as_ptr()) }
}

pub fn poll_interval() -> Duration {
    Duration::from_millis(POLL_INTERVAL.get().unsigned_abs().into())
}

pub fn publisher_timeout() -> Duration {
    Duration::from_millis(PUBLISHER_TIMEOUT.get().unsigned_abs().into())
}

/// Runs `body` under these settings, whoever the current user is.
pub fn with<T>(settings: &[(&str, &str)], body: impl FnOnce() -> T) -> T {
    // SAFETY: the nest level is left below, or by the abort after an error.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let (name, value) = (text::to_c(name), text::to_c(value));
            let (context, source) = (pg_sys::GucContext::PGC_SUSET, pg_sys::GucSource::PGC_S_SESSION);
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                context,
                source,
                pg_sys::GucAction::GUC_ACTION_SAVE,
                true,
                0,
                false,
            );
        }
        let value = body();
        pg_sys::AtEOXact_GUC(true, level);
        value
    }
}

pub fn pinned<T>(body: impl FnOnce() -> T) -> T {
    with(PINNED, body)
}

pub fn with_lock_timeout<T>(timeout: Duration, body: impl FnOnce() -> T) -> T {
    with(&[("lock_timeout", &timeout.as_millis().to_string())], body)
}

/// The value of a setting, if the server has it.
pub fn value(name: &str) -> Option<String> {
    let name = text::to_c(name);
    // SAFETY: the result is null or a string that lasts until the next call.
    unsafe {
        let value = pg_sys::GetConfigOption(name.as_ptr(), true, false);
        (!value.is_null()).then(|| text::from_server(value))
    }
}

pub fn deadlock_timeout() -> Duration {
    // SAFETY: reads a global.
    Duration::from_millis(unsafe { pg_sys::DeadlockTimeout }.unsigned_abs().into())
}
