//! Our settings, and the server's that we pin.

use std::time::Duration;

use pgrx::pg_sys::GucAction::GUC_ACTION_SAVE;
use pgrx::pg_sys::GucContext::PGC_SUSET;
use pgrx::pg_sys::GucSource::PGC_S_SESSION;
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
    // A row security policy then raises an error instead of hiding rows.
    ("row_security", "off"),
    ("jit", "off"),
];

static POLL_INTERVAL: GucSetting<i32> = GucSetting::<i32>::new(500);
static PUBLISHER_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(15_000);
static MAX_LEAVES: GucSetting<i32> = GucSetting::<i32>::new(10_000);
static FAST_APPLY: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn are_defined() -> bool {
    let name = c"partrep.poll_interval".as_ptr();
    // SAFETY: both take an unknown name.
    unsafe {
        !pg_sys::GetConfigOption(name, true, false).is_null()
            && pg_sys::GetConfigOptionFlags(name, true) & pg_sys::GUC_CUSTOM_PLACEHOLDER as i32 == 0
    }
}

pub fn define() {
    let milliseconds = |name, setting, [least, most]: [i32; 2], context, description| {
        GucRegistry::define_int_guc(name, description, c"", setting, least, most, context, GucFlags::UNIT_MS);
    };
    let description = c"Sets the time between a worker's checks of its publisher.";
    milliseconds(c"partrep.poll_interval", &POLL_INTERVAL, [10, 600_000], GucContext::Sighup, description);
    let description = c"Sets the longest wait for a publisher to connect or to answer a catalog query.";
    milliseconds(c"partrep.publisher_timeout", &PUBLISHER_TIMEOUT, [100, 3_600_000], GucContext::Userset, description);
    let description = c"Has subscriptions use fast apply, unless follow() was told otherwise.";
    GucRegistry::define_bool_guc(
        c"partrep.fast_apply",
        description,
        c"",
        &FAST_APPLY,
        GucContext::Sighup,
        GucFlags::empty(),
    );
    let description = c"Sets the number of partitions at which a tree with a leaf_interval stops growing.";
    GucRegistry::define_int_guc(
        c"partrep.max_leaves",
        description,
        c"",
        &MAX_LEAVES,
        1,
        1_000_000,
        GucContext::Sighup,
        GucFlags::empty(),
    );
    super::sender::define_setting();
    // SAFETY: the name is copied.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"partrep".as_ptr()) }
}

pub fn fast_apply() -> bool {
    FAST_APPLY.get()
}

pub fn max_leaves() -> usize {
    MAX_LEAVES.get().unsigned_abs() as usize
}

pub fn poll_interval() -> Duration {
    Duration::from_millis(POLL_INTERVAL.get().unsigned_abs().into())
}

pub fn publisher_timeout() -> Duration {
    Duration::from_millis(PUBLISHER_TIMEOUT.get().unsigned_abs().into())
}

/// Settings that are in force until this is dropped. Scopes must end in the reverse order of their start.
pub(super) struct Scope(i32);

impl Scope {
    pub fn enter(settings: &[(&str, &str)]) -> Self {
        // SAFETY: the level is left by the drop, or by the abort after an error.
        let scope = Self(unsafe { pg_sys::NewGUCNestLevel() });
        for (name, value) in settings {
            let (name, value) = (text::to_c(name), text::to_c(value));
            let (name, value) = (name.as_ptr(), value.as_ptr());
            // SAFETY: both strings are copied.
            unsafe {
                pg_sys::set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false)
            };
        }
        scope
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the level is the one that `enter` began.
            unsafe { pg_sys::AtEOXact_GUC(true, self.0) }
        }
    }
}

/// Runs `body` under these settings, even if the current user may not set them.
pub fn with<T>(settings: &[(&str, &str)], body: impl FnOnce() -> T) -> T {
    let _scope = Scope::enter(settings);
    body()
}

pub fn pinned<T>(body: impl FnOnce() -> T) -> T {
    with(PINNED, body)
}

/// For a statement that spans transactions.
pub(super) fn pin_for_session() {
    for (name, value) in PINNED {
        // SAFETY: both strings are copied.
        unsafe {
            pg_sys::SetConfigOption(text::to_c(name).as_ptr(), text::to_c(value).as_ptr(), PGC_SUSET, PGC_S_SESSION)
        }
    }
}

pub fn with_lock_timeout<T>(timeout: Duration, body: impl FnOnce() -> T) -> T {
    with(&[("lock_timeout", &timeout.as_millis().to_string())], body)
}

/// How dates and times are read and printed. Unlike a setting, it can be switched for each value at no cost.
#[derive(Clone, Copy)]
pub struct DateSettings {
    /// The server never frees a time zone.
    zone: *mut pg_sys::pg_tz,
    styles: [i32; 3],
}

impl DateSettings {
    pub fn current() -> Self {
        // SAFETY: reads globals.
        unsafe {
            Self {
                zone: pg_sys::session_timezone,
                styles: [pg_sys::DateStyle, pg_sys::DateOrder, pg_sys::IntervalStyle],
            }
        }
    }

    pub fn time_zone(self) -> String {
        // SAFETY: a time zone has a terminated name.
        unsafe { text::from_server(pg_sys::pg_get_timezone_name(self.zone)) }
    }

    pub(super) fn during<T>(self, body: impl FnOnce() -> T) -> T {
        let _restore = scopeguard::guard(Self::current(), Self::set);
        self.set();
        body()
    }

    fn set(self) {
        // SAFETY: the globals have had these values before.
        unsafe {
            pg_sys::session_timezone = self.zone;
            [pg_sys::DateStyle, pg_sys::DateOrder, pg_sys::IntervalStyle] = self.styles;
        }
    }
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
